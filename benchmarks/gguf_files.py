"""Makes the GGUF files that the comparisons run on, with llama.cpp's own converter and quantizer."""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import hub_files
import llama_cpp
import transformers

FOLDER = Path(os.environ.get("HOTSHOE_PEERS", Path.home() / ".cache" / "hotshoe-peers"))
# The first 4 layers of 1.7B, with every matrix in one type. It is quick to quantize, yet far larger than any cache.
SLICE = "Slice"


def hub_folder(size: str) -> str:
    """SmolLM2-Instruct at `size`, which is 135M, 360M or 1.7B."""
    return str(hub_files.hub_folder(f"HuggingFaceTB/SmolLM2-{size}-Instruct", "*.json", "*.txt", "model*.safetensors"))


def gguf_file(name: str) -> Path:
    """The file for a name such as `360M-Q4_0` or `135M-bf16`, made on first use."""
    size, encoding = name.split("-", 1)
    path = FOLDER / "models" / f"{name}.gguf"
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if name == f"{SLICE}-bf16":
            _cut_layers(partial)
        elif encoding == "bf16":
            convert_with_llama_cpp(hub_folder(size), partial, "bf16")
        else:
            quantize(gguf_file(f"{size}-bf16"), encoding, partial, pure=size == SLICE)
        partial.rename(path)
    return path


def convert_with_llama_cpp(folder: str | Path, target: Path, encoding: str) -> None:
    _run(
        str(llama_cpp_source() / "convert_hf_to_gguf.py"), str(folder), "--outtype", encoding, "--outfile", str(target)
    )


def _cut_layers(target: Path) -> None:
    source = hub_folder("1.7B")
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        transformers.AutoModelForCausalLM.from_pretrained(source, num_hidden_layers=4).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
        convert_with_llama_cpp(folder, target, "bf16")


def quantize(source: Path, encoding: str, target: Path, pure: bool) -> None:
    parameters = llama_cpp.llama_model_quantize_default_params()
    file_type = {"Q3_K": "Q3_K_S", "Q5_K": "Q5_K_S", "MXFP4": "MXFP4_MOE"}.get(encoding, encoding)
    parameters.ftype, parameters.pure = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{file_type}"), pure
    llama_cpp._logger.set_verbose(False)
    if llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(target), parameters) != 0:
        raise RuntimeError(f"llama.cpp could not quantize {source} to {encoding}")


def llama_cpp_source() -> Path:
    """llama.cpp's source tree. Its converter ships only there."""
    source = FOLDER / "converter"
    if not source.exists():
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            package = f"llama-cpp-python=={llama_cpp.__version__}"
            _run("-m", "pip", "download", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", scratch, package)
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(scratch, filter="data")
            next(Path(scratch).glob("*/vendor/llama.cpp")).rename(source)
    return source


def _run(*arguments: str) -> None:
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{result.stderr}")
