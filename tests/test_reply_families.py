"""Reasoning and tool calls with each family's real chat template: read, enforced and replayed."""

import itertools
import json

import hotshoe as hs
import jsonschema
import pytest
from llama_cpp_source import llama_cpp_source
from reply_models import save_babbler, save_reciter, streamed
from text_fixtures import reference_prompt

ASK = [{"role": "user", "content": "Go"}]
WORD = {"type": "string", "maxLength": 3}
PARAMETERS = {
    "book": {
        "type": "object",
        "properties": {
            "title": WORD,
            "code": {"type": "string", "pattern": "^[0-9]{2}$"},
            "day": {"type": "string", "format": "date"},
            "seats": {"type": "integer", "minimum": 3, "maximum": 40},
            "paid": {"type": "boolean"},
            "note": {
                "anyOf": [WORD, {"type": "null"}, {"type": "number", "minimum": 7, "maximum": 9, "multipleOf": 1}]
            },
            "class": {"enum": ["1", "it's", "None"]},
            "legs": {"type": "array", "items": {"$ref": "#/$defs/Leg"}, "minItems": 1, "maxItems": 2},
        },
        "required": ["title", "legs"],
        "$defs": {
            "Leg": {
                "type": "object",
                "properties": {"to": WORD, "at": {"const": [1.5, None]}, "next": {"$ref": "#/$defs/Leg"}},
                "required": ["to"],
            }
        },
    },
    "time": {"type": "object", "properties": {}},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Does it.", "parameters": schema}}
    for name, schema in PARAMETERS.items()
]
ARGUMENTS = {
    "title": 'Å "b"\n<c>',
    "code": "12",
    "seats": 12,
    "paid": True,
    "note": None,
    "legs": [{"to": "x, y}", "at": [1.5, None]}],
}

# Each family's template, the markers that it has as tokens, and what ends its turn.
FAMILIES = {
    "qwen3": ("Qwen-Qwen3-0.6B", ["<think>", "</think>", "<tool_call>", "</tool_call>"], "<|im_end|>"),
    "qwen3.5": ("Qwen3.5-4B", ["<think>", "</think>", "<tool_call>", "</tool_call>"], "<|im_end|>"),
    "gemma4": (
        "google-gemma-4-31B-it",
        ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'],
        "<|tool_response>",
    ),
    "lfm2.5": ("LFM2.5-8B-A1B", ["<think>", "</think>", "<|tool_call_start|>", "<|tool_call_end|>"], "<|im_end|>"),
    "gpt-oss": (
        "openai-gpt-oss-120b",
        ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|return|>"],
        "<|call|>",
    ),
}
# As much of Phi-4-mini's and SmolLM3's templates as says where they take tools. llama.cpp has neither with them.
PHI4_MINI = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}"
    "{% if 'tools' in message %}{{ '<|tool|>' + message['tools'] + '<|/tool|>' }}{% endif %}<|end|>{% endfor %}"
)
SMOLLM3 = (
    "{% if xml_tools %}Call {{ xml_tools }} in <tool_call></tool_call>.{% endif %}"
    "{% for message in messages %}({{ message.role }}){{ message.content }}{% endfor %}"
)


def real_template(name):
    return (llama_cpp_source() / "models" / "templates" / f"{name}.jinja").read_text(encoding="utf-8")


def call(name, arguments, id="a"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(id, content="done"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def recite(folder, template, text):
    """A model that answers with `text`, cut into tokens without regard to its markers."""
    cuts = [len(text) * part // 8 for part in range(9)]
    save_reciter(folder, template, [text[start:end] for start, end in itertools.pairwise(cuts)])
    return hs.Generator(folder)


def prompt_of(generator, messages, **options):
    """With the special tokens that `reference_prompt` has."""
    template_args = {"bos_token": "<s>", "enable_thinking": True}
    return generator.tokenizer.render_chat(messages, tools=TOOLS, template_args=template_args, **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_what_a_template_writes_is_read_back_and_replayed(tmp_path, family):
    name, _, end = FAMILIES[family]
    template, options = real_template(name), {"tools": TOOLS, "template_args": {"enable_thinking": True}}
    made = [("book", ARGUMENTS), ("time", {})][: 1 if family == "gpt-oss" else 2]
    turn = {"role": "assistant", "content": "", "reasoning_content": "Hm, so.", "thinking": "Hm, so."}
    calls = [call(*each, id=str(index)) for index, each in enumerate(made)]
    prompt = reference_prompt(template, ASK, **options)
    whole = reference_prompt(template, [*ASK, turn | {"tool_calls": calls}], add_generation_prompt=False, **options)
    assert whole.startswith(prompt)

    generator = recite(tmp_path, template, whole.removeprefix(prompt).split(end)[0])
    reply = streamed(generator, ASK, max_tokens=20, **options)
    assert (reply.reasoning, reply.text, reply.finish_reason) == ("Hm, so.", "", "tool_calls")
    assert [(each.name, json.loads(each.arguments)) for each in reply.tool_calls] == made

    results = [result(each.id) for each in reply.tool_calls]
    given = {"role": "assistant", "content": reply.text, "reasoning": reply.reasoning}
    given["tool_calls"] = [each.to_dict() for each in reply.tool_calls]
    turn["tool_calls"] = [call(each.name, json.loads(each.arguments), each.id) for each in reply.tool_calls]
    assert prompt_of(generator, [*ASK, given, *results]) == reference_prompt(
        template, [*ASK, turn, *results], **options
    )


@pytest.mark.parametrize("kind", ["added", "special"])
@pytest.mark.parametrize("family", [*list(FAMILIES)[1:], "phi-4-mini"])
def test_constraints_hold_a_model_that_babbles(tmp_path, family, kind):
    name, markers, _ = FAMILIES.get(family, (None, ["<|tool_call|>", "<|/tool_call|>"], None))
    # The real template is a comment, to keep the prompt short.
    source = real_template(name).replace("#}", "") if name else PHI4_MINI
    save_babbler(tmp_path, "{#" + source + "#}{{ tools | length if tools }}Go", **{kind: markers})
    generator = hs.Generator(tmp_path)

    def replies(**options):
        # A babbler may reason, or nest its legs, for longer than there is room.
        candidates = generator.chat(ASK, temperature=2, seed=0, n=12, max_tokens=500, **options).candidates
        finished = [reply for reply in candidates if reply.finish_reason != "length"]
        assert len(finished) >= 4
        return finished

    for reply in replies(tools=TOOLS, tool_choice="book"):
        assert (reply.text, [each.name for each in reply.tool_calls]) == ("", ["book"])
        jsonschema.validate(json.loads(reply.tool_calls[0].arguments), PARAMETERS["book"])
    assert {reply.text for reply in replies(json_schema={"type": "boolean"})} <= {"true", "false"}


def test_calls_are_written_for_a_template_that_would_drop_them(tmp_path):
    save_babbler(tmp_path)
    generator = hs.Generator(tmp_path)
    calls = [call("book", '{"title": "Å", "legs": [{"at": null}], "paid": true}'), call("time", "")]
    as_json = [
        '{"name": "book", "arguments": ' + calls[0]["function"]["arguments"] + "}",
        '{"name": "time", "arguments": {}}',
    ]
    python = '<|tool_call_start|>[book(title="Å", legs=[{"at": None}], paid=True), time()]<|tool_call_end|>'
    system = {"role": "system", "content": "", "tools": json.dumps([tool["function"] for tool in TOOLS])}
    for template, before, written in [
        (real_template("LFM2-8B-A1B"), [], python),
        (real_template("LFM2.5-Instruct"), [], python),
        (PHI4_MINI, [system], f"<|tool_call|>[{', '.join(as_json)}]<|/tool_call|>"),
        (SMOLLM3, [], "".join(f"\n<tool_call>\n{each}\n</tool_call>" for each in as_json)),
    ]:
        given = [*ASK, {"role": "assistant", "content": "So.", "tool_calls": calls}, result("a")]
        expected = [*before, *ASK, {"role": "assistant", "content": "So." + written}, result("a")]
        expected = reference_prompt(template, expected, tools=TOOLS, template_args={"xml_tools": TOOLS})
        assert prompt_of(generator, given, chat_template=template) == expected
    with pytest.raises(ValueError, match="a JSON object as its arguments"):
        prompt_of(generator, [{"role": "assistant", "tool_calls": [call("time", "{")]}], chat_template=SMOLLM3)


def test_turns_that_a_template_would_spoil(tmp_path):
    save_babbler(tmp_path)
    generator = hs.Generator(tmp_path)
    first, second = call("book", {"title": "a"}, "a"), call("time", {}, "b")
    turn = {"role": "assistant", "content": "Wait.", "thinking": "Hm.", "tool_calls": [first, second]}
    given = [*ASK, turn, result("b", "noon"), result("a")]

    template = real_template("openai-gpt-oss-120b")
    expected = [
        *[*ASK, {"role": "assistant", "thinking": "Hm.\n\nWait.", "tool_calls": [first]}, result("a")],
        *[{"role": "assistant", "tool_calls": [second]}, result("b", "noon")],
    ]
    assert prompt_of(generator, given, chat_template=template) == reference_prompt(template, expected, tools=TOOLS)
    answer = {"role": "assistant", "content": "No."}
    expected = reference_prompt(template, [*ASK, answer, *ASK], tools=TOOLS)
    assert prompt_of(generator, [*ASK, answer | {"tool_calls": []}, *ASK], chat_template=template) == expected

    prompt = prompt_of(generator, given, chat_template=real_template("google-gemma-4-31B-it"))
    assert prompt.endswith("<tool_response|>Wait.<turn|>\n<|turn>model\n")
