"""Published encoders' and translators' tokenizers, with and without tokenizer.json, against `transformers`."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import hotshoe as hs
import pytest
import transformers
from hub_files import hub_folder
from text_fixtures import awkward_texts

MINILM = "sentence-transformers/all-MiniLM-L6-v2"  # Its tokenizer.json pads and truncates.
MPNET = "sentence-transformers/all-mpnet-base-v2"
CASED = "google-bert/bert-base-cased"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BART, T5, FLAN, WHISPER = "facebook/bart-large-cnn", "google-t5/t5-small", "google/flan-t5-small", "openai/whisper-tiny"
EXTRA = ["[SEP]", "[MASK]", "</s>", "<mask>", "<extra_id_3>", "<|fr|>", " .", " n't", " ' ", "\0", "\x7f", "ﬁ"]


def files_of(name, folder, *, without=()):
    """Copies the model's tokenizer files into `folder`."""
    patterns = ["config.json", "tokenizer*.json", "*_tokens*.json", "vocab.*", "merges.txt", "*.model"]
    source = hub_folder(name, *patterns)
    folder.mkdir(exist_ok=True)
    for path in (path for pattern in patterns for path in source.glob(pattern) if path.name not in without):
        shutil.copy(path, folder)
    return folder


def edit_config(folder, **values):
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def assert_same_passages(ours, theirs):
    generator, texts = random.Random(0), awkward_texts(200, EXTRA)
    for text in texts:
        pair, limit = generator.choice([None, generator.choice(texts[1:])]), generator.choice([None, 9, 10, 24])
        wanted = theirs(text, pair, truncation=limit is not None, max_length=limit)
        ids = wanted["input_ids"]
        assert ours.encode_passage(text, pair, limit=limit) == (ids, wanted.get("token_type_ids", [0] * len(ids))), text


@pytest.mark.parametrize("name", [MINILM, MPNET, CASED, SST2, BART, T5, FLAN, WHISPER])
def test_published_tokenizers(tmp_path, name):
    theirs = transformers.AutoTokenizer.from_pretrained(files_of(name, tmp_path / "whole"))
    for folder in [tmp_path / "whole", files_of(name, tmp_path / "older", without=["tokenizer.json"])]:
        ours = hs.Tokenizer.load(folder)
        assert ours.vocabulary_size == len(theirs)
        assert ours.max_length == (theirs.model_max_length if theirs.model_max_length < 1e9 else None)
        assert_same_passages(ours, theirs)
        for text in awkward_texts(100, EXTRA, seed=1):
            ids = theirs.encode(text)
            assert ours.encode(text) == ours.encode_source(text) == ids
            assert ours.encode_target(text) == theirs.encode(text, add_special_tokens=False)
            for skip in [False, True]:
                assert ours.decode(ids, skip) == theirs.decode(ids, skip_special_tokens=skip)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        (MINILM, {"do_lower_case": False}),
        (MINILM, {"strip_accents": False, "tokenize_chinese_chars": False, "truncation_side": "left"}),
        (MINILM, {"tokenizer_class": "PreTrainedTokenizerFast"}),
        (MINILM, {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "token_type_ids"]}),
        ("FacebookAI/roberta-base", {"add_prefix_space": True}),
    ],
    ids=str,
)
def test_the_config_outranks_tokenizer_json(tmp_path, name, config):
    edit_config(files_of(name, tmp_path), **config)
    assert_same_passages(hs.Tokenizer.load(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path))


def test_ascii_text_with_added_tokens(tmp_path):
    theirs = transformers.AutoTokenizer.from_pretrained(files_of(MINILM, tmp_path))
    theirs.add_tokens(["Covid", "e.g."])
    theirs.save_pretrained(tmp_path)
    ours, generator = hs.Tokenizer.load(tmp_path), random.Random(0)
    fragments = [*map(chr, range(128)), *["[SEP]", "[sep]", "COVID", "co\x01vid", "e.g.", " ", "ing", "x" * 60] * 8]
    for _ in range(1000):
        text = "".join(generator.choices(fragments, k=generator.randint(1, 8)))
        assert ours.encode(text) == theirs.encode(text), repr(text)


def test_threads_share_a_tokenizer(tmp_path):
    tokenizer, texts = hs.Tokenizer.load(files_of(FLAN, tmp_path)), awkward_texts(500)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tokenizer.encode_passage, texts)) == [tokenizer.encode_passage(text) for text in texts]


@pytest.mark.parametrize("name", [SST2, BART])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_vocabularies_saved_on_windows(tmp_path, name, encoding):
    folder = files_of(name, tmp_path / "модель é", without=["tokenizer.json"])
    clean = hs.Tokenizer.load(folder)
    for path in folder.iterdir():
        path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    saved = hs.Tokenizer.load(folder)
    for text in awkward_texts(50, ["[PAD]"]):
        assert saved.encode(text) == clean.encode(text)


def test_a_limit_must_hold_the_special_tokens(tmp_path):
    tokenizer = hs.Tokenizer.load(files_of(SST2, tmp_path))
    assert tokenizer.encode_passage("hello", limit=2) == ([101, 102], [0, 0])
    with pytest.raises(ValueError, match="limit is 2 tokens.* need 3"):
        tokenizer.encode_passage("hello", "world", limit=2)
    with pytest.raises(ValueError, match='"fr".*no language codes'):
        tokenizer.encode_source("hello", "fr")


def test_whisper_names_its_languages(tmp_path):
    tokenizer = hs.Tokenizer.load(files_of(WHISPER, tmp_path))
    wanted = transformers.GenerationConfig.from_pretrained(WHISPER).lang_to_id
    assert {f"<|{code}|>": tokenizer.language_id(code) for code in tokenizer.languages} == wanted
