"""Tiny random Whisper models, and what `transformers` makes of audio."""

import numpy as np
import tokenizers
import torch
import transformers

EXACT = {"weights": "float32", "kv_cache": "float32"}
# With these, a window is decoded once and always kept, as by `generate`.
PLAIN = {"temperature": 0, "compression_ratio_threshold": None, "logprob_threshold": None, "no_speech_threshold": None}
LANGUAGES = ["en", "zh", "de", "yue"]


def tiny_whisper(folder, multilingual=True):
    """Has windows of 2 seconds, large-v3's 128 bands, and fewer layers in its decoder than in its encoder."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: id for id, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tasks = ["translate", "transcribe"]
    names = [
        "endoftext",
        "startoftranscript",
        *LANGUAGES,
        *tasks,
        "startoflm",
        "startofprev",
        "nospeech",
        "notimestamps",
    ]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)

    ids = {name: id for id, name in enumerate(names, 256)}
    tokens = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 256) | {"decoder_start_token_id": 257}
    sizes = {"d_model": 64, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "encoder_layers": 3, "decoder_layers": 2}
    sizes |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "num_mel_bins": 128}
    sizes |= {"max_source_positions": 100, "max_target_positions": 40, "vocab_size": 256 + len(names) + 101}
    torch.manual_seed(0)
    config = transformers.WhisperConfig(init_std=0.3, begin_suppress_tokens=None, **sizes, **tokens)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    choices = {"lang_to_id": {f"<|{code}|>": ids[code] for code in LANGUAGES}, "task_to_id": {t: ids[t] for t in tasks}}
    model.generation_config = transformers.GenerationConfig(
        is_multilingual=multilingual,
        max_length=40,
        max_initial_timestamp_index=10,
        no_timestamps_token_id=ids["notimestamps"],
        prev_sot_token_id=ids["startofprev"],
        suppress_tokens=[3, 5, *range(257, ids["notimestamps"])],
        begin_suppress_tokens=[220, 256],
        **tokens,
        **(choices if multilingual else {}),
    )
    model.save_pretrained(folder)
    return model


def warble(seconds, seed=0):
    """Tones that change every tenth of a second, so that no two windows are alike."""
    random = np.random.default_rng(seed)
    pitches = np.repeat(random.uniform(0.05, 2.5, int(seconds * 10) + 1), 1600)[: int(seconds * 16000)]
    return (0.3 * np.sin(np.cumsum(pitches)) + 0.01 * random.standard_normal(len(pitches))).astype(np.float32)


def features(model, samples):
    seconds = model.config.max_source_positions // 50
    extractor = transformers.WhisperFeatureExtractor(model.config.num_mel_bins, chunk_length=seconds)
    whole = {"truncation": False, "padding": "longest"} if len(samples) > seconds * 16000 else {}
    return extractor(samples, sampling_rate=16000, return_tensors="pt", **whole).input_features


def reference_segments(model, tokenizer, samples, **options):
    """The start, end and tokens of each segment that has text."""
    duration, end_token = len(samples) / 16000, model.config.eos_token_id
    found = model.generate(features(model, samples), return_timestamps=True, return_segments=True, **options)
    segments = [(float(part["start"]), float(part["end"]), part["tokens"].tolist()) for part in found["segments"][0]]
    return [
        (round(min(start, duration), 2), round(min(max(start, end), duration), 2), tokens)
        for start, end, tokens in segments
        if tokenizer.decode([token for token in tokens if token < end_token]).strip()
    ]


def segments_of(transcript):
    return [(round(part.start, 2), round(part.end, 2), part.token_ids) for part in transcript.segments]
