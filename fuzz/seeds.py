"""Writes the models that the fuzz targets load, and a first corpus for each, into the folder given.

It imports from tests/, which scripts/fuzz puts on the path.
"""

import hashlib
import io
import json
import re
import shutil
import sys
import wave
from pathlib import Path

import families
import gguf
import hotshoe as hs
import numpy as np
import onnx_suite
import tiny_encoders
import transformers
from reply_models import TURNS, save_babbler
from sentence_transformers.sentence_transformer.modules import Dense
from speech_models import tiny_whisper, warble
from test_adapters import CONFIGS, save_adapter
from test_encoders import describe
from text_fixtures import pair_vocabulary, write_byte_level, write_vocabulary
from tiny_models import make_model, save_folder, save_gguf

ROOT = Path(__file__).parent.parent
OUT = Path(sys.argv[1]).resolve()
MODELS, SCRATCH = OUT / "models", OUT / "scratch"
# The -max_len of scripts/fuzz.
LONGEST = 16_384
ARRAYS = [np.arange(6).astype(kind).reshape(2, 3) for kind in ["<f4", ">i2", "?", "f2"]] + [
    np.ones(()),
    np.ones((0, 2)),
]

CALL = '{"name": "f", "arguments": {"s": "a\\n", "n": [1, -2.5e3, null]}}'
# What a template that asks for each style holds, and a reply in that style.
REPLIES = {
    "<tool_call> <think>": f"<think>Hm</think>Sure.<tool_call>\n{CALL}\n</tool_call><tool_call>{CALL}</tool_call>",
    "[TOOL_CALLS] [ARGS] [THINK]": '[THINK]Hm[/THINK][TOOL_CALLS]f[CALL_ID]a[ARGS]{"n": 1}[TOOL_CALLS]g[ARGS]{}',
    "[TOOL_CALLS]": f"[TOOL_CALLS] [{CALL}, {CALL}]",
    "<|python_tag|>": '{"name": "f", "parameters": {"n": 1}}; <|python_tag|>{"name": "g", "parameters": "{}"}',
    "<tool_call> <function= <parameter=": "<tool_call>\n<function=f>\n<parameter=s>\na\n</parameter>\n"
    "<parameter=o>\n[1, True]\n</parameter>\n</function>\n</tool_call>",
    "<|tool_call>call: <channel|>": "<|channel>thought Hm<channel|>"
    '<|tool_call>call:f{s:<|"|>a<|"|>,o:{a:[1.5,true,null]}}<tool_call|>',
    "<|tool_call_start|>": "<|tool_call_start|>[f(s='a\\x41\\u00e9', o={\"a\": (1e3, None)}), g()]<|tool_call_end|>",
    "<|/tool_call|>": f"<|tool_call|>[{CALL}]<|/tool_call|>",
    "<|channel|>analysis<|message|> functions.": "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant"
    '<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"n": 1}<|call|>',
}

SCHEMA = {"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"enum": [1, "x"]}}}
TOOL = {"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}
CALLED = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
CHAT = {"model": "chat", "max_tokens": 2, "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]}
TEXT = {"model": "chat", "max_tokens": 2, "prompt": "Hi"}
REQUESTS = {
    "chat/completions": [
        CHAT | {"stream": True, "stream_options": {"include_usage": True}, "logprobs": True, "top_logprobs": 2},
        CHAT | {"tools": [TOOL], "tool_choice": "required", "chat_template_kwargs": {"a": 1}},
        CHAT | {"messages": [{"role": "assistant", "tool_calls": [CALLED]}, {"role": "tool", "content": "1"}]},
        CHAT | {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
    ],
    "completions": [
        TEXT | {"temperature": 1, "top_p": 0.5, "top_k": 3, "min_p": 0.1, "seed": 1, "n": 2, "logit_bias": {"5": 1}},
        TEXT | {"prompt": [[5], [6]], "echo": True, "stop": ["a"], "min_tokens": 1, "repetition_penalty": 1.5},
        TEXT | {"regex": "[a-c]{2,5}x?", "logprobs": 1, "no_repeat_ngram_size": 2, "presence_penalty": 1},
        TEXT | {"grammar": 'start: "a" B+\nB: /[0-9]/'},
        TEXT | {"grammar": 'root ::= "a" [0-9]{1,3} ("b" | root)?'},
        TEXT | {"model": "t5", "prompt": "w5", "beam_size": 2, "length_penalty": 1, "target_prefix": "w6"},
    ],
    "embeddings": [{"model": "sentences", "input": ["w5"], "dimensions": 3, "encoding_format": "base64"}],
    "rerank": [{"model": "sentences", "query": "w5", "documents": ["w6", {"text": "w7"}], "top_n": 1}],
}


def seed(target, *parts):
    """Adds an input whose lines are `parts`."""
    data = b"\n".join(part.encode() if isinstance(part, str) else part for part in parts)
    if len(data) <= LONGEST:
        (folder := OUT / "corpus" / target).mkdir(parents=True, exist_ok=True)
        (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)


def written(write, *arguments, **keywords):
    write(file := io.BytesIO(), *arguments, **keywords)
    return file.getvalue()


def make_models():
    for name in [*families.FAMILIES, "llama", "mistral", "qwen2", "qwen3"]:
        save_folder(families.make_family(name), MODELS / name)
    for name in tiny_encoders.ENCODERS.keys() - {"mistral", "qwen3"} | tiny_encoders.TRANSLATORS.keys():
        kind = "Seq2SeqLM" if name in tiny_encoders.TRANSLATORS else "SequenceClassification"
        save_folder(tiny_encoders.make(name, getattr(transformers, f"AutoModelFor{kind}")), MODELS / name)
    save_folder(tiny_encoders.make("bert", transformers.AutoModel), MODELS / "sentences")
    pooling, prompts = {"pooling_mode_mean_tokens": True}, {"prompts": {"query": "w9 "}, "default_prompt_name": "query"}
    describe(MODELS / "sentences", pooling, [Dense(48, 8)], True, **prompts)
    for name in ["sentences", "t5"]:
        tiny_encoders.word_tokenizer().save_pretrained(MODELS / name)
    save_babbler(MODELS / "chat", "{% if tools %}<tool_call>{{ tools | tojson | length }}{% endif %}" + TURNS)
    save_folder(make_model(), MODELS / "adapted", max_shard_size="200KB")
    save_adapter(make_model(), MODELS / "adapted/lora", CONFIGS["patterns"])
    tiny_whisper(MODELS / "whisper")


def seed_weight_files():
    named = {f"a{place}": array for place, array in enumerate(ARRAYS)}
    for array in ARRAYS:
        for version in [(1, 0), (3, 0)]:
            seed("npy", written(np.lib.format.write_array, array.T, version))
    seed("npy", written(np.savez, **named))
    seed("npy", written(np.savez_compressed, **named))
    index = hs.ParameterIndex()
    for key, array in named.items():
        index.add_buffer(key, array.astype(array.dtype.newbyteorder("=")))
        index.save(SCRATCH / "seed.irpa")
        seed("irpa", (SCRATCH / "seed.irpa").read_bytes())
        index.add_splat(f"{key}s", b"ab", 6, metadata=b"note")


def seed_gguf():
    names = ["gemma3", "gemma4", "phi3", "gpt2", "mixtral", "qwen3.5", "lfm2"]
    jobs = []
    for name in names:
        folder = shutil.copytree(MODELS / name, SCRATCH / name, dirs_exist_ok=True)
        shutil.copy(MODELS / "chat/tokenizer.json", folder)
        jobs.append([folder, SCRATCH / f"{name}.gguf", *["--no-mtp"] * (name == "qwen3.5")])
    families.convert_with_llama_cpp(jobs)
    save_gguf(make_model(rope_parameters=families.YARN | {"rope_theta": 1e4}), SCRATCH / "llama.gguf")
    for name in [*names, "llama"]:
        path = SCRATCH / f"{name}.gguf"
        seed("gguf", path.read_bytes()[: gguf.GGUFReader(path).data_offset])

    tokens, merges = pair_vocabulary(["An ab"])
    seed("gguf", write_byte_level(path, tokens, merges, "llama-bpe", bos_token_id=1, chat_template=TURNS).read_bytes())
    pieces = {"<unk>": 2, "<s>": 3, "</s>": 3, "<0x41>": 6, "▁": 1, "a": 1, "b": 1, "ab": 1, "▁ab": 1, "12": 4}
    keys = {"token_types": [*pieces.values()], "token_scores": [-1.0] * len(pieces), "add_bos_token": True}
    seed("gguf", write_vocabulary(path, "llama", [*pieces], **keys).read_bytes())
    for dtype in ["q4_k", "q8_0", "bfloat16"]:
        index = hs.ParameterIndex()
        index.add_buffer("w", hs.Tensor.from_array(np.ones((1, 256), "f4")).to(dtype))
        index.save(path)
        seed("gguf", path.read_bytes())


def seed_onnx():
    """Each case of the node suite, and again with its arguments but the first stored in it."""
    for case in onnx_suite.cases().values():
        inputs = onnx_suite.arrays(case.data_sets[0][0])
        if all(isinstance(array, np.ndarray) and array.dtype.kind in "biuf" for array in inputs):
            for model in [case.model, onnx_suite.with_initializers(case.model, inputs)[0]]:
                if model.ByteSize() < 2000:
                    seed("onnx", model.SerializeToString())


def seed_configs():
    for path in MODELS.rglob("*.j*"):
        is_everywhere = path.name == "generation_config.json"
        if not is_everywhere or path.parent.name in ["chat", "bart", "t5", "whisper"]:
            text = path.read_text()
            seed(
                "config", str(path.relative_to(MODELS)), json.dumps(json.loads(text)) if "son" in path.suffix else text
            )


def seed_cache():
    with hs.Generator(MODELS / "chat", cache_dir=SCRATCH) as generator:
        entry = Path(generator.info["cache_path"]).read_bytes()
    seed("cache", "table", entry[int.from_bytes(entry[32:40], "little") :])
    for place in [9, 33, 100, -20]:
        seed("cache", "damage", place.to_bytes(4, "little", signed=True) + b"\1")


def write_wav(file):
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes((warble(0.02) * 32767).astype("<i2").tobytes())


def seed_requests():
    for route, bodies in REQUESTS.items():
        for body in bodies:
            seed("request", f"/v1/{route}", json.dumps(body))
    seed("request", "/v1/models/chat", "")
    fields = {"model": b"whisper", "response_format": b"srt", "temperature": b"1", "file": written(write_wav)}
    parts = [f'--X\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode() + fields[name] for name in fields]
    seed("request", "/v1/audio/transcriptions", b"\r\n".join([*parts, b"--X--\r\n"]))


def write_words():
    sources = [path for crate in ["models", "server", "text"] for path in ROOT.glob(f"crates/{crate}/src/**/*.rs")]
    words = {word for path in sources for word in re.findall(r'"([$\w]{3,})"', path.read_text())}
    (OUT / "words.json").write_text(json.dumps(sorted(words)))


if __name__ == "__main__":
    SCRATCH.mkdir(parents=True, exist_ok=True)
    make_models()
    for write in [seed_weight_files, seed_gguf, seed_onnx, seed_configs, seed_cache, seed_requests]:
        write()
    for signs, reply in REPLIES.items():
        seed("tool_calls", signs, reply)
    write_words()
