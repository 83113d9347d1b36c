"""The vocabularies and chat templates that llama.cpp ships: against its expected ids, and against `transformers`."""

import json

import hotshoe as hs
import jinja2
import pytest
from llama_cpp_source import llama_cpp_source
from text_fixtures import reference_prompt

SEPARATOR = "\n__ggml_vocab_test__\n"

WEATHER = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": 'Where, such as "Ås" or <Rome>'},
        "unit": {"type": "string", "enum": ["C", "F"], "default": "C", "description": "It's a letter"},
        "days": {"type": "array", "items": {"type": "integer"}, "description": "From today"},
        "near": {"type": "object", "properties": {"km": {"type": "number"}}, "description": "How far"},
        "hourly": {"type": "boolean", "description": "Or daily"},
    },
    "required": ["city"],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"Tells the {name}.", "parameters": parameters}}
    for name, parameters in [("weather", WEATHER), ("time", {"type": "object", "properties": {}})]
]
ARGUMENTS = {"city": 'Ås "N" <&>', "days": [1, 2], "near": {"km": 1.5, "of": None}, "hourly": True}


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def call(id, name, arguments):
    return {"id": id * 9, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(id, name, content):
    return says("tool", content, tool_call_id=id * 9, name=name)


ASK, SYSTEM = says("user", " Is it warm in Ås?\n"), says("system", "Be brief.")
THOUGHT = {"thinking": "Let me see.", "reasoning_content": "Let me see."}
ONE_CALL = says("assistant", "", tool_calls=[call("a", "weather", ARGUMENTS)], **THOUGHT)
TWO_CALLS = says("assistant", "", tool_calls=[call("a", "weather", ARGUMENTS), call("b", "time", {})])
RESULTS = [result("a", "weather", '{"C": 3}'), result("b", "time", "noon")]
CHATS = {
    "one turn": ([ASK], {}),
    "no thinking": ([SYSTEM, ASK], {"template_args": {"enable_thinking": False}}),
    "thinking": ([ASK, says("assistant", "No.", **THOUGHT), ASK], {"template_args": {"enable_thinking": True}}),
    "inline thinking": ([SYSTEM, ASK, says("assistant", "<think>\nHm\n</think>\n\nNo."), ASK], {}),
    "finished": ([ASK, says("assistant", "No. 🙂", **THOUGHT)], {"add_generation_prompt": False}),
    "tools": ([SYSTEM, ASK], {"tools": TOOLS}),
    "a call": ([ASK, ONE_CALL, RESULTS[0]], {"tools": TOOLS}),
    "two calls": ([SYSTEM, ASK, TWO_CALLS, *RESULTS, says("assistant", "No."), ASK], {"tools": TOOLS}),
}

# For the templates that take none of the chats above.
DAYS = {"properties": {"days": WEATHER["properties"]["days"]}, "required": []}
SIMPLE_TOOL = {"name": "weather", "description": "Tells it.", "parameters": DAYS}
TO_TRANSLATE = {"type": "text", "source_lang_code": "en", "target_lang_code": "de-DE", "text": " Hi "}
OWN_CHATS = {
    "CohereForAI-c4ai-command-r-plus-tool_use": ([SYSTEM, ASK, ONE_CALL, RESULTS[0]], {"tools": [SIMPLE_TOOL]}),
    "fireworks-ai-llama-3-firefunction-v2": (
        [SYSTEM, ASK, says("assistant", "No."), ASK],
        {"template_args": {"functions": json.dumps(TOOLS), "datetime": "noon"}},
    ),
    "google-translategemma-4b-it": ([says("user", [TO_TRANSLATE])], {}),
}
# These would lose calls, so Hotshoe gives them the conversation in another shape. test_reply_families.py has them.
RESHAPED = {
    "LFM2-8B-A1B": ["a call", "two calls"],
    "LFM2.5-Instruct": ["a call", "two calls"],
    "openai-gpt-oss-120b": ["two calls"],
}


@pytest.fixture(scope="module")
def models():
    return llama_cpp_source() / "models"


def test_each_vocabulary_gives_the_expected_ids(models, subtests):
    inputs = sorted(models.glob("ggml-vocab-*.gguf.inp"))
    assert len(inputs) >= 15
    for path in inputs:
        with subtests.test(path.stem):
            tokenizer = hs.Tokenizer.load(path.with_suffix(""))
            texts = path.read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
            for text, line in zip(texts, path.with_suffix(".out").read_text().splitlines(), strict=True):
                ids = tokenizer.encode(text, add_special_tokens=False, parse_special=False)
                assert ids == [int(id) for id in line.split()], repr(text)
                # WordPiece keeps neither case nor white space.
                assert "bert" in path.name or tokenizer.decode(ids) == text


def test_the_tokens_around_a_text_and_a_turn(models):
    bert = hs.Tokenizer.load(models / "ggml-vocab-bert-bge.gguf")
    assert bert.decode(bert.encode("Hotshoe runs, [MASK]!")) == "[CLS] hotshoe runs, [MASK]! [SEP]"
    phi = hs.Tokenizer.load(models / "ggml-vocab-phi-3.gguf")
    assert phi.encode("<|user|>\n Hi<|end|>\n<|assistant|>\n") == [1, 32010, 6324, 32007, 32001]


def template_in(path):
    """`gguf.GGUFReader` would take a minute over these vocabularies."""
    string_type = b"\x08\0\0\0"
    _, _, value = path.read_bytes().partition(b"tokenizer.chat_template" + string_type)
    return value[8 : 8 + int.from_bytes(value[:8], "little")].decode()


def test_each_template_renders_as_in_transformers(models, subtests):
    tokenizer = hs.Tokenizer.load(models / "ggml-vocab-llama-spm.gguf")
    # Those for speech are no chat templates: they call functions that only llama.cpp has.
    paths = [path for path in sorted(models.glob("templates/*.jinja")) if not path.stem.endswith("-tts")]
    sources = {path: path.read_text(encoding="utf-8") for path in paths}
    sources |= {path: source for path in sorted(models.glob("*.gguf")) if (source := template_in(path))}
    assert len(sources) >= 81
    for path, source in sources.items():
        with subtests.test(path.stem):
            compared = 0
            chats = [chat for name, chat in CHATS.items() if name not in RESHAPED.get(path.stem, [])]
            for messages, options in [OWN_CHATS[path.stem]] if path.stem in OWN_CHATS else chats:
                try:
                    expected = reference_prompt(source, messages, **options)
                except TypeError:
                    # The template is at fault, and Hotshoe may do better.
                    continue
                except jinja2.TemplateError:
                    with pytest.raises(ValueError):
                        tokenizer.render_chat(messages, chat_template=source, **options)
                    continue
                prompt = tokenizer.render_chat(messages, chat_template=source, **options)
                # Some templates tell the time, which may have moved on.
                assert prompt == expected or prompt == reference_prompt(source, messages, **options)
                compared += 1
            assert compared > 0
