"""Fixtures that every test file can use."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import wave
from pathlib import Path

import pytest

# Last on the path, since some of its modules have namesakes here.
sys.path.append(str(Path(__file__).parent.parent / "benchmarks"))
from hub_files import hub_folder  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def weight_cache(tmp_path_factory):
    """The folder that stands in for the user's weight cache, in the tests and in the processes that they start."""
    folder = tmp_path_factory.mktemp("weight_cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTSHOE_CACHE", str(folder))
        # Without it, Mesa's Vulkan drivers complain on stderr as they are listed.
        patch.setenv("XDG_RUNTIME_DIR", os.environ.get("XDG_RUNTIME_DIR", str(folder)))
        patch.delenv("HOTSHOE_CACHE_LIMIT", raising=False)
        yield folder


@pytest.fixture(scope="module", autouse=True)
def emptied_weight_cache(weight_cache):
    yield
    shutil.rmtree(weight_cache, ignore_errors=True)


@pytest.fixture(scope="session")
def smollm2():
    """The folder of HuggingFaceTB/SmolLM2-135M-Instruct, downloaded once into the hub's cache."""
    files = ["config.json", "generation_config.json", "model.safetensors", "special_tokens_map.json", "tokenizer*.json"]
    return hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct", *files)


def download(model):
    """The folder of a model, with its configs, its tokenizer and its safetensors weights."""
    return hub_folder(model, "*.json", "model.safetensors", "vocab.txt", "merges.txt", "spiece.model")


@pytest.fixture(scope="session")
def minilm():
    return download("sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture(scope="session")
def reranker():
    return download("cross-encoder/ms-marco-MiniLM-L6-v2")


@pytest.fixture(scope="session")
def flan_t5():
    return download("google/flan-t5-small")


@pytest.fixture(scope="session")
def whisper():
    return download("openai/whisper-tiny")


@pytest.fixture(scope="session")
def speak(require_program, tmp_path_factory):
    """`speak(text, voice="en-us")` gives the path of a WAV file, 16-bit mono at 22,050 Hz."""
    program = require_program("espeak-ng", "espeak-ng")

    def make(text, voice="en-us"):
        path = tmp_path_factory.mktemp("speech") / "spoken.wav"
        subprocess.run([program, "-v", voice, "-s", "140", "-w", path, text], check=True)
        return path

    return make


@pytest.fixture(scope="session")
def speech(speak):
    """One short sentence."""
    return speak("Hello, how are you today?")


@pytest.fixture(scope="session")
def hotshoe_command():
    """The path of the `hotshoe` command that the package installs."""
    return shutil.which("hotshoe", path=sysconfig.get_path("scripts"))


@pytest.fixture(scope="session")
def require_program():
    """`require_program(name, package)` gives a program's path. Without one the test skips, or fails if CI=true."""

    def require(name, package):
        if path := shutil.which(name):
            return path
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"needs {name} (apt-get install {package})")

    return require


@pytest.fixture(scope="session")
def gpu():
    """The fastest adapter, as `hs.devices` lists it. Without one the test skips, or fails if CI=true."""
    import hotshoe as hs

    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    found = [device for device in hs.devices() if device.device == "gpu"]
    return found[0] if found else give_up("needs a GPU or lavapipe (apt-get install mesa-vulkan-drivers)")


@pytest.fixture(scope="session")
def byte_tokenizer():
    """Makes a `transformers` tokenizer with a token for each byte and a plain chat template, for a tiny model."""
    import tokenizers
    import transformers

    def make():
        alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: id for id, byte in enumerate(alphabet)}, []))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = tokenizers.decoders.ByteLevel()
        template = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
        template += "{% if add_generation_prompt %}<assistant>{% endif %}"
        return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template)

    return make


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_is_heard():
    """A shell starts its background jobs with SIGINT ignored, and the commands under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def random_whisper(tmp_path_factory):
    """The folder of a tiny model that finds gibberish in `tones`, for tests that need no sense."""
    from speech_models import tiny_whisper

    tiny_whisper(folder := tmp_path_factory.mktemp("whisper"))
    return folder


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    """The path of a WAV file that is two and a half of that model's windows long."""
    from speech_models import warble

    with wave.open(str(path := tmp_path_factory.mktemp("tones") / "tones.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((warble(5) * 32767).astype("<i2").tobytes())
    return path
