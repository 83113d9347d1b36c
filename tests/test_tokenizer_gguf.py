"""Tokenizers rebuilt from GGUF, against `tokenizers` with each model's published rule, and against `sentencepiece`."""

import io
import json

import hotshoe as hs
import pytest
import sentencepiece
import tokenizers
from gguf import TokenType
from sentencepiece import sentencepiece_model_pb2
from text_fixtures import awkward_texts, pair_vocabulary, write_byte_level, write_vocabulary
from tokenizers import pre_tokenizers

TEXTS = awkward_texts(400)
TOKENS, MERGES = pair_vocabulary([*TEXTS, "1234567"])

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"

# The patterns in each model's tokenizer.json.
PATTERNS = {
    "gpt-2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "llama-bpe": CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES,
    "qwen2": CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES,
    "qwen35": CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES,
    "tekken": f"{UPPER}*{LOWER}+|{UPPER}+{LOWER}*" + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES,
    "gpt-4o": f"{UPPER}*{LOWER}+{CONTRACTIONS}?|{UPPER}+{LOWER}*{CONTRACTIONS}?"
    + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + SPACES,
}


@pytest.mark.parametrize("name", PATTERNS)
def test_the_split_rule_follows_its_name(tmp_path, name):
    # No merges lead to the last token, so only a model that looks whole words up first finds it.
    tokens = [*TOKENS, "hello"]
    vocabulary = {token: id for id, token in enumerate(tokens)}
    theirs = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocabulary, MERGES, ignore_merges=name in ("llama-bpe", "tekken"))
    )
    split = pre_tokenizers.Split(tokenizers.Regex(PATTERNS[name]), "isolated")
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    theirs.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])

    ours = hs.Tokenizer.load(write_byte_level(tmp_path / "v.gguf", tokens, MERGES, name))
    for text in ["1234567", "hello", "\u0301ABC", *TEXTS]:
        assert ours.encode(text) == theirs.encode(text).ids, repr(text)
        assert ours.decode(ours.encode(text)) == text


def test_an_unknown_rule_is_refused_by_name(tmp_path):
    with pytest.raises(ValueError, match='v.gguf.*"made-up".*llama-bpe.*qwen2'):
        hs.Tokenizer.load(write_byte_level(tmp_path / "v.gguf", TOKENS, MERGES, "made-up"))


def test_user_defined_tokens_stay_whole_and_are_shown(tmp_path):
    tokens = [*TOKENS, "<think>", "<é é>", "<|turn|>"]
    types = [TokenType.NORMAL] * len(TOKENS) + [TokenType.USER_DEFINED, TokenType.USER_DEFINED, TokenType.CONTROL]
    think, accented, turn = range(len(TOKENS), len(tokens))
    tokenizer = hs.Tokenizer.load(write_byte_level(tmp_path / "v.gguf", tokens, MERGES, "qwen2", token_types=types))

    text = "<think><é é><|turn|>"
    assert tokenizer.encode(text) == [think, accented, turn]
    assert tokenizer.decode([think, accented, turn], skip_special_tokens=True) == "<think><é é>"
    literal = tokenizer.encode(text, parse_special=False)
    assert literal[:2] == [think, accented] and turn not in literal
    assert tokenizer.decode(literal, skip_special_tokens=True) == text


def test_smollm2_as_gguf_agrees_with_its_folder(tmp_path, smollm2):
    file = json.loads((smollm2 / "tokenizer.json").read_text(encoding="utf-8"))
    tokens = sorted(file["model"]["vocab"], key=file["model"]["vocab"].get)
    special = {token["id"] for token in file["added_tokens"]}
    types = [TokenType.CONTROL if id in special else TokenType.NORMAL for id in range(len(tokens))]
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in file["model"]["merges"]]
    ours = hs.Tokenizer.load(write_byte_level(tmp_path / "v.gguf", tokens, merges, "smollm", token_types=types))
    theirs = tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json"))
    for text in awkward_texts(500, ["<|im_start|>", "<|im_end|>"]):
        assert ours.encode(text) == theirs.encode(text).ids, repr(text)


def train_sentencepiece(space_prefix):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(awkward_texts(500, seed=1)),
        model_writer=model,
        model_type="bpe",
        vocab_size=450,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        add_dummy_prefix=space_prefix,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    return sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())


def load_sentencepiece(path, model, **keys):
    tokens, scores, types = zip(*((piece.piece, piece.score, piece.type) for piece in model.pieces), strict=True)
    return hs.Tokenizer.load(write_vocabulary(path, "llama", tokens, token_scores=scores, token_types=types, **keys))


@pytest.mark.parametrize("space_prefix", [True, False])
@pytest.mark.parametrize("tied_scores", [False, True])
def test_sentencepiece(tmp_path, space_prefix, tied_scores):
    model = train_sentencepiece(space_prefix)
    if tied_scores:
        for piece in model.pieces:
            piece.score //= 100
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
    ours = load_sentencepiece(tmp_path / "v.gguf", model, add_space_prefix=space_prefix)
    for text in TEXTS:
        assert ours.encode(text) == theirs.encode(text, add_bos=True), repr(text)
        ids = theirs.encode(text)
        assert ours.decode(ids) == text
        # Cutting the last token off may leave part of a character.
        assert ours.decode(ids[:-1]) == theirs.decode(ids[:-1])


def test_sentencepiece_starts_afresh_after_a_whole_token(tmp_path):
    model = train_sentencepiece(space_prefix=True)
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
    tool = len(model.pieces)
    model.pieces.add(piece="<tool>", type=TokenType.USER_DEFINED)
    ours = load_sentencepiece(tmp_path / "v.gguf", model)
    hello, world = theirs.encode(["hello", "world"])
    assert ours.encode("hello</s>world<tool>hello") == [1, *hello, 2, *world, tool, *hello]
    assert ours.encode("</s>", add_special_tokens=False, parse_special=False) == theirs.encode("</s>")


def test_sentencepiece_without_byte_tokens_falls_back_to_unknown(tmp_path):
    types = [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.CONTROL, TokenType.NORMAL, TokenType.NORMAL]
    path = write_vocabulary(tmp_path / "v.gguf", "llama", ["<unk>", "<s>", "</s>", "▁", "a"], token_types=types)
    assert hs.Tokenizer.load(path).encode("aéa") == [1, 3, 4, 0, 4]
