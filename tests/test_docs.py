"""Every example in README.md and docs/*.md runs, and every link there leads somewhere.

A page's blocks run in order, in a folder with the files and models that `files` and `folder` provide.

| Block | Is |
|---|---|
| `python` | Run in the page's namespace, and held to the results that its comments state |
| `sh` | Run a line at a time. A server stays up for the rest of the page |
| `rust`, `rust,no_run` | A whole program, which is linked with the library that `scripts/develop` built, and run |
| One that starts with a path in a comment | An excerpt, which that file must hold |
| `text` | A diagram |
"""

import contextlib
import dataclasses
import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import cuda_double
import hotshoe as hs
import manual
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import test_ray
import torch
from gguf import GGMLQuantizationType as Type
from manual import PAGES, ROOT, Block, anchors_of, blocks_of, inside, prose_of, run_python
from module_models import save, tensor
from onnx import helper
from reply_models import save_reciter
from serving import serving
from test_models_transcoded import random_blocks
from test_onnx_models import downloaded
from test_server import HERMES
from test_speech_formats import decode, encode
from tiny_models import make_model, save_folder, save_gguf

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:ray.*")

BLOCKS = [block for page in PAGES for block in blocks_of(page)]
RUST = [block for block in BLOCKS if block.kind == "rust"]
ADDRESS = "127.0.0.1:8000"


def scripts_of(page):
    return [block for block in BLOCKS if block.page == page and block.kind in ("python", "sh")]


def mentions(page, text):
    return any(text in block.code for block in scripts_of(page))


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


CUDA_PAGES = [page for page in PAGES if mentions(page, '"cuda')]


def blocks_for_a_reader(page):
    """Python that uses CUDA needs another process, which has the driver's double."""
    return [block for block in scripts_of(page) if block.kind == "sh" or page not in CUDA_PAGES]


def save_language_models(folder, tokenizer, command):
    """A plain one in three forms, one in types that no kernel reads, and one that calls a tool."""
    plain = save_folder(make_model(max_position_embeddings=5120), folder / "HuggingFaceTB/SmolLM2-135M")
    tokenizer.save_pretrained(plain)
    shutil.copy(plain / "model.safetensors", folder)
    subprocess.run([command, "convert", plain, folder / "model.gguf"], check=True)
    safetensors.numpy.save_file({"output_norm.weight": np.ones(64, "f4")}, folder / "patch.safetensors")

    model, blocks = make_model(hidden_size=256, intermediate_size=256, num_hidden_layers=1), {}
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            block_type = Type.IQ3_S if "v_proj" in name else Type.IQ2_XS
            blocks[name] = random_blocks(block_type, weight.shape, np.random.default_rng(0)), block_type
    save_gguf(model, folder / "model-IQ2_XS.gguf", blocks)

    call = ["<tool_call>", '\n{"name": "weather", "arguments": {"city": "Oslo"}}\n', "</tool_call>"]
    save_reciter(folder / "Qwen/Qwen3-0.6B", HERMES.replace("</think>", ""), call, added=call[::2])


def save_adapter(folder):
    """One for SmolLM2-135M."""
    folder.mkdir(parents=True)
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["q_proj"], "layers_to_transform": [0]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    factor, query = np.full((2, 576), 0.01, "f4"), "base_model.model.model.layers.0.self_attn.q_proj"
    factors = {f"{query}.lora_A.weight": factor, f"{query}.lora_B.weight": factor.T.copy()}
    safetensors.numpy.save_file(factors, folder / "adapter_model.safetensors")


@pytest.fixture(scope="module")
def files(tmp_path_factory, byte_tokenizer, hotshoe_command, speech):
    """What the examples name, apart from the real models. A folder wins over the hub id that it is named after."""
    folder = tmp_path_factory.mktemp("files")
    save_language_models(folder, byte_tokenizer(), hotshoe_command)
    save_adapter(folder / "adapters/sql")

    weights = {"classifier.weight": np.ones((16, 16), "f4")}
    product = helper.make_node("MatMul", ["x", *weights], ["y"])
    save(folder / "model.onnx", [product], [tensor("x", ["batch", 16])], [tensor("y", ["batch", 16])], **weights)
    safetensors.numpy.save_file(weights, folder / "tuned.safetensors")
    np.save(folder / "x.npy", np.ones((1, 16), "f4"))
    np.save(folder / "opaque.npy", np.ones(4, ml_dtypes.bfloat16))

    samples, rate = decode(speech.read_bytes())
    samples = np.interp(np.arange(0, len(samples), rate / 16000), np.arange(len(samples)), samples).astype("f4")
    sound, text = encode("mp3", "libmp3lame", 16000, "mono", samples), b"A cat sleeps.\nIt is raining.\n"
    contents = {"talk.mp3": sound, "calls/1.mp3": sound, "lines.txt": text, "book.txt": text, "articles/1.txt": text}
    # With this, an error from the server is an error of curl's.
    contents |= {".curlrc": b"fail-with-body\n", ".config/fish/completions/hotshoe.fish": b""}
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def real_models(smollm2, minilm, reranker, flan_t5, whisper):
    return {
        "HuggingFaceTB/SmolLM2-135M-Instruct": smollm2,
        "sentence-transformers/all-MiniLM-L6-v2": minilm,
        "cross-encoder/ms-marco-MiniLM-L6-v2": reranker,
        "google/flan-t5-small": flan_t5,
        "openai/whisper-tiny": whisper,
        "Xenova/all-MiniLM-L6-v2:onnx/model.onnx": downloaded("minilm"),
    }


@pytest.fixture
def folder(files, real_models, tmp_path):
    """A fresh copy, since examples write."""
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    for name, path in real_models.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(path)
    yield tmp_path
    shutil.rmtree(tmp_path)


class Reader:
    """Follows a page: pastes its Python into one interpreter, and its commands into a shell."""

    def __init__(self, command, servers):
        self.command, self.servers = command, servers
        self.namespace, self.address = {"__name__": "__main__"}, None

    def follow(self, block):
        if block.kind == "python":
            run_python(dataclasses.replace(block, code=self.redirect(block.code)), self.namespace)
        else:
            for line in block.code.replace("\\\n", "").splitlines():
                self.enter(line)

    def redirect(self, code):
        """Nothing is sent anywhere but to the server that the page has started."""
        for address in re.findall(r"https?://([^/\s\"']+)", code):
            assert address == ADDRESS and self.address, f"no example before has started a server at {address}"
        return code.replace(ADDRESS, self.address or ADDRESS)

    def enter(self, line):
        match shlex.split(line, comments=True):
            case []:
                pass
            case ["hotshoe", "serve", *arguments]:
                arguments = shlex.split(shlex.join(arguments).replace("--port 8000", ""))
                self.address = f"127.0.0.1:{self.servers.enter_context(serving(self.command, *arguments)).port}"
            case ["hotshoe", *_] | ["source", "<(hotshoe", *_]:
                self.run(line)
            case ["curl", url, *_] if url.startswith("http://"):
                self.run(self.redirect(line))
            case ["cargo", "run", "--release", "--", *arguments]:
                workspace = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]
                assert workspace["default-members"] == ["crates/cli"]
                self.enter(shlex.join(["hotshoe", *arguments]))
            # These build the project or run these very tests.
            case [script, *_] if script.startswith("scripts/"):
                assert os.access(ROOT / script, os.X_OK), line
            case [".venv/bin/uv", "run", "--script", script]:
                assert (ROOT / script).read_text().startswith("# /// script"), line
            case _:
                pytest.fail(f"nothing runs this line: {line}")

    def run(self, line):
        path = os.pathsep.join([os.path.dirname(self.command), os.environ["PATH"]])
        # `wait` gives the status of a command in `<(...)`, and the input is for `hotshoe chat`.
        command = ["bash", "-e", "-o", "pipefail", "-c", f"{line}\nwait $!"]
        environment = os.environ | {"PATH": path, "HOME": os.getcwd()}
        ended = subprocess.run(command, input=b"Hi\n", env=environment, capture_output=True)
        assert ended.returncode == 0, (line, ended.stdout, ended.stderr)
        print("$", line, ended.stdout[:1000].decode(errors="replace"), sep="\n")


@pytest.fixture
def reader(folder, hotshoe_command):
    with inside(folder), contextlib.ExitStack() as servers:
        yield Reader(hotshoe_command, servers)


# The same cluster, but for one test: its workers start in the reader's folder.
ray = pytest.fixture(test_ray.ray.__wrapped__)


@each_page([page for page in PAGES if blocks_for_a_reader(page)])
def test_the_examples_run(page, reader, require_program, request):
    if mentions(page, '"gpu"') or mentions(page, "--backend gpu"):
        request.getfixturevalue("gpu")
    if mentions(page, "import ray"):
        request.getfixturevalue("ray")
    if mentions(page, "curl "):
        require_program("curl", "curl")
    for block in blocks_for_a_reader(page):
        reader.follow(block)


@cuda_double.needs_linux
@each_page(CUDA_PAGES)
def test_the_cuda_examples_run_on_the_double(page, folder):
    """PyTorch needs the real driver, so its blocks are left to the next test."""
    blocks = [block for block in scripts_of(page) if block.kind == "python" and "torch" not in block.code]
    status, output = cuda_double.run(manual.run_all, blocks=blocks, folder=folder)
    assert status == 0, output


@each_page([page for page in CUDA_PAGES if mentions(page, "torch")])
def test_the_cuda_examples_run_with_pytorch(page, folder):
    if not torch.cuda.is_available():
        give_up = pytest.fail if os.environ.get("HOTSHOE_EXPECT_CUDA") else pytest.skip
        give_up("needs an NVIDIA GPU, and PyTorch built for CUDA")
    manual.run_all([block for block in scripts_of(page) if block.kind == "python"], folder)


@pytest.fixture(scope="module")
def rust_examples(tmp_path_factory):
    """One program, since linking is what takes time. Its argument names the example to run.

    Cargo would wait for the lock that the Rust tests hold meanwhile, so this calls the compiler itself.
    """
    checkout = Path(hs.__file__).parents[2]
    built = checkout / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/deps"
    # A library that is newer than the extension module is the Rust tests', and may be unfinished.
    linked = os.path.getmtime(hs._hotshoe.__file__)
    libraries = [path for path in built.glob("libhotshoe-*.rlib") if path.stat().st_mtime <= linked]
    libraries.sort(key=os.path.getmtime)
    assert libraries, f"{built} has no library; run scripts/develop"

    folder, modules, arms = tmp_path_factory.mktemp("rust"), "", ""
    for number, block in enumerate(RUST):
        # With the page's name and line numbers, for the compiler's messages and a panic's.
        (folder / f"{number}-{block.page.name}").write_text("\n" * block.line + block.code, encoding="utf-8")
        modules += f'mod m{number} {{ include!("{number}-{block.page.name}"); pub fn run() {{ main().unwrap() }} }}\n'
        arms += f'"{block}" => m{number}::run(),\n'
    main = f"fn main() {{ match &*std::env::args().nth(1).unwrap() {{ {arms} _ => unreachable!() }} }}"
    (folder / "examples.rs").write_text(modules + main)
    flags = ["--edition=2024", "-Dwarnings", "-Cstrip=debuginfo", f"-Ldependency={built}", "--out-dir", folder]
    subprocess.run(["rustc", *flags, f"--extern=hotshoe={libraries[-1]}", folder / "examples.rs"], check=True)
    yield folder / "examples"
    shutil.rmtree(folder)


@pytest.mark.parametrize("block", RUST, ids=str)
def test_a_rust_example_runs(block, rust_examples, folder):
    with inside(folder):
        subprocess.run([rust_examples, str(block)], check=True)


def test_the_rust_examples_are_doctests_too():
    included = re.findall(r'include_str!\("../../../(.*)"\)', (ROOT / "crates/hotshoe/src/manual.rs").read_text())
    assert {ROOT / name for name in included} == {block.page for block in RUST}


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.kind == "excerpt"], ids=str)
def test_an_excerpt_is_in_its_file(block):
    excerpt = block.code.split("\n", 1)[1]
    assert " ".join(excerpt.split()) in " ".join(block.source.read_text(encoding="utf-8").split())


@each_page(PAGES)
def test_every_block_is_of_a_kind_that_is_checked(page):
    kinds = ["python", "sh", "rust", "excerpt", "text"]
    assert not [str(block) for block in blocks_of(page) if block.kind not in kinds]
    assert not re.findall(r"(?m)^[ >]*(?:```|~~~).*|(?<=\n\n) {4,}\S.*", prose_of(page)), "a block without its fences"


@each_page(PAGES)
def test_links_and_paths_lead_somewhere(page):
    prose, broken = prose_of(page), []
    for link in re.findall(r"\]\((?!https://)([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    paths = re.findall(r"[` ]((?:benchmarks|crates|examples|scripts|tests)/[\w./*-]*[\w*])(?=[^`\n]*`)", prose)
    assert not broken + [path for path in paths if not any(ROOT.glob(path))]


def test_the_readme_lists_every_page():
    table = prose_of(ROOT / "README.md").split("\n## Docs\n")[1].split("\n## ")[0]
    assert sorted(ROOT / name for name in re.findall(r"\]\((.*?)\)", table)) == PAGES[1:]


@pytest.mark.parametrize("code", ['"é" * 2  # "é": once', "1, 2  # (1, 3)", "print(1)\n# 2"])
def test_a_comment_with_the_wrong_result_is_noticed(code):
    with pytest.raises(AssertionError, match="page.md:[0-9] states"):
        run_python(Block(Path("page.md"), 1, "python", code), {})
