"""`hotshoe serve`, as OpenAI's own client sees it."""

import json
from typing import Literal

import hotshoe as hs
import numpy as np
import openai
import pydantic
import pytest
import scipy.special
import torch
import transformers
from reply_models import TURNS, save_babbler, save_reciter
from serving import serving
from test_adapters import save_adapter
from tiny_models import make_model, reference_logits, save_folder

# The client marks text completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

ASK = [{"role": "user", "content": "Go"}]
# Qwen's way: arguments are encoded by the template, so a string would be encoded twice.
HERMES = (
    "{# <tool_call> </think> #}{% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}"
    "{% if enable_thinking is false %}(quick){% endif %}"
    "{% for m in messages %}({{ m.role }}){{ m.content + '' }}"
    "{% for call in m.tool_calls or [] %}{{ call.function.arguments | tojson }}{% endfor %}{% endfor %}(assistant)"
)
CALLS = ["<tool_call>", '\n{"name": "weather", "arguments": {"unit": "C"}}\n', "</tool_call>", "\n"]
CALLS += ["<tool_call>", '\n{"name": "time", "arguments": {}}\n', "</tool_call>"]
TOOLS = [{"type": "function", "function": {"name": name}} for name in ["weather", "time"]]


class Place(pydantic.BaseModel):
    zone: Literal["north", "south"]
    altitude: bool


class Weather(pydantic.BaseModel):
    unit: Literal["K", "F"]
    place: Place


@pytest.fixture(scope="module")
def model():
    return make_model()


@pytest.fixture(scope="module")
def folders(model, byte_tokenizer, tmp_path_factory):
    names = ["plain", "caller", "babbler", "speaker", "adapter"]
    folders = {name: tmp_path_factory.mktemp(f"modèle {name}") for name in names}
    byte_tokenizer().save_pretrained(save_folder(model, folders["plain"]))
    save_adapter(model, folders["adapter"], {"target_modules": "all-linear"})
    script = ["<think>", "Hm.", "</think>", *CALLS]
    save_reciter(folders["caller"], HERMES, script, added=["<think>", "</think>", "<tool_call>", "</tool_call>"])
    save_babbler(folders["babbler"], HERMES.replace("</think>", ""), added=["<tool_call>", "</tool_call>"])
    save_reciter(folders["speaker"], TURNS, ["Wh", "y?\nBe", "cause ", "ü", "!"])
    return folders


@pytest.fixture(scope="module")
def server(hotshoe_command, folders):
    models = {name: folder for name, folder in folders.items() if name != "adapter"}
    flags = [f"--alias={name}={folder}" for name, folder in models.items()]
    flags += ["--alias=gpt-4o", f"--adapter=tuned={folders['adapter']}", "--kv-cache=float32"]
    with serving(hotshoe_command, *models.values(), *flags) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    return server.client


@pytest.fixture(scope="module")
def generator(folders):
    generator = hs.Generator(folders["plain"], kv_cache="float32")
    generator.load_adapter("tuned", folders["adapter"])
    return generator


def both_ways(client, **request):
    """A chat completion, after checking that the client's stream helper puts the same one together."""
    whole = client.chat.completions.create(**request)
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        streamed = stream.until_done().current_completion_snapshot
    for ours, theirs in zip(whole.choices, streamed.choices, strict=True):
        extras = {
            "message": {"parsed": True, "tool_calls": {"__all__": {"index": True, "function": {"parsed_arguments"}}}}
        }
        assert ours.model_dump(exclude_none=True) == theirs.model_dump(exclude_none=True, exclude=extras)
    assert whole.usage.total_tokens == streamed.usage.total_tokens
    return whole


def test_models_are_listed_under_the_strings_that_they_were_given_as(client, folders):
    ids = [model.id for model in client.models.list()]
    assert ids[0] == str(folders["plain"])
    assert {"tuned", "gpt-4o", "caller"} < set(ids)
    assert client.models.retrieve(ids[0]).max_model_len == 256
    with pytest.raises(openai.NotFoundError, match="gpt-4o.*gpt-5") as caught:
        client.chat.completions.create(model="gpt-5", messages=ASK)
    assert caught.value.code == "model_not_found"


def test_a_chat_has_the_tokens_and_log_probabilities_of_transformers(client, model, folders):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folders["plain"])
    messages = [{"role": "system", "content": "Be"}, {"role": "user", "content": "Hi there"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=12)[0].tolist()
    logprobs = scipy.special.log_softmax(reference_logits(model, tokens)[len(prompt) - 1 : -1], axis=-1)

    parts = [{"type": "text", "text": "Hi "}, {"type": "text", "text": "there"}]
    messages = [{"role": "developer", "content": "Be"}, {"role": "user", "content": parts}]
    for limit in ["max_tokens", "max_completion_tokens"]:
        reply = both_ways(client, model="gpt-4o", messages=messages, logprobs=True, top_logprobs=3, **{limit: 12})
        (choice,) = reply.choices
        assert (choice.message.content, choice.finish_reason) == (tokenizer.decode(tokens[len(prompt) :]), "length")
        spelt = b"".join(bytes(entry.bytes) for entry in choice.logprobs.content)
        assert spelt.decode(errors="replace") == choice.message.content
        tops = [[entry.logprob, *(top.logprob for top in entry.top_logprobs)] for entry in choice.logprobs.content]
        np.testing.assert_allclose(tops, np.sort(logprobs)[:, [-1, -1, -2, -3]], atol=1e-4)
        assert (reply.model, reply.usage.prompt_tokens, reply.usage.completion_tokens) == ("gpt-4o", len(prompt), 12)
    assert reply.usage.prompt_tokens_details.cached_tokens == len(prompt) - 1


@pytest.mark.parametrize(
    "options",
    [
        {"n": 3, "temperature": 1.3, "top_p": 0.9, "seed": 5},
        {"presence_penalty": 2, "logit_bias": {7: 5}},
        {"frequency_penalty": 0.5, "logit_bias": {7: 9}},
        {"top_k": 3, "min_p": 0.3, "temperature": 2, "seed": 1, "repetition_penalty": 1.5},
        {"no_repeat_ngram_size": 2, "logit_bias": {7: 50}},
        {"beam_size": 3, "n": 2, "length_penalty": 0.5},
        {"regex": "[a-f]{9}"},
        {"grammar": 'start: "a" | "b"'},
        {"adapter": "tuned"},
    ],
)
def test_options_mean_what_they_do_in_python(client, generator, options):
    wanted = [candidate.text for candidate in generator.chat(ASK, max_tokens=20, **options).candidates]
    assert wanted != [generator.chat(ASK, max_tokens=20).text]
    fields = {name: value for name, value in options.items() if name != "adapter"}
    reply = both_ways(client, model=options.get("adapter", "plain"), messages=ASK, max_tokens=20, extra_body=fields)
    assert [(choice.index, choice.message.content) for choice in reply.choices] == list(enumerate(wanted))


def test_a_stream_ends_with_its_usage_only_if_asked(client, server):
    request = {"model": "speaker", "messages": ASK, "stream": True}
    *chunks, last = client.chat.completions.create(**request, stream_options={"include_usage": True})
    assert (last.choices, last.usage.completion_tokens) == ([], 6)
    assert [chunk.choices[0].delta.role for chunk in chunks] == ["assistant"] + [None] * 6
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * 6 + ["stop"]
    assert {(chunk.id, chunk.usage) for chunk in chunks} == {(last.id, None)}
    status, text = server.fetch("/v1/chat/completions", request)
    assert (status, "usage" in text, last.id in text, text[-16:]) == (200, False, False, "\n\ndata: [DONE]\n\n")


@pytest.mark.parametrize(
    ("stop", "text"), [(None, "Why?\nBecause ü!"), ("?\n", "Why"), (["zz", "ecaus"], "Why?\nB"), ("Wh", "")]
)
def test_stop_strings_never_show(client, stop, text):
    (choice,) = both_ways(client, model="speaker", messages=ASK, stop=stop, logprobs=True).choices
    assert (choice.message.content, choice.finish_reason) == (text, "stop")
    assert stop or "".join(entry.token for entry in choice.logprobs.content) == text


def test_calls_and_reasoning_have_fields_of_their_own(client):
    (choice,) = both_ways(client, model="caller", messages=ASK, tools=TOOLS).choices
    message = choice.message
    assert (message.content, message.reasoning_content, choice.finish_reason) == (None, "Hm.", "tool_calls")
    calls = [(call.function.name, call.function.arguments) for call in message.tool_calls]
    assert calls == [("weather", '{"unit": "C"}'), ("time", "{}")]
    assert len({call.id for call in message.tool_calls}) == 2
    (choice,) = both_ways(client, model="caller", messages=ASK, tools=TOOLS, parallel_tool_calls=False).choices
    assert len(choice.message.tool_calls) == 1
    (choice,) = both_ways(client, model="caller", messages=ASK, tools=TOOLS, tool_choice="none").choices
    assert (choice.message.content, choice.finish_reason) == ("".join(CALLS), "stop")


def test_replayed_calls_reach_the_template_in_its_own_form(client):
    message = client.chat.completions.create(model="caller", messages=ASK, tools=TOOLS).choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": [{"type": "text", "text": "9"}]}
    prompt = 'weather;time;(user)Go(assistant){"unit": "C"}{}(tool)9(assistant)'
    wanted = client.completions.create(model="babbler", prompt=prompt)
    for turn in [message, message.model_dump()]:
        reply = client.chat.completions.create(
            model="babbler", messages=[*ASK, turn, result], tools=TOOLS, max_tokens=1
        )
        assert reply.usage.prompt_tokens_details.cached_tokens + 1 == wanted.usage.prompt_tokens == len(prompt)


def test_parse_gives_instances_of_the_classes(client):
    request = {"model": "babbler", "messages": ASK, "temperature": 1, "seed": 0}
    message = client.chat.completions.parse(**request, response_format=Weather).choices[0].message
    assert isinstance(message.parsed, Weather)
    assert list(json.loads(message.content)["place"]) == ["zone", "altitude"]
    with client.chat.completions.stream(**request, response_format=Weather) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == message.parsed

    # This model would pass the unit "C", which a strict tool rules out.
    request |= {"model": "caller", "tools": [openai.pydantic_function_tool(Weather, name="weather")]}
    for choice in ["auto", "required", {"type": "function", "function": {"name": "weather"}}]:
        reply = client.chat.completions.parse(**request, tool_choice=choice, parallel_tool_calls=False)
        assert isinstance(reply.choices[0].message.tool_calls[0].function.parsed_arguments, Weather)


def test_json_mode_gives_an_object(client, folders):
    bias = {hs.Tokenizer.load(folders["babbler"]).encode("}")[0]: 30}
    reply = both_ways(client, model="babbler", messages=ASK, response_format={"type": "json_object"}, logit_bias=bias)
    assert json.loads(reply.choices[0].message.content) == {}


def test_reasoning_effort_reaches_the_template_or_is_refused(client):
    def prompt_tokens(**fields):
        return client.chat.completions.create(model="caller", messages=ASK, max_tokens=1, **fields).usage.prompt_tokens

    quick = prompt_tokens(extra_body={"chat_template_kwargs": {"enable_thinking": False}})
    assert prompt_tokens(reasoning_effort="none") == quick == prompt_tokens(reasoning_effort="medium") + len("(quick)")
    with pytest.raises(openai.BadRequestError, match="makes no difference"):
        prompt_tokens(reasoning_effort="high")


def test_text_completions_take_every_form_of_prompt(client, generator):
    texts, options = ["Once", "Twice é"], {"n": 2, "temperature": 1, "seed": -1}
    wanted = generator.generate_batch(texts, max_tokens=16, **options | {"seed": 2**64 - 1})
    wanted = [candidate.text for reply in wanted for candidate in reply.candidates]
    ids = [generator.tokenizer.encode(text) for text in texts]
    for prompt, count in [(texts, 2), (ids, 2), (texts[0], 1), (ids[0], 1)]:
        reply = client.completions.create(model="plain", prompt=prompt, best_of=2, **options)
        assert [(choice.index, choice.text) for choice in reply.choices] == list(enumerate(wanted[: 2 * count]))
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (sum(map(len, ids[:count])), 32 * count)

    # OpenAI's own chunks have a null finish_reason here, which the client's type does not allow.
    lenient, echoed = client.copy(_extra_kwargs={"_strict_response_validation": False}), [""] * 4
    for chunk in lenient.completions.create(model="plain", prompt=ids, echo=True, stream=True, **options):
        echoed[chunk.choices[0].index] += chunk.choices[0].text
    assert echoed == [texts[index // 2] + text for index, text in enumerate(wanted)]


def test_text_completions_give_log_probabilities_in_columns(client, generator):
    logprobs = client.completions.create(model="speaker", prompt="é:", logprobs=2).choices[0].logprobs
    assert (logprobs.tokens, logprobs.text_offset) == (["Wh", "y?\nBe", "cause ", "ü", "!"], [2, 4, 9, 15, 16])
    assert [top[token] for token, top in zip(logprobs.tokens, logprobs.top_logprobs, strict=True)] == [0] * 5

    logprobs = client.completions.create(model="plain", prompt="Hi", logprobs=0).choices[0].logprobs
    wanted = generator.generate("Hi", max_tokens=16, logprobs=0).logprobs
    assert logprobs.token_logprobs == [entry.logprob for entry in wanted]
    assert any(token.startswith("bytes:\\x") for token in logprobs.tokens)


def part(kind):
    return {"messages": [{"role": "user", "content": [{"type": kind, kind: {"url": "file:///etc/hostname"}}]}]}


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"temprature": 1}, "temprature", "not supported"),
        ({"chat_template": "x"}, "chat_template", "not supported"),
        ({"adapter": "/tmp"}, "adapter", "not supported"),
        ({"web_search_options": {}}, "web_search_options", "not supported"),
        ({"modalities": ["text", "audio"]}, "modalities", 'only as ["text"]'),
        ({"verbosity": "low"}, "verbosity", "only as"),
        ({"functions": []}, "functions", "use tools"),
        ({"temperature": "hot"}, "temperature", "must be a number"),
        ({"temperature": -1}, None, "temperature is -1"),
        ({"max_tokens": -1}, "max_tokens", "not negative"),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "max_tokens", "differs"),
        ({"n": 10**9}, None, "from 1 to 256"),
        ({"stop": [1]}, "stop", "strings"),
        ({"logit_bias": {"a": 1}}, "logit_bias", "token ids"),
        ({"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs", "at most 20"),
        ({"stream_options": {"usage": True}}, "stream_options.usage", "not supported"),
        ({"response_format": {"type": "xml"}}, "response_format.type", "json_schema"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"not": {}}}}}, None, "not supported"),
        ({"tools": [{"type": "custom", "custom": {}}]}, "tools[0]", "function"),
        ({"tools": TOOLS, "tool_choice": "time"}, "tool_choice", "required"),
        ({"tools": TOOLS}, None, "leaves them out"),
        ({"messages": None}, "messages", "missing"),
        ({"messages": []}, "messages", "empty"),
        ({"messages": ["Hi"]}, "messages[0].role", "must be"),
        (part("image_url"), "messages[0].content[0].type", "only text"),
        (part("input_text"), "messages[0].content[0].type", "only text"),
        ({"prompt": "a", "suffix": "b"}, "suffix", "only as"),
        ({"prompt": "a", "best_of": 2}, "best_of", "only as 1"),
        ({"prompt": "a", "echo": True, "logprobs": 1}, "echo", "together"),
        ({"prompt": [1, "a"]}, "prompt", "token ids"),
        ({"prompt": [999]}, None, "token id 999"),
        ({"prompt": ["a"] * 257}, "prompt", "limit is 256"),
    ],
)
def test_what_is_wrong_or_unsupported_is_a_400_that_names_it(server, fields, param, words):
    path, request = ("completions", {}) if "prompt" in fields else ("chat/completions", {"messages": ASK})
    status, text = server.fetch(f"/v1/{path}", {"model": "plain", "stream": True} | request | fields)
    error = openai.types.ErrorObject.model_validate(json.loads(text)["error"])
    assert (status, error.type, error.param) == (400, "invalid_request_error", param)
    assert words in error.message


def test_a_body_may_be_a_file_with_a_byte_order_mark(server):
    text = json.dumps({"model": "speaker", "messages": ASK}, indent=1).replace("\n", "\r\n")
    status, reply = server.fetch("/v1/chat/completions", text.encode("utf-8-sig"))
    assert (status, json.loads(reply)["choices"][0]["message"]["content"]) == (200, "Why?\nBecause ü!")


def test_fields_that_cannot_change_the_answer_pass(client, generator):
    fields = {"user": "u", "store": False, "metadata": {"a": "b"}, "modalities": ["text"], "tools": [], "audio": None}
    reply = client.chat.completions.create(model="plain", messages=ASK, max_tokens=4.0, stop=[], **fields)
    assert reply.choices[0].message.content == generator.chat(ASK, max_tokens=4).text


def test_a_long_prompt_has_the_code_that_clients_look_for(client):
    with pytest.raises(openai.BadRequestError, match="context holds 256") as caught:
        client.completions.create(model="plain", prompt="a" * 300)
    assert caught.value.code == "context_length_exceeded"
    assert client.completions.create(model="plain", prompt="a" * 300, extra_body={"truncate": True}).choices
