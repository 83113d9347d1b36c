"""Tool calls and reasoning: what a model writes is parsed, and `tool_choice` is enforced."""

import json
import re
import subprocess

import hotshoe as hs
import jsonschema
import pytest
from reply_models import TURNS, save_babbler, save_reciter, streamed

ASK = [{"role": "user", "content": "Go"}]
PARAMETERS = {
    "weather": {
        "type": "object",
        "properties": {"city": {"type": "string", "maxLength": 4}, "unit": {"$ref": "#/$defs/Unit"}},
        "required": ["city", "unit"],
        "$defs": {"Unit": {"enum": ["C", "F"]}},
    },
    "time": {"type": "object", "properties": {}},
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in PARAMETERS.items()]
ARGUMENTS = '{"city": "Ås", "unit": "C"}'

# For each style: what its template says, its markers, and a reply that makes two calls.
STYLES = {
    "hermes": (
        "Put each call between <tool_call> and </tool_call>.",
        ["<tool_call>", "</tool_call>"],
        [
            *["<tool_call>", '\n{"name": "wea', f'ther", "arguments": {ARGUMENTS}', "}\n", "</tool_call>", "\n"],
            *["<tool_call>", '\n{"name": "time", "arguments": {}}\n', "</tool_call>"],
        ],
    ),
    "llama": (
        'Call with {"name": a tool, "parameters": an object}.',
        ["<|python_tag|>"],
        [
            "<|python_tag|>",
            '{"name": "weather", "par',
            f'ameters": {ARGUMENTS}}}; {{"na',
            'me": "time", "parameters": {}}',
        ],
    ),
    "mistral-list": (
        "Start with [TOOL_CALLS].",
        ["[TOOL_CALLS]"],
        ["[TOOL_CALLS]", f' [{{"name": "weather", "arguments": {ARGUMENTS}}}', ', {"name": "time", "arguments": {}}]'],
    ),
    "mistral-args": (
        "Write [TOOL_CALLS], a name and [ARGS].",
        ["[TOOL_CALLS]", "[ARGS]"],
        ["[TOOL_CALLS]", "weather", "[ARGS]", ARGUMENTS, "[TOOL_CALLS]", "time", "[ARGS]", "{}"],
    ),
}
KINDS = ["pieces", "added", "special"]


def template(style):
    # The hint is a comment, so that no marker is in the prompt for the reciter's penalty to count.
    return "{#" + STYLES[style][0] + "#}{% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}" + TURNS


def reciter(folder, template, script, kind="pieces", markers=()):
    save_reciter(folder, template, script, **({} if kind == "pieces" else {kind: markers}))
    return hs.Generator(folder)


def calls(completion):
    return [(call.index, call.name, call.arguments) for call in completion.tool_calls]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("style", STYLES)
def test_calls_are_parsed_the_same_streamed_or_not(tmp_path, style, kind):
    _, markers, script = STYLES[style]
    generator = reciter(tmp_path, template(style), ["Let me see.\n\n", *script], kind, markers)
    reply = streamed(generator, ASK, tools=TOOLS)
    assert calls(reply) == [(0, "weather", ARGUMENTS), (1, "time", "{}")]
    assert (reply.text, reply.reasoning, reply.finish_reason) == ("Let me see.", None, "tool_calls")
    assert len({call.id for call in reply.tool_calls if re.fullmatch("[a-zA-Z0-9]{9}", call.id)}) == 2

    first = streamed(generator, ASK, tools=TOOLS, parallel_tool_calls=False)
    assert (first.tool_calls, first.finish_reason) == (reply.tool_calls[:1], "tool_calls")

    # Special tokens are hidden again where no call is looked for.
    text = "Let me see.\n\n" + "".join(piece for piece in script if kind != "special" or piece not in markers)
    for prompt, options in [(ASK, {"tools": TOOLS, "tool_choice": "none"}), (ASK, {}), ("Go", {})]:
        reply = streamed(generator, prompt, **options)
        assert (reply.text, reply.tool_calls, reply.finish_reason) == (text, [], "stop")


def test_a_call_that_is_cut_off_stays_text(tmp_path):
    script = STYLES["hermes"][2]
    generator = reciter(tmp_path, template("hermes"), script)
    for count in range(5):
        reply = streamed(generator, ASK, tools=TOOLS, max_tokens=count)
        assert (reply.text, reply.tool_calls, reply.finish_reason) == ("".join(script[:count]), [], "length")
    reply = streamed(generator, ASK, tools=TOOLS, max_tokens=7)
    assert (calls(reply), reply.text, reply.finish_reason) == ([(0, "weather", ARGUMENTS)], "\n<tool_call>", "length")
    reply = streamed(generator, ASK, tools=TOOLS, stop="</tool_call>")
    assert (calls(reply), reply.text, reply.finish_reason) == ([(0, "weather", ARGUMENTS)], "", "tool_calls")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("markers", [("<think>", "</think>"), ("[THINK]", "[/THINK]")])
def test_reasoning_has_its_own_field(tmp_path, markers, kind):
    script = [markers[0], "\nTwo and", " two.\n", markers[1], "\n\nFour"]
    generator = reciter(tmp_path, f"{{# {markers[1]} #}}{TURNS}", script, kind, markers)
    reply = streamed(generator, ASK)
    assert (reply.reasoning, reply.text, reply.finish_reason) == ("Two and two.", "Four", "stop")
    reply = streamed(generator, ASK, max_tokens=2)
    assert (reply.reasoning, reply.text, reply.finish_reason) == ("Two and", "", "length")
    assert streamed(generator, "Go").reasoning is None

    reply = streamed(generator, ASK, regex="[0-9]{3}")
    assert reply.reasoning == "Two and two."
    assert re.fullmatch("[0-9]{3}", reply.text)


def test_a_prompt_may_open_or_close_the_reasoning(tmp_path):
    generator = reciter(tmp_path, TURNS + "{{ ending }}", ["Hm.", "</thi", "nk>\n", "Yes"])
    reply = streamed(generator, ASK, template_args={"ending": "<think>\n"})
    assert (reply.reasoning, reply.text) == ("Hm.", "Yes")
    reply = streamed(generator, ASK, template_args={"ending": "<think></think>\n"})
    assert (reply.reasoning, reply.text) == (None, "Hm.</think>\nYes")


def test_the_command_line_keeps_reasoning_out_of_the_answer(tmp_path, hotshoe_command):
    save_reciter(tmp_path, "{# <think> #}" + TURNS, ["<think>", "Hm.", "</think>", "Yes"])
    run = subprocess.run([hotshoe_command, "run", tmp_path, "Go"], capture_output=True, text=True, check=True)
    assert (run.stdout, run.stderr) == ("Yes\n", "Hm.\n\n")
    reply = json.loads(subprocess.check_output([hotshoe_command, "run", tmp_path, "Go", "--json"]))
    assert (reply["reasoning"], reply["text"]) == ("Hm.", "Yes")


@pytest.mark.parametrize("kind", ["pieces", "special"])
@pytest.mark.parametrize("style", STYLES)
def test_tool_choice_is_enforced_on_a_model_that_babbles(tmp_path, style, kind):
    save_babbler(tmp_path, template(style), **{kind: STYLES[style][1]})
    generator = hs.Generator(tmp_path)

    def replies(tool_choice="auto", **options):
        options |= {"temperature": 2, "seed": 0, "n": 12, "max_tokens": 1000}
        return generator.chat(ASK, TOOLS, tool_choice, **options).candidates

    def names(reply):
        assert (reply.text, reply.finish_reason) == ("", "tool_calls")
        for call in reply.tool_calls:
            jsonschema.validate(json.loads(call.arguments), PARAMETERS[call.name])
        return tuple(call.name for call in reply.tool_calls)

    made = [names(reply) for reply in replies(tool_choice="required")]
    assert {name for each in made for name in each} == set(PARAMETERS)
    assert (max(map(len, made)) > 1) == (style != "llama")
    assert {len(names(reply)) for reply in replies(tool_choice="required", parallel_tool_calls=False)} == {1}
    for choice in "weather", {"type": "function", "function": {"name": "weather"}}:
        assert {names(reply) for reply in replies(tool_choice=choice)} == {("weather",)}

    either = replies(json_schema={"type": "boolean"})
    assert all(reply.text in ["true", "false"] or names(reply) for reply in either)
    assert {reply.finish_reason for reply in either} == {"stop", "tool_calls"}


def test_a_real_model_makes_a_call_that_can_be_replayed(smollm2):
    chatml = (
        "<|im_start|>system\nCall one of these in <tool_call> tags: {{ tools | tojson }}<|im_end|>\n"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for call in m.tool_calls or [] %}"
        "<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    )
    messages = [{"role": "user", "content": "What is the weather in Rome, in C?"}]
    with hs.Generator(smollm2) as generator:
        with pytest.raises(ValueError, match=r"leaves them out of the prompt.*chat_template"):
            generator.chat(messages, tools=TOOLS)
        (call,) = generator.chat(messages, tools=TOOLS, tool_choice="weather", chat_template=chatml).tool_calls
        arguments = json.loads(call.arguments)
        jsonschema.validate(arguments, PARAMETERS["weather"])
        messages.append({"role": "assistant", "tool_calls": [call.to_dict()]})
        prompt = generator.tokenizer.render_chat(messages, tools=TOOLS, chat_template=chatml)
        assert json.dumps({"name": "weather", "arguments": arguments}, ensure_ascii=False) in prompt


def test_mistakes_are_refused_by_name(tmp_path):
    save_babbler(tmp_path, template("hermes"))
    generator = hs.Generator(tmp_path)
    unique = [{"function": {"name": "pick", "parameters": {"properties": {"of": {"uniqueItems": True}}}}}]
    for options, message in [
        ({"tool_choice": "required"}, "no tools were given"),
        ({"tools": TOOLS, "tool_choice": "any"}, 'tool_choice is "any", but must be .*"weather", "time"'),
        ({"tools": TOOLS, "tool_choice": {"type": "function"}}, "tool_choice is an object that names no function"),
        ({"tools": [{"type": "function"}]}, r"tools\[0\] has no name"),
        ({"tools": TOOLS * 2}, r'tools\[2\] is named "weather"'),
        ({"tools": TOOLS, "chat_template": "{{ tools }}"}, "none of the known styles.*chat_template"),
        ({"tools": TOOLS + unique, "tool_choice": "required"}, 'the tool "pick" .*uniqueItems'),
    ]:
        with pytest.raises(ValueError, match=message):
            generator.stream(ASK, **options)
    with pytest.raises(ValueError, match="apply to messages"):
        generator.generate("Go", tool_choice="required")
