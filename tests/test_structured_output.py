"""`json_schema`, `regex` and `grammar`, judged by the `jsonschema` package, Pydantic, `re` and Python's parser."""

import ast
import json
import re
import subprocess
from typing import Annotated, Literal

import hotshoe as hs
import jsonschema
import numpy as np
import pydantic
import pytest
from reply_models import END, save_babbler, streamed
from tiny_models import make_model, save_folder

SAMPLED = {"temperature": 2, "seed": 0, "max_tokens": 1500}


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, pydantic.Field(ge=1, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    good: bool


class Owner(pydantic.BaseModel):
    zip: Annotated[str, pydantic.Field(pattern=r"^\d{3}-[A-Z]$")]
    name: Annotated[str, pydantic.Field(min_length=1, max_length=5)]
    pets: Annotated[list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]], pydantic.Field(max_length=2)]
    best: Dog | None = pydantic.Field(description="A reference with a keyword beside it")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("babbler")
    save_babbler(folder, pieces=['": "', '", "', "é", "12", '"}', "ab"], special=["<|other|>"])
    return folder


@pytest.fixture(scope="module")
def generator(folder):
    return hs.Generator(folder)


def texts(generator, **options):
    replies = generator.generate("Go", **{**SAMPLED, "n": 16, **options}).candidates
    assert {reply.finish_reason for reply in replies} == {"stop"}
    return [reply.text for reply in replies]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "minLength": 2, "maxLength": 6},
        {"type": "string", "format": "ipv4"},
        {"type": "integer", "exclusiveMinimum": -40, "maximum": 300, "multipleOf": 7},
        {"enum": ["é", None, 1.5, {"a": [1]}, 'say "no"']},
        {"type": "array", "prefixItems": [{"type": "null"}], "items": {"type": "boolean"}, "maxItems": 4},
        {"type": "object", "properties": {"a/b": {"type": "boolean"}, "next": {"$ref": "#"}}},
        {"type": "object", "additionalProperties": False, "patternProperties": {"^x[ab]$": {"const": 1}}},
        {"allOf": [{"type": "integer", "minimum": 5}, {"maximum": 20}]},
    ],
)
def test_babble_fits_the_schema(generator, schema):
    replies = texts(generator, json_schema=schema)
    for text in replies:
        jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.FormatChecker())
    assert len(set(replies)) > 2


def test_a_class_a_dict_and_text_are_the_same_schema_whatever_the_order_of_definitions(generator):
    replies = texts(generator, json_schema=Owner)
    owners = [Owner.model_validate_json(text, strict=True) for text in replies]
    assert {type(pet) for owner in owners for pet in owner.pets} == {Cat, Dog}
    assert {tuple(json.loads(text))[:4] for text in replies} == {("zip", "name", "pets", "best")}
    schema = Owner.model_json_schema()
    assert texts(generator, json_schema=json.dumps(schema)) == replies
    assert texts(generator, json_schema=schema | {"$defs": dict(reversed(schema["$defs"].items()))}) == replies


@pytest.mark.parametrize("pattern", [r"\d{2,4}/(ab|é)+", r"^(yes|no)\.?$", r"(?i)[^\n]{3} x\w", r"[αβ🙂]{2}\s?"])
def test_babble_matches_the_regex(generator, pattern):
    replies = texts(generator, regex=pattern)
    assert all(re.fullmatch(pattern, text) for text in replies), replies
    assert len(set(replies)) > 2


def test_babble_follows_the_grammar(generator):
    grammar = 'start: term ("+" term)?\nterm: NUMBER | "(" start ")" | "-" term\nNUMBER: /[1-9][0-9]?/'
    replies = texts(generator, grammar=grammar)
    kinds = {type(node) for text in replies for node in ast.walk(ast.parse(text, mode="eval"))}
    assert (
        {ast.Constant, ast.BinOp} <= kinds <= {ast.Expression, ast.Constant, ast.BinOp, ast.Add, ast.UnaryOp, ast.USub}
    )


def test_greedy_takes_the_best_allowed_token_and_logprobs_are_the_models_own(generator):
    reply = streamed(generator, "Go", regex="[c-z]{6}", logprobs=0)
    prompt, letters = generator.tokenizer.encode("Go"), generator.tokenizer.encode("cdefghijklmnopqrstuvwxyz")
    logits = np.asarray(generator.logits(prompt + reply.token_ids), np.float64)[len(prompt) - 1 : -1]
    assert reply.token_ids == [letters[best] for best in logits[:, letters].argmax(axis=1)]
    expected = logits[range(6), reply.token_ids] - np.log(np.exp(logits).sum(axis=1))
    np.testing.assert_allclose([entry.logprob for entry in reply.logprobs], expected, atol=1e-4)


def test_how_a_constrained_reply_ends(generator):
    end, other = (generator.tokenizer.encode(token)[0] for token in [END, "<|other|>"])
    eager = {"regex": "[c-z]{2,5}", "logit_bias": {end: 100, other: 100, 319: 100}}
    for options, length, reason in [
        ({}, 2, "stop"),
        ({"min_tokens": 4}, 4, "stop"),
        ({"ignore_eos": True}, 5, "stop"),
        ({"ignore_eos": True, "max_tokens": 5}, 5, "stop"),
        ({"max_tokens": 1}, 1, "length"),
    ]:
        reply = streamed(generator, "Go", **eager, **options)
        assert (len(reply.text), reply.finish_reason) == (length, reason), options
    with pytest.raises(ValueError, match="no token to choose"):
        generator.generate("Go", regex="c", logit_bias={generator.tokenizer.encode("c")[0]: -np.inf})


def test_beam_search_finds_the_likeliest_matches(generator):
    words = ["".join([first, second]) for first in "cde" for second in "xyz"]
    scores = [sum(generator.score("Go", [word])[0]) for word in words]
    found = generator.generate("Go", regex="[cde][xyz]", beam_size=4, n=3).candidates
    assert [reply.text for reply in found] == [words[index] for index in np.argsort(scores)[::-1][:3]]
    assert {reply.finish_reason for reply in found} == {"stop"}


def test_speculation_and_neighbours_change_nothing(folder, generator):
    options = {"json_schema": Owner, **SAMPLED}
    alone = generator.generate("Go", **options)
    assert generator.generate_batch(["Stop", "Go", "Wait"], **options)[1].token_ids == alone.token_ids
    prompt = alone.text * 2
    expected = texts(generator, json_schema=Owner, n=3), generator.generate(prompt, json_schema=Owner).token_ids
    for speculation in "lookup", folder:
        with hs.Generator(folder, speculation=speculation) as guessing:
            found = texts(guessing, json_schema=Owner, n=3), guessing.generate(prompt, json_schema=Owner).token_ids
            assert found == expected


def test_a_gpu_is_constrained_too(gpu, folder):
    with hs.Generator(folder, backend="gpu") as generator:
        free = generator.submit("Go", max_tokens=8, ignore_eos=True)
        assert all(re.fullmatch("[c-z]{2}[0-9]", text) for text in texts(generator, regex="[c-z]{2}[0-9]", n=2))
        assert free.result().token_ids == generator.generate("Go", max_tokens=8, ignore_eos=True).token_ids


def test_a_real_model_fills_in_a_class(smollm2):
    class Person(pydantic.BaseModel):
        name: str
        city: str
        age: int

    messages = [{"role": "user", "content": "Write this as JSON: Maria is 31 years old and lives in Lisbon."}]
    with hs.Generator(smollm2) as generator:
        reply = generator.chat(messages, json_schema=Person, max_tokens=64)
    assert Person.model_validate_json(reply.text) == Person(name="Maria", city="Lisbon", age=31)


def test_mistakes_are_refused_before_anything_runs(generator, tmp_path, capfd):
    for options, message in [
        ({"json_schema": {"type": "array", "uniqueItems": True}}, "json_schema .* not supported.*uniqueItems"),
        ({"json_schema": {"properties": {"a": {"not": {}}}}}, 'json_schema .* not supported.*"not"'),
        ({"json_schema": {"type": "string", "format": "colour"}}, "json_schema .*colour"),
        ({"json_schema": {"$ref": "other.json"}}, r"json_schema .*other\.json"),
        ({"json_schema": "{'type': 'object'}"}, "json_schema is not valid JSON"),
        ({"json_schema": [1]}, "json_schema .* must be a JSON object"),
        ({"regex": r"(a)\1"}, "(?s)regex .*backreferences"),
        ({"grammar": "begin: /a/"}, "grammar .*no start rule"),
        ({"regex": "a", "grammar": "start: /a/"}, "regex and grammar are both given"),
    ]:
        with pytest.raises(ValueError, match=message):
            generator.stream("Go", **options)
    with pytest.raises(TypeError, match="regex has type int"):
        generator.generate("Go", regex=1)
    bare = hs.Generator(save_folder(make_model(), tmp_path))
    with pytest.raises(ValueError, match="regex needs a tokenizer"):
        bare.generate([1], regex="a")
    assert capfd.readouterr().err == ""


def test_the_command_line_takes_each_as_text_or_from_a_file(folder, generator, hotshoe_command, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(Dog.model_json_schema()))
    grammar = 'start: "x" /[0-9]/'
    for flag, value, options in [
        ("--json-schema", f"@{tmp_path}/schema.json", {"json_schema": Dog}),
        ("--regex", "@[a-z]{3}", {"regex": "@[a-z]{3}"}),
        ("--grammar", grammar, {"grammar": grammar}),
    ]:
        printed = subprocess.check_output([hotshoe_command, "run", folder, "Go", "--raw", flag, value], text=True)
        assert printed == generator.generate("Go", **options).text + "\n"
