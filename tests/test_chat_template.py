"""Where chat templates are found, and how messages reach them, against `transformers`."""

import json

import hotshoe as hs
import pytest
import transformers
from text_fixtures import write_byte_level

HI = [{"role": "user", "content": "Hi"}]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object", "properties": {}}}}]


@pytest.fixture
def folder_with(tmp_path, byte_tokenizer):
    """`folder_with(files, **config)` gives a tokenizer's folder with more files and more keys in its config."""

    def make(files=(), **config):
        byte_tokenizer().backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
        config = json.dumps({"tokenizer_class": "PreTrainedTokenizerFast", **config})
        for name, content in {"tokenizer_config.json": config, **dict(files)}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path

    return make


def reference(folder, messages, add_generation_prompt=True, template_args=None, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    options.update(template_args or {})
    return tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=add_generation_prompt, **options
    )


def assert_same(folder, messages, **options):
    assert hs.Tokenizer.load(folder).render_chat(messages, **options) == reference(folder, messages, **options)


@pytest.mark.parametrize("add_generation_prompt", [True, False])
@pytest.mark.parametrize("system", [[], [{"role": "system", "content": "Be brief."}]])
def test_smollm2(smollm2, system, add_generation_prompt):
    turns = [*HI, {"role": "assistant", "content": " {{ 1 }} <b>é\r\n"}, {"role": "user", "content": ""}]
    assert_same(smollm2, system + turns, add_generation_prompt=add_generation_prompt)


def test_a_rendered_chat_gets_one_start_token(folder_with):
    folder = folder_with({"chat_template.jinja": "{{ bos_token }}{{ messages[0].content }}"}, bos_token="<s>")
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    theirs.add_bos_token = True
    theirs.save_pretrained(folder)
    ours = hs.Tokenizer.load(folder)
    assert ours.encode("Hi")[0] == theirs.bos_token_id
    assert ours.encode(ours.render_chat(HI), add_special_tokens=False) == theirs.apply_chat_template(HI)["input_ids"]


NAMED = [{"name": name, "template": f"the {name} one"} for name in ["default", "tool_use", "rag"]]


@pytest.mark.parametrize("options", [{}, {"tools": TOOLS}, {"tools": []}, {"chat_template": "rag"}], ids=str)
@pytest.mark.parametrize(
    ("files", "in_config"),
    [
        ({}, "config"),
        ({}, NAMED),
        ({"chat_template.jinja": "file\n"}, "config"),
        ({"chat_template.json": '{"chat_template": "json"}'}, "config"),
        ({"chat_template.jinja": "file", "additional_chat_templates/tool_use.jinja": "tools"}, NAMED),
        ({"chat_template.jinja": "file", "additional_chat_templates/rag.jinja": "retrieval"}, None),
    ],
)
def test_which_template_is_used(folder_with, files, in_config, options):
    assert_same(folder_with(files, chat_template=in_config), HI, **options)


@pytest.mark.parametrize("name", ["chat_template.json", "processor_config.json"])
def test_the_template_of_a_processor_is_the_last_resort(folder_with, name):
    folder = folder_with({"processor_config.json": '{"image_seq_length": 256}', name: '{"chat_template": "json"}'})
    assert hs.Tokenizer.load(folder).render_chat(HI) == "json"


def test_a_byte_order_mark_and_crlf_change_nothing(folder_with):
    source = "{% for m in messages %}\n  {{ m.content + 'a\nb' }}\n{% endfor %}\nend\n"
    expected = reference(folder_with({"chat_template.jinja": source}), HI)
    folder = folder_with({"chat_template.jinja": source.replace("\n", "\r\n").encode("utf-8-sig")})
    assert hs.Tokenizer.load(folder).render_chat(HI) == expected


def test_templates_in_gguf(tmp_path):
    templates = [{"name": "default", "template": "{{ bos_token }}{{ pad_token }}{{ eos_token }}"}, *NAMED[1:]]
    keys = {"chat_template": templates, "bos_token_id": 3, "eos_token_id": 4}
    path = write_byte_level(tmp_path / "v.gguf", ["a", "b", "ab", "<s>", "</s>"], [("a", "b")], "qwen2", **keys)
    tokenizer = hs.Tokenizer.load(path)
    assert tokenizer.render_chat(HI) == "<s></s>"
    assert tokenizer.render_chat(HI, tools=TOOLS) == "the tool_use one"
    assert tokenizer.render_chat(HI, chat_template="rag") == "the rag one"


def test_variables(folder_with):
    names = "bos_token eos_token pad_token image_token audio_token tools documents add_generation_prompt mood"
    template = "|".join(f"{{{{ {name} is defined }}}} {{{{ {name} }}}}" for name in names.split())
    folder = folder_with(
        chat_template=template,
        bos_token={"__type": "AddedToken", "content": "<s>"},
        eos_token="</s>",
        pad_token=None,
        image_token="<image>",
        extra_special_tokens={"audio_token": "<audio>"},
    )
    assert_same(folder, HI)
    assert_same(folder, HI, tools=TOOLS, template_args={"mood": [1.0, None], "eos_token": "mine"})


def test_null_keys_and_the_names_of_reasoning(folder_with):
    messages = [
        {"role": "user", "name": None, "content": "Hi", "z": 1, "a": {"kept": None}},
        {"role": "assistant", "content": None, "reasoning": "why"},
        {"role": "assistant", "reasoning_content": "first", "thinking": "second", "content": ""},
    ]
    assert_same(folder_with(chat_template="{{ messages }}"), messages)


@pytest.mark.parametrize(
    ("files", "in_config", "message"),
    [
        ({}, None, "no chat template"),
        ({}, NAMED[1:], "no default chat template.*rag.*tool_use"),
        ({}, 7, "tokenizer_config.json.*a number"),
        ({"chat_template.jinja": "\n{% if %}"}, None, "chat_template.jinja, line 2: syntax error"),
        ({"chat_template.jinja": b"\xc3("}, None, "chat_template.jinja"),
        ({"chat_template.json": "{"}, None, "chat_template.json"),
    ],
)
def test_a_missing_or_broken_template_fails_only_chat(folder_with, files, in_config, message):
    tokenizer = hs.Tokenizer.load(folder_with(files, chat_template=in_config))
    assert tokenizer.decode(tokenizer.encode("Hi")) == "Hi"
    with pytest.raises(ValueError, match=message):
        tokenizer.render_chat(HI)
    assert tokenizer.render_chat(HI, chat_template="{{ messages[0].content }}") == "Hi"


@pytest.mark.parametrize(
    ("messages", "options", "message"),
    [
        ([], {}, "messages is empty"),
        ([*HI, "Hi"], {}, r"messages\[1\] is a string"),
        ([{"content": "Hi"}], {}, r"messages\[0\] has no role"),
        ([{"role": "user", "text": "Hi"}], {}, r"messages\[0\] has no content"),
        ([{"role": "user", "content": 7}], {}, r"messages\[0\].content is a number"),
        ([{"role": "user", "content": [{"type": "text"}]}], {}, r"content\[0\].text is null"),
        ([{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}], {}, '"image_url"; only text'),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], {}, '"input_audio"; only text'),
        ([{"role": "user", "content": [{"image": "cat.png"}]}], {}, '"image"; only text'),
        (HI, {"tools": ["weather"]}, r"tools\[0\] is a string"),
        (HI, {"template_args": {"messages": []}}, 'cannot set "messages"'),
        (HI, {"chat_template": "{{ raise_exception('Roles must alternate') }}"}, "Roles must alternate"),
    ],
)
def test_bad_input(folder_with, messages, options, message):
    with pytest.raises(ValueError, match=message):
        hs.Tokenizer.load(folder_with(chat_template="x")).render_chat(messages, **options)


def conversation(content, arguments):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return [*HI, {"role": "assistant", "content": content, "tool_calls": [call]}, {"role": "tool", "content": "3"}]


def template(content="{{ m.content }}", arguments="{{ a }}"):
    calls = "{% for call in m.tool_calls %}{% set a = call.function.arguments %}" + arguments + "{% endfor %}"
    return "{% for m in messages %}<{{ m.role }}>" + content + calls + "{% endfor %}"


OBJECT = {"city": 'Zürich "Nord"', "days": [1, 2]}
TEXT = json.dumps(OBJECT, ensure_ascii=False)
COMPACT = json.dumps(OBJECT, separators=(",", ":"))
PARTS = [{"type": "text", "text": "one "}, {"type": "text", "text": "two"}]
EACH_PART = "{% for part in m.content %}[{{ part.text }}]{% endfor %}"


@pytest.mark.parametrize(
    ("source", "given", "expected"),
    [
        (template(arguments="{{ a | tojson }}"), ("", COMPACT), ("", OBJECT)),
        (template(arguments="{{ a | tojson }}"), ("", ""), ("", {})),
        (template(arguments="{{ a | tojson }}"), ("", "{cut"), ("", "{cut")),
        (template(arguments="{% for k, v in a | items %}{{ k }}={{ v }}{% endfor %}"), ("", TEXT), ("", OBJECT)),
        (template(arguments="{% if a is mapping %}{{ a }}{% endif %}"), ("", TEXT), ("", OBJECT)),
        (template(arguments="{{ '(' + a + ')' }}"), ("", OBJECT), ("", TEXT)),
        (template(arguments="{{ a if a is string else a | tojson }}"), ("", COMPACT), ("", COMPACT)),
        (template(arguments="{ {{- a if a is string else a.values() | list -}} }"), ("", TEXT), ("", OBJECT)),
        (template(), (None, TEXT), (None, TEXT)),
        (template("{{ m.content + '.' }}"), (None, TEXT), ("", TEXT)),
        (template("{{ m.content.strip() }}", "{{ a | tojson }}"), (None, TEXT), ("", OBJECT)),
        (template(), (PARTS, TEXT), ("one two", TEXT)),
        (template("{{ m.content + '.' }}"), (PARTS, TEXT), ("one two", TEXT)),
        (template("{{ m.content + '.' }}"), ([], TEXT), ("", TEXT)),
        (template(), ([], TEXT), ("", TEXT)),
        (template(EACH_PART), ([], TEXT), ([], TEXT)),
        (template("{{ m.content if m.content is string }}"), (PARTS, TEXT), ("one two", TEXT)),
        (template(EACH_PART), (PARTS, TEXT), (PARTS, TEXT)),
    ],
)
def test_each_template_gets_the_form_it_expects(folder_with, source, given, expected):
    folder = folder_with(chat_template=source)
    assert hs.Tokenizer.load(folder).render_chat(conversation(*given)) == reference(folder, conversation(*expected))
