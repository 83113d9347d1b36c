"""Marian, M2M100, NLLB and XLM-R, on SentencePiece models that are trained here, against `transformers`."""

import io
import json
import random

import hotshoe as hs
import pytest
import sentencepiece
import transformers
from text_fixtures import awkward_texts
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")
# Characters that no model has, rules of normalization that overlap, runs that split in several ways, special tokens.
EXTRA = ["Ω", "☃☃", "ﬁ", "e\u0323\u0302", "ｶﾞ", "\0", "▁", "aaaaaaa", "=======", "</s>", "<unk>", " .", " n't"]
TEXTS = awkward_texts(300, EXTRA)
NLLB_CODES = ["deu_Latn", "eng_Latn", "fra_Latn"]


def train(path, seed=1, **options):
    """Writes a model, and gives its ordinary pieces."""
    model, lines = io.BytesIO(), iter(awkward_texts(300, seed=seed))
    options = {"vocab_size": 200, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1, **options}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=lines, model_writer=model, **options)
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [processor.id_to_piece(id) for id in range(3, len(processor))]


def write_ids(path, tokens):
    path.write_text(json.dumps({token: id for id, token in enumerate(dict.fromkeys(tokens))}))
    return str(path)


def marian(folder, separate=False, config=None, **options):
    source, target = train(folder / "source.spm", **options), train(folder / "target.spm", seed=2, **options)
    # A few pieces have no id, and one character has an id but is no piece.
    tokens = ["</s>", "<unk>", "<pad>", ">>fra<<", ">>cmn_Hans<<", "Ω", *source[3:], *([] if separate else target)]
    files = [str(folder / "source.spm"), str(folder / "target.spm"), write_ids(folder / "vocab.json", tokens)]
    files += [write_ids(folder / "target_vocab.json", [*tokens[:3], *target[::-1]])] if separate else []
    transformers.MarianTokenizer(*files, separate_vocabs=separate, **(config or {})).save_pretrained(folder)
    return hs.Tokenizer.load(folder), transformers.AutoTokenizer.from_pretrained(folder)


def m2m100(folder, codes="m2m100", **config):
    pieces = train(folder / "sentencepiece.bpe.model", model_type="bpe")
    ids = write_ids(folder / "vocab.json", ["<s>", "<pad>", "</s>", "<unk>", *sorted(pieces)])
    special = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES[codes]]
    config |= {"tokenizer_class": "M2M100Tokenizer", "language_codes": codes, "additional_special_tokens": special}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    del config["tokenizer_class"]
    return hs.Tokenizer.load(folder), transformers.M2M100Tokenizer(
        ids, str(folder / "sentencepiece.bpe.model"), **config
    )


def assert_same_decoding(ours, theirs, skips=(False, True)):
    generator = random.Random(0)
    for _ in range(300):
        ids = [generator.randrange(generator.choice([12, ours.vocabulary_size])) for _ in range(6)]
        for skip in skips:
            assert ours.decode(ids, skip) == theirs.decode(ids, skip_special_tokens=skip), ids


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"separate": True},
        {"model_type": "bpe"},
        {"add_dummy_prefix": False, "remove_extra_whitespaces": False, "normalization_rule_name": "identity"},
        {"user_defined_symbols": ["ﬁ", "==="], "byte_fallback": True, "vocab_size": 450},
        {"user_defined_symbols": ["ﬁ", "==="], "model_type": "bpe"},
    ],
    ids=str,
)
def test_marian_encodes_each_side_with_its_own_model(tmp_path, options):
    ours, theirs = marian(tmp_path, **options)
    assert ours.max_length == 512
    for text in TEXTS:
        assert ours.encode(text) == theirs.encode(text), repr(text)
        assert ours.encode_source(text, limit=7) == theirs.encode(text, truncation=True, max_length=7)
        assert ours.encode_target(text) == theirs(text_target=text, add_special_tokens=False)["input_ids"]


@pytest.mark.parametrize("clean_up", [False, True])
@pytest.mark.parametrize("separate", [False, True])
def test_marian_decodes(tmp_path, separate, clean_up):
    ours, theirs = marian(tmp_path, separate, {"clean_up_tokenization_spaces": clean_up})
    # With one vocabulary, transformers doubles the space between a special token and a piece that the source lacks.
    assert_same_decoding(ours, theirs, [False, True] if separate else [True])


def test_a_streamed_translation_is_decoded_as_in_transformers(tmp_path):
    ours, theirs = marian(tmp_path, config={"clean_up_tokenization_spaces": True})
    sizes = {"d_model": 32, "vocab_size": ours.vocabulary_size, "max_position_embeddings": 64}
    for side in ["encoder", "decoder"]:
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}
    config = transformers.MarianConfig(pad_token_id=2, decoder_start_token_id=2, **sizes)
    transformers.MarianMTModel(config).save_pretrained(tmp_path)
    favoured = dict.fromkeys(theirs.convert_tokens_to_ids(["▁", ".", "'", "s"]), 4.0)
    with hs.Generator(tmp_path) as generator:
        for seed in range(50):
            chunks = list(generator.stream("hello", max_tokens=12, temperature=1, seed=seed, logit_bias=favoured))
            wanted = theirs.decode(chunks[-1].completion.token_ids, skip_special_tokens=True)
            assert "".join(chunk.text for chunk in chunks) == chunks[-1].completion.text == wanted


def test_marian_names_the_wanted_language_in_the_source(tmp_path):
    ours, theirs = marian(tmp_path)
    assert ours.languages == ["fra", "cmn_Hans"]
    for text in TEXTS[:50]:
        wanted = theirs.encode(f">>fra<< {text}", truncation=True, max_length=9)
        assert ours.encode_source(f">>fra<< {text}", limit=9) == wanted
        assert ours.encode_source(text, "fra", limit=9) == ours.encode_source(text, ">>fra<<", limit=9) == wanted
    with pytest.raises(ValueError, match='"fr", but must be one of: fra, cmn_Hans'):
        ours.encode_source("hello", "fr")
    with pytest.raises(ValueError, match="starts with >>fra<<"):
        ours.encode_source(">>fra<< hello", "cmn_Hans")


@pytest.mark.parametrize("config", [{}, {"codes": "wmt21", "src_lang": "de"}], ids=str)
def test_m2m100(tmp_path, config):
    ours, theirs = m2m100(tmp_path, **config)
    assert {code: ours.language_id(code) for code in ours.languages} == theirs.lang_code_to_id
    for text in TEXTS:
        assert ours.encode(text) == theirs.encode(text), repr(text)
    theirs.src_lang = "zh"
    for text in TEXTS[:50]:
        assert ours.encode_source(text, "zh", limit=7) == theirs.encode(text, truncation=True, max_length=7)
    assert_same_decoding(ours, theirs)


@pytest.mark.parametrize("legacy", [False, True])
def test_nllb(tmp_path, legacy):
    size = len(train(tmp_path / "sentencepiece.bpe.model", model_type="bpe")) + 4
    config = {"tokenizer_class": "NllbTokenizer", "additional_special_tokens": NLLB_CODES, "legacy_behaviour": legacy}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    older = hs.Tokenizer.load(tmp_path)
    # As in the published models, the languages follow the pieces.
    assert [older.language_id(code) for code in NLLB_CODES] == [size, size + 1, size + 2]
    added = [{"content": token, "special": True, "lstrip": token == "<mask>"} for token in [*NLLB_CODES, "<mask>"]]
    config["added_tokens_decoder"] = dict(enumerate(added, size))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    theirs.save_pretrained(tmp_path / "newer")

    for ours in [older, hs.Tokenizer.load(tmp_path), hs.Tokenizer.load(tmp_path / "newer")]:
        theirs.src_lang = "eng_Latn"
        assert [ours.encode(text) for text in TEXTS] == theirs(TEXTS)["input_ids"]
        theirs.src_lang = "fra_Latn"
        wanted = theirs(TEXTS, truncation=True, max_length=7)["input_ids"]
        assert [ours.encode_source(text, "fra_Latn", limit=7) for text in TEXTS] == wanted
        assert_same_decoding(ours, theirs)


def test_xlm_roberta(tmp_path):
    train(tmp_path / "sentencepiece.bpe.model")
    (tmp_path / "config.json").write_text('{"model_type": "xlm-roberta"}')
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    theirs.save_pretrained(tmp_path / "newer")
    for ours in [hs.Tokenizer.load(tmp_path), hs.Tokenizer.load(tmp_path / "newer")]:
        for text, pair in zip(TEXTS, TEXTS[1:], strict=False):
            assert ours.encode_passage(text, pair + "<mask>")[0] == theirs.encode(text, pair + "<mask>")
        assert_same_decoding(ours, theirs)


def test_missing_and_damaged_files_are_named(tmp_path):
    marian(tmp_path)
    model, ids = (tmp_path / "target.spm").read_bytes(), (tmp_path / "vocab.json").read_bytes()
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
    cases = [("target.spm", model[:size], "target.spm") for size in [0, 1, 16, 1000, len(model) - 9]]
    cases += [("target.spm", pointer, "LFS"), ("vocab.json", b"[]", "vocab.json"), ("vocab.json", b"{}", "<unk>")]
    for name, data, message in cases:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(ValueError, match=message):
            hs.Tokenizer.load(tmp_path)
        (tmp_path / name).write_bytes(model if name == "target.spm" else ids)
    (tmp_path / "source.spm").unlink()
    with pytest.raises(FileNotFoundError, match="source.spm"):
        hs.Tokenizer.load(tmp_path)
