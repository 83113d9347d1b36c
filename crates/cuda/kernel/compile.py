# /// script
# dependencies = ["nvidia-cuda-nvrtc-cu12==12.0.140"]
# ///
"""Compiles cast.cu to cast.ptx. It needs Linux, but no GPU and no toolkit.

    .venv/bin/uv run --script crates/cuda/kernel/compile.py

A driver takes PTX from its own version of CUDA or an older one, so the compiler is the oldest that Hotshoe supports.
"""

import ctypes
import hashlib
import importlib.metadata
import sys
from pathlib import Path

SOURCE = Path(__file__).with_name("cast.cu")
OPTIONS = [b"--gpu-architecture=compute_50", b"--ftz=false", b"--fmad=false"]


def compile_to_ptx(source):
    folder = importlib.metadata.distribution("nvidia-cuda-nvrtc-cu12").locate_file("nvidia/cuda_nvrtc/lib")
    # The compiler opens this one by name, which succeeds once it is loaded.
    ctypes.CDLL(f"{folder}/libnvrtc-builtins.so.12.0")
    nvrtc = ctypes.CDLL(f"{folder}/libnvrtc.so.12")
    program = ctypes.c_void_p()

    def fetch(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, SOURCE.name.encode(), 0, None, None)
    failed = nvrtc.nvrtcCompileProgram(program, len(OPTIONS), (ctypes.c_char_p * len(OPTIONS))(*OPTIONS))
    if (log := fetch("ProgramLog")) or failed:
        sys.exit(log or f"NVRTC failed with status {failed}")
    return fetch("PTX")


if __name__ == "__main__":
    source = SOURCE.read_bytes()
    lines = [f"// Made by compile.py from the {SOURCE.name} with SHA-256 {hashlib.sha256(source).hexdigest()}"]
    # The compiler also emits a constant for each architecture that it knows, and nothing uses them.
    lines += [
        line.rstrip() for line in compile_to_ptx(source).splitlines() if line.strip() and "2nv6target" not in line
    ]
    SOURCE.with_suffix(".ptx").write_text("\n".join(lines) + "\n")
