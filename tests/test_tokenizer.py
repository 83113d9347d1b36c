"""Tokenizers from Hugging Face folders, against `transformers` and `tokenizers`."""

import json
import os
import random
import subprocess
import sys

import hotshoe as hs
import pytest
import tokenizers
import transformers
from hub_files import hub_folder
from text_fixtures import awkward_texts, pair_vocabulary
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

SPECIAL = ["<unk>", "<s>", "</s>"]


def write_json(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")


def trained(model, trainer, **stages):
    tokenizer = tokenizers.Tokenizer(model)
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    tokenizer.train_from_iterator(awkward_texts(200, seed=1), trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    return tokenizer


def byte_level():
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=SPECIAL, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    split = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return trained(
        models.BPE(), trainer, normalizer=normalizers.NFC(), pre_tokenizer=split, decoder=decoders.ByteLevel()
    )


def byte_fallback():
    """Laid out as Llama 2's file is."""
    normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    bytes_ = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=SPECIAL + bytes_, limit_alphabet=40)
    model = models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True)
    file = json.loads(trained(model, trainer, normalizer=normalizer, decoder=decoders.Sequence(steps)).to_str())
    del file["added_tokens"][len(SPECIAL) :]
    return tokenizers.Tokenizer.from_str(json.dumps(file))


def word_piece():
    return trained(
        models.WordPiece(unk_token="<unk>"),
        trainers.WordPieceTrainer(vocab_size=300, special_tokens=SPECIAL),
        normalizer=normalizers.BertNormalizer(),
        pre_tokenizer=pre_tokenizers.BertPreTokenizer(),
        decoder=decoders.WordPiece(),
    )


def unigram():
    trainer = trainers.UnigramTrainer(vocab_size=200, special_tokens=SPECIAL, unk_token="<unk>")
    return trained(models.Unigram(), trainer, pre_tokenizer=pre_tokenizers.Metaspace(), decoder=decoders.Metaspace())


def save(folder, tokenizer, **config):
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **config})
    return folder


def assert_same_as_transformers(folder, texts):
    ours, theirs = hs.Tokenizer.load(folder), transformers.AutoTokenizer.from_pretrained(folder)
    for index, text in enumerate(texts):
        add, parse = index % 2 == 0, index % 3 > 0
        ids = theirs.encode(text, add_special_tokens=add, split_special_tokens=not parse)
        assert ours.encode(text, add_special_tokens=add, parse_special=parse) == ids, repr(text)
        assert ours.decode(ids) == theirs.decode(ids)
        assert ours.decode(ids, skip_special_tokens=True) == theirs.decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize("make", [byte_level, byte_fallback, word_piece, unigram])
def test_each_kind_of_model(tmp_path, make):
    assert_same_as_transformers(save(tmp_path, make()), awkward_texts(300, SPECIAL))


def test_smollm2(smollm2):
    # Its file splits digits off, as in training and in its GGUF; transformers' GPT-2 class drops that step.
    ours, theirs = hs.Tokenizer.load(smollm2), tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json"))
    for text in awkward_texts(500, ["<|im_start|>", "<|im_end|>"]):
        ids = ours.encode(text)
        assert ids == theirs.encode(text).ids
        assert ours.decode(ids) == text
    texts = awkward_texts(500, ["<|im_start|>", "<|im_end|>"], seed=1)
    assert_same_as_transformers(smollm2, [text for text in texts if not any(map(str.isnumeric, text))])


def test_gpt2():
    folder = hub_folder("openai-community/gpt2", "config.json", "tokenizer*.json")
    assert_same_as_transformers(folder, awkward_texts(300, ["<|endoftext|>"]))


def test_random_ids_decode_as_in_transformers(smollm2):
    ours, theirs = hs.Tokenizer.load(smollm2), transformers.AutoTokenizer.from_pretrained(smollm2)
    generator = random.Random(0)
    for _ in range(500):
        ids = [generator.randrange(generator.choice([300, len(theirs)])) for _ in range(8)]
        assert ours.decode(ids) == theirs.decode(ids)
    assert ours.decode([len(theirs), *ours.encode("Hi"), len(theirs) + 63]) == "Hi"


@pytest.mark.parametrize("model_type", ["llama", "mistral"])
@pytest.mark.parametrize("config", [{}, {"legacy": True}, {"legacy": False}, {"add_prefix_space": False}], ids=str)
def test_llama_class_and_the_space_after_special_tokens(tmp_path, model_type, config):
    save(tmp_path, byte_fallback(), tokenizer_class="LlamaTokenizer", **config)
    write_json(tmp_path / "config.json", {"model_type": model_type})
    assert_same_as_transformers(tmp_path, awkward_texts(200, SPECIAL * 4))


@pytest.mark.parametrize("has_post_processor", [True, False])
@pytest.mark.parametrize("add", [True, False])
def test_the_post_processor_outranks_add_bos_token(tmp_path, has_post_processor, add):
    tokenizer = byte_level()
    if not has_post_processor:
        tokenizer.post_processor = None
    save(tmp_path, tokenizer, bos_token="<s>", eos_token="</s>", add_bos_token=add, add_eos_token=add)
    assert_same_as_transformers(tmp_path, awkward_texts(6))


def test_tokens_added_by_the_config(tmp_path):
    tokenizer = byte_level()
    size = tokenizer.get_vocab_size()
    listed = {
        size + 1: {"content": "<think>", "special": False},
        size: {"content": "<turn>", "special": True, "rstrip": True},
        1: {"content": "<s>", "special": True, "lstrip": True},
    }
    save(tmp_path, tokenizer, added_tokens_decoder=listed, pad_token="<pad>", additional_special_tokens=["<more>"])
    assert_same_as_transformers(tmp_path, awkward_texts(300, ["<think>", "<turn>", "<s>", "<pad>", "<more>"] * 3))


def test_tokens_added_by_the_older_files(tmp_path):
    tokenizer = byte_level()
    save(tmp_path, tokenizer)
    write_json(tmp_path / "added_tokens.json", {"<word>": tokenizer.get_vocab_size()})
    write_json(tmp_path / "special_tokens_map.json", {"eos_token": {"content": "<stop>", "lstrip": True}})
    assert_same_as_transformers(tmp_path, awkward_texts(200, ["<word>", "<stop>"] * 5))


def test_stored_padding_and_truncation_are_cleared(tmp_path):
    tokenizer = byte_level()
    texts = ["hello", "hello 23 " * 200]
    expected = [tokenizer.encode(text).ids for text in texts]
    tokenizer.enable_padding(length=128)
    tokenizer.enable_truncation(128)
    assert [hs.Tokenizer.load(save(tmp_path, tokenizer)).encode(text) for text in texts] == expected


@pytest.mark.parametrize("write_merge", [list, " ".join])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_both_forms_of_merges_in_files_saved_any_way(tmp_path, write_merge, encoding):
    texts = awkward_texts(50)
    tokens, merges = pair_vocabulary(texts)
    reference = tokenizers.Tokenizer(models.BPE({token: id for id, token in enumerate(tokens)}, merges))
    reference.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    file = json.loads(reference.to_str())
    file["model"]["merges"] = [write_merge(merge) for merge in merges]
    (tmp_path / "tokenizer.json").write_text(json.dumps(file, indent=1, sort_keys=True), encoding, newline="\r\n")
    ours = hs.Tokenizer.load(tmp_path)
    assert [ours.encode(text) for text in texts] == [reference.encode(text).ids for text in texts]


def test_long_runs_of_one_character(smollm2):
    tokenizer = hs.Tokenizer.load(smollm2)
    for text in [" " * 100_000 + "a", "\n" * 100_000, "a" * 100_000]:
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_a_missing_or_cut_file_is_named(tmp_path):
    write_json(tmp_path / "config.json", {"model_type": "llama"})
    with pytest.raises(FileNotFoundError, match="tokenizer.json"):
        hs.Tokenizer.load(tmp_path)
    (tmp_path / "tokenizer.json").write_text(byte_level().to_str()[:500], encoding="utf-8")
    with pytest.raises(ValueError, match="tokenizer.json"):
        hs.Tokenizer.load(tmp_path)


def test_a_fault_of_syntax_within_the_decoder_is_named(tmp_path):
    text = byte_level().to_str()
    (tmp_path / "tokenizer.json").write_text(text.replace('"decoder":{"type":', '"decoder":{"type"'), encoding="utf-8")
    with pytest.raises(ValueError, match="tokenizer.json.*expected `:`"):
        hs.Tokenizer.load(tmp_path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_used_tokenizer_works_after_fork(smollm2):
    script = """if True:
        import os, sys, hotshoe as hs
        tokenizer = hs.Tokenizer.load(sys.argv[1])
        work = lambda: tokenizer.encode(tokenizer.render_chat([{"role": "user", "content": "Hi there " * 5000}]))
        ids = work()
        if os.fork() == 0:
            os._exit(work() != ids)
        sys.exit(os.wait()[1] != 0)
    """
    subprocess.run([sys.executable, "-c", script, smollm2], check=True, timeout=120)
