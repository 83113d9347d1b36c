"""Input far past a limit is refused by a process that has little memory and little processor time to spend on it."""

import json
import shutil
import struct
import subprocess
import sys

import pytest
from reply_models import save_babbler
from tiny_encoders import make, word_tokenizer
from tiny_models import edit_json, save_folder
from transformers import AutoModel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on data")

CHILD = """
import hotshoe as hs, json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (600 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (10,) * 2)
index = lambda path: hs.ParameterIndex().load(path)
chat = lambda: hs.Generator("chat", threads=1)
user = lambda text: [{"role": "user", "content": text}]
try:
    eval(sys.argv[1])
except hs.Error as error:
    print(json.dumps([type(error).__name__, str(error)]))
"""

GGUF = b"GGUF" + struct.pack("<I", 3)
# Each is followed by 8 GiB that take no room on disk, so that what its header claims could be true.
HEADERS = {
    "tensors.gguf": GGUF + struct.pack("<QQ", 2**27, 0),
    "name.gguf": GGUF + struct.pack("<QQQ", 0, 1, 2**32),
    "array.gguf": GGUF + struct.pack("<QQQcIIQ", 0, 1, 1, b"a", 9, 8, 2**29),
    "header.safetensors": struct.pack("<Q", 2**32) + b"{",
    "header.npy": b"\x93NUMPY\2\0" + struct.pack("<I", 2**32 - 1),
    "text/config.json": b"{",
}
# The call, and a part of its error's message.
CALLS = {
    "index('tensors.gguf')": "1048576",
    "index('name.gguf')": "65535",
    "index('array.gguf')": "16777216",
    "index('header.safetensors')": "100000000",
    "index('header.npy')": "1048576",
    "hs.Generator('text')": "268435456",
    "hs.Generator('layers')": "4096",
    "chat().generate('a word ' * 10**7)": "context",
    "chat().generate('a' * 10**8)": "context",
    "chat().generate([5] * 10**7)": "context",
    "chat().chat(user('a word ' * 10**6))": "context",
    "chat().score('a', ['a word ' * 10**7])": "context",
    "chat().session().prefill('a word ' * 10**7)": "context",
    "chat().generate('a', n=10**9)": "1000000000",
    "chat().generate('a', beam_size=10**9)": "1000000000",
    "chat().tokenizer.render_chat(user('a'), chat_template='{{ \"a\" * 10**10 }}')": "template",
    "hs.Encoder('bert', threads=1).embed(['w5 ' * 10**7])": "context",
    "hs.Encoder('bert', threads=1).rerank('w5', ['w5 ' * 10**7])": "context",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    save_babbler(folder / "chat")
    word_tokenizer().save_pretrained(save_folder(make("bert", AutoModel), folder / "bert"))
    for name in ["text", "layers"]:
        shutil.copytree(folder / "chat", folder / name)
    edit_json(folder / "layers/config.json", num_hidden_layers=10**9)
    for name, header in HEADERS.items():
        with open(folder / name, "wb") as file:
            file.write(header)
            file.truncate(8 << 30)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("call", CALLS)
def test_it_is_refused(call, folder):
    done = subprocess.run([sys.executable, "-c", CHILD, call], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    kind, message = json.loads(done.stdout)
    assert kind not in ["InternalError", "OutOfMemoryError"]
    assert CALLS[call] in message


@pytest.mark.parametrize(
    "truncating",
    [
        "hs.Encoder('bert', threads=1).embed(['w5 w6 w7 ' * {}], truncate=True).tolist()",
        "chat().generate('a word ' * {}, truncate=True, max_tokens=4, logprobs=0).logprobs",
    ],
)
def test_a_long_text_is_truncated_without_being_read(truncating, folder):
    call = f"print({truncating.format(10**7)} == {truncating.format(10**4)})"
    done = subprocess.run([sys.executable, "-c", CHILD, call], cwd=folder, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("True\n", "")
