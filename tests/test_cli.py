"""The `hotshoe` command that the package installs."""

import json
import math
import os
import pty
import re
import select
import signal
import subprocess

import hotshoe as hs
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from mock_hub import MockHub
from tiny_models import make_model, reference_logits, save_folder

EXACT = ["--kv-cache", "float32"]


@pytest.fixture(scope="module")
def model():
    return make_model(max_position_embeddings=1 << 20)


@pytest.fixture(scope="module")
def folder(model, byte_tokenizer, tmp_path_factory):
    folder = save_folder(model, tmp_path_factory.mktemp("modèle"))
    byte_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def continuation(model, byte_tokenizer):
    """The text that `transformers` writes after a prompt."""

    def generate(prompt, count=8):
        ids = byte_tokenizer().encode(prompt)
        return byte_tokenizer().decode(model.generate(torch.tensor([ids]), max_new_tokens=count)[0, len(ids) :])

    return generate


@pytest.fixture
def hotshoe(hotshoe_command):
    """Runs the command. Gives its output, which must be all that it prints, or its error if `status` is not 0."""

    def run(*arguments, stdin=b"", status=0):
        done = subprocess.run([hotshoe_command, *map(str, arguments)], input=stdin, capture_output=True)
        output, other = (done.stderr, done.stdout) if status else (done.stdout, done.stderr)
        assert (done.returncode, other) == (status, b"")
        return output.decode()

    return run


class Terminal:
    """The command in a pseudo-terminal that it controls, so that Ctrl-C is a signal as it is for a user."""

    def __init__(self, command, **environment):
        self.descriptor, child = pty.openpty()
        environment = os.environ | {"TERM": "xterm"} | environment
        self.process = subprocess.Popen(command, env=environment, preexec_fn=lambda: os.login_tty(child))
        os.close(child)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.descriptor)

    def type(self, keys):
        os.write(self.descriptor, keys.encode())

    def wait_for(self, pattern):
        seen = b""
        while not re.search(pattern.encode(), seen, re.DOTALL):
            assert select.select([self.descriptor], [], [], 120)[0], f"{pattern!r} is not in {seen!r}"
            seen += os.read(self.descriptor, 1 << 16)


def test_run_uses_the_chat_template_unless_raw(hotshoe, folder, continuation):
    def run(*flags):
        return hotshoe("run", folder, "Hi", "--max-tokens", 8, *EXACT, *flags).removesuffix("\n")

    assert run() == continuation("<user>Hi<assistant>")
    assert run("--system", "Be brief") == continuation("<system>Be brief<user>Hi<assistant>")
    assert run("--chat-template", "{{ x }}", "--template-args", '{"x": "Other"}') == continuation("Other")
    assert run("--raw") == continuation("Hi")


def test_a_model_without_a_template_continues_the_prompt(hotshoe, model, byte_tokenizer, continuation, tmp_path):
    byte_tokenizer().save_pretrained(save_folder(model, tmp_path))
    (tmp_path / "chat_template.jinja").unlink()
    assert hotshoe("run", tmp_path, "Hi", "-n", 8, *EXACT) == continuation("Hi") + "\n"
    assert "chat template" in hotshoe("run", tmp_path, "Hi", "--system", "x", status=1)
    assert "no chat template" in hotshoe("chat", tmp_path, status=1)


@pytest.mark.parametrize("data", ["é\nb", "é\nb\n", "\ufeffé\r\nb\r\n"])
def test_a_prompt_may_come_from_stdin_or_a_file(hotshoe, folder, continuation, tmp_path, data):
    (tmp_path / "prompt").write_bytes(data.encode())
    command = ["run", folder, "--raw", "-n", 8, *EXACT]
    assert hotshoe(*command, stdin=data.encode()) == continuation("é\nb") + "\n"
    assert hotshoe(*command, "--file", tmp_path / "prompt") == continuation("é\nb") + "\n"


@pytest.mark.parametrize(
    "options",
    [
        {"top_k": 3},
        {"top_p": 0.3},
        {"min_p": 0.5},
        {"repetition_penalty": 3.0},
        {"presence_penalty": -3.0},
        {"frequency_penalty": 3.0},
        {"no_repeat_ngram_size": 1},
        {"weights": "q4_0"},
        {"context": 20, "max_tokens": 19, "truncate": True},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_flag_does_what_its_keyword_does(hotshoe, folder, options):
    def from_python(**options):
        settings = {name: options.pop(name) for name in ["weights", "context"] if name in options}
        return hs.Generator(folder, **settings).generate("Once upon a time", **options).token_ids

    base = {"max_tokens": 60, "temperature": 1.0, "seed": 5}
    flags = [f"--{name.replace('_', '-')}={value}".removesuffix("=True") for name, value in (base | options).items()]
    found = json.loads(hotshoe("run", folder, "Once upon a time", "--raw", "--json", *flags))["token_ids"]
    assert found == from_python(**base | options) != from_python(**base)[: len(found)]


def test_json_holds_the_whole_completion(hotshoe, folder, model, byte_tokenizer):
    ids = byte_tokenizer().encode("Hi")
    (dash,) = byte_tokenizer().encode("-")
    flags = ["--raw", "--json", "--logprobs", 1, "--logit-bias", f"{dash}=99", "--stop", "---", "--stop", "x", *EXACT]
    found = json.loads(hotshoe("run", folder, "Hi", *flags))
    expected = torch.from_numpy(reference_logits(model, ids)[-1]).log_softmax(-1)
    assert found.pop("logprobs")[0] == {
        "token_id": dash,
        "logprob": pytest.approx(expected[dash].item(), abs=1e-4),
        "top": [[expected.argmax().item(), pytest.approx(expected.max().item(), abs=1e-4)]],
    }
    usage = {"prompt_tokens": 2, "completion_tokens": 3, "cached_tokens": 0}
    assert found == {"text": "", "reasoning": None, "token_ids": [dash] * 3, "finish_reason": "stop", "usage": usage}


def test_json_holds_n_candidates(hotshoe, folder):
    flags = ["--raw", "--json", "--n", 3, "-n", 6, "--temperature", 2, "--seed", 1]
    found = [candidate["token_ids"] for candidate in json.loads(hotshoe("run", folder, "Hi", *flags))["candidates"]]
    generator = hs.Generator(folder)
    assert found == [generator.generate("Hi", max_tokens=6, temperature=2, seed=seed).token_ids for seed in (1, 2, 3)]


def test_chat_remembers_the_conversation_until_it_is_cleared(hotshoe, folder, continuation):
    first = continuation("<system>S<user>Hi<assistant>")
    second = continuation(f"<system>S<user>Hi<assistant>{first}<user>More<assistant>")
    lines = "\ufeffHi\r\n\nMore\n/clear\nHi\n/exit\nUnread\n"
    found = hotshoe("chat", folder, "--system", "S", "-n", 8, *EXACT, stdin=lines.encode())
    assert found == f"{first}\n{second}\n{first}\n"


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["run", "/no/such/model", "Hi"], b"", "/no/such/model"),
        (["run", "MODEL", "--file", "/no/such/prompt"], b"", "/no/such/prompt"),
        (["run", "MODEL"], b"\n", "standard input is empty"),
        (["run", "MODEL"], "Hi".encode("utf-16"), "standard input: the byte at offset 0 is not UTF-8"),
        (["run", "MODEL", "--file", "/dev/zero"], b"", "holds over 16777216 bytes"),
        (["run", "MODEL", "x" * 30, "--raw", "--context", 20], b"", "30 tokens, but the context holds 20"),
        (["run", "/no/such/model", "Hi", "--temperature", -1], b"", "temperature is -1"),
        (["run", "MODEL", "Hi", "--revision", "main"], b"", "is local"),
        (["chat", "MODEL", "--context", 8], b"Hi\n", "the context holds 8"),
        (["bench", "MODEL", "-p", 0, "-n", 0], b"", "both 0"),
        (["bench", "MODEL", "-d", 100, "--context", 600], b"", "pp512 @ d100 needs a context of 613"),
        (["perplexity", "MODEL"], b"x", "standard input is too short"),
        (["perplexity", "MODEL", "--window", 8, "--stride", 8], b"text", "--stride is 8"),
    ],
)
def test_a_failure_is_one_line_and_status_1(hotshoe, folder, arguments, stdin, message):
    error = hotshoe(*[folder if word == "MODEL" else word for word in arguments], stdin=stdin, status=1)
    assert error.startswith("error: ") and message in error and error.count("\n") == 1


@pytest.mark.parametrize(
    "line", ["", "fly", "run", "run m p --weights q9", "run m p --max-token 1", "run m p --logprobs 1", "bench m -r 0"]
)
def test_wrong_usage_is_status_2(hotshoe, line):
    assert "--help" in hotshoe(*line.split(), status=2)


def test_help_and_version(hotshoe):
    assert hotshoe("--version") == f"hotshoe {hs.__version__}\n"
    for name in (vars(hs.Settings()).keys() - {"gpu"}) | vars(hs.GpuSettings()).keys():
        assert f"--{name.replace('_', '-')}" in hotshoe("run", "--help")


def test_a_reply_that_the_context_cuts_off_says_so(hotshoe_command, folder):
    done = subprocess.run([hotshoe_command, "run", folder, "Hi", "--context", "30"], capture_output=True)
    assert done.returncode == 0 and b"warning: the reply was cut off" in done.stderr


def test_a_closed_pipe_and_ctrl_c_end_a_run_quietly(hotshoe_command, folder):
    endings = [(lambda run: run.stdout.close(), 0), (lambda run: run.send_signal(signal.SIGINT), -signal.SIGINT)]
    for end, status in endings:
        with subprocess.Popen([hotshoe_command, "run", folder, "Hi"], stdout=-1, stderr=-1) as run:
            run.stdout.read(1)
            end(run)
            assert (run.wait(), run.stderr.read()) == (status, b"")


def test_on_a_terminal_ctrl_c_stops_a_reply_and_the_chat_goes_on(hotshoe_command, folder, byte_tokenizer):
    (z,) = byte_tokenizer().encode("Z")
    with Terminal([hotshoe_command, "chat", folder, "--logit-bias", f"{z}=99"]) as terminal:
        terminal.wait_for("> ")
        for _ in range(2):
            terminal.type("Hi\r")
            terminal.wait_for("ZZZ")
            terminal.type("\x03")
            terminal.wait_for("> ")
        terminal.type("\x04")
        assert terminal.process.wait() == 0


def test_on_a_terminal_a_download_has_a_progress_bar(hotshoe_command, folder, tmp_path):
    hub = MockHub()
    hub.publish("owner/tiny", folder)
    hub.faults["model.safetensors"] = ["stall"]
    half = (folder / "model.safetensors").stat().st_size // 2
    environment = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_TOKEN": "hf_none", "NO_PROXY": "*"}
    with Terminal([hotshoe_command, "run", "owner/tiny", "Hi"], **environment) as terminal:
        terminal.wait_for(rf"model\.safetensors .* {half / 1000:.2f} kB/")
        terminal.type("\x03")
        assert terminal.process.wait() == -signal.SIGINT
    hub.close()


def test_bench_runs_each_size_at_each_depth(hotshoe, folder):
    report = json.loads(hotshoe("bench", folder, "-p", "16,0,8", "-n", 4, "-d", "0,32", "-r", 3, "-t", 1, "--json"))
    assert (report["architecture"], report["threads"]) == ("llama", 1)
    names = ["pp16", "pp8", "tg4", "pp16 @ d32", "pp8 @ d32", "tg4 @ d32"]
    assert [result["test"] for result in report["results"]] == names
    for result in report["results"]:
        assert len(result["samples"]) == 3
        assert result["tokens_per_second"] == pytest.approx(np.mean(result["samples"]))
        assert result["standard_deviation"] == pytest.approx(np.std(result["samples"], ddof=1))
    assert re.search(r"\npp4 +[\d.]+ ± [\d.]+\n$", hotshoe("bench", folder, "-p", 4, "-n", 0))


def reference_loss(model, ids, window, stride, start=()):
    """The loss of each token but the very first, from the earliest window that holds it."""
    losses, body = {}, window - len(start)
    for first in range(0, len(ids), stride):
        seen = [*start, *ids[first : first + body]]
        rows = torch.from_numpy(reference_logits(model, seen)).log_softmax(-1).numpy()
        for place in range(1, len(seen)):
            losses.setdefault(first + place, -float(rows[place - 1, seen[place]]))
    return list(losses.values())


@pytest.mark.parametrize(("length", "window", "stride"), [(10, 16, 8), (16, 16, 8), (17, 16, 15), (50, 16, 3)])
def test_perplexity_matches_transformers(hotshoe, folder, model, byte_tokenizer, length, window, stride):
    text = ("The quick brown fox\njumps over the lazy dog. " * 2)[:length]
    losses = reference_loss(model, byte_tokenizer().encode(text), window, stride)
    command = ["perplexity", folder, "--window", window, "--stride", stride, *EXACT]
    found = json.loads(hotshoe(*command, "--json", stdin=("\ufeff" + text.replace("\n", "\r\n")).encode()))
    assert (found["tokens"], found["perplexity"]) == (length - 1, pytest.approx(math.exp(np.mean(losses)), rel=1e-4))
    assert hotshoe(*command, stdin=text.encode()).startswith(f"perplexity {found['perplexity']:.4f} over")


def test_perplexity_of_a_long_file_with_a_start_token_and_a_leading_space(hotshoe, model, tmp_path):
    """The text is read in blocks, and a tokenizer like Llama 2's puts a space before whatever it is given."""
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdé"), 40)) for _ in range(4)]
    text = "".join(random.choice(words) + random.choice([" ", "\n"]) for _ in range(3000))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.train_from_iterator(
        [*words, *(f"▁{word}" for word in words), "\n"],
        tokenizers.trainers.BpeTrainer(vocab_size=256, special_tokens=["<s>"], show_progress=False),
    )
    normalizers = tokenizers.normalizers
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>")
    fast.save_pretrained(save_folder(model, tmp_path))
    (tmp_path / "text").write_bytes(text.encode())
    assert len(text.encode()) > 2 << 16

    start, *ids = tokenizer.encode(text).ids
    losses = reference_loss(model, ids, 128, 127, [start])
    flags = ["--window", 128, "--stride", 127, "--json", *EXACT]
    found = json.loads(hotshoe("perplexity", tmp_path, tmp_path / "text", *flags))
    assert (found["tokens"], found["nats_per_token"]) == (len(ids), pytest.approx(np.mean(losses), rel=1e-5))


@pytest.mark.parametrize(("words", "wanted"), [("per", ["perplexity"]), ("run m --weights q4", ["q4_k", "q4_0"])])
def test_bash_completes_commands_and_values(hotshoe, words, wanted):
    script = hotshoe("completions", "bash") + f"COMP_WORDS=(hotshoe {words}); COMP_CWORD={len(words.split())}\n"
    script += '_hotshoe hotshoe "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"'
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout.split() == wanted
