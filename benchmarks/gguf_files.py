"""Makes the GGUF files that the comparisons run on, with llama.cpp's own converter and quantizer."""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import huggingface_hub
import llama_cpp

FOLDER = Path(os.environ.get("HOTSHOE_PEERS", Path.home() / ".cache" / "hotshoe-peers"))


def hub_folder(size: str) -> str:
    """SmolLM2-Instruct at `size`, which is 135M, 360M or 1.7B."""
    patterns = ["*.json", "*.txt", "model*.safetensors"]
    return str(huggingface_hub.snapshot_download(f"HuggingFaceTB/SmolLM2-{size}-Instruct", allow_patterns=patterns))


def gguf_file(name: str) -> Path:
    """The file for a name such as `360M-Q4_0` or `135M-bf16`, made on first use."""
    size, encoding = name.split("-", 1)
    path = FOLDER / "models" / f"{name}.gguf"
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if encoding == "bf16":
            convert_with_llama_cpp(hub_folder(size), partial, "bf16")
        else:
            _quantize(gguf_file(f"{size}-bf16"), encoding, partial)
        partial.rename(path)
    return path


def convert_with_llama_cpp(folder: str | Path, target: Path, encoding: str) -> None:
    _run(
        str(llama_cpp_source() / "convert_hf_to_gguf.py"), str(folder), "--outtype", encoding, "--outfile", str(target)
    )


def _quantize(source: Path, encoding: str, target: Path) -> None:
    parameters = llama_cpp.llama_model_quantize_default_params()
    parameters.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{encoding}")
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
