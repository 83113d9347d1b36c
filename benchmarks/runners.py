"""Hotshoe and its peers, each behind its public calls. They run tokens after a `history` that is already cached."""

from pathlib import Path
from typing import Any, Protocol

import ctranslate2
import hotshoe as hs
import llama_cpp
import transformers
from gguf_files import FOLDER, hub_folder


class Runner(Protocol):
    def prefill(self, tokens: list[int]) -> None: ...

    def decode(self, tokens: list[int]) -> None:
        """As many steps as there are tokens."""


class Hotshoe:
    def __init__(self, path: Path, history: list[int], **settings: Any) -> None:
        self.generator = hs.Generator(path, **settings)
        self.history = history

    def prefill(self, tokens: list[int]) -> None:
        self.generator.generate(self.history + tokens, max_tokens=1, temperature=0)

    def decode(self, tokens: list[int]) -> None:
        self.generator.generate(self.history + tokens[:1], max_tokens=len(tokens), temperature=0, ignore_eos=True)


class LlamaCpp:
    def __init__(self, path: Path, history: list[int], threads: int, context: int) -> None:
        self.model = llama_cpp.Llama(
            str(path), n_ctx=context, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False
        )
        self.model.eval(history)
        self.depth = len(history)

    def prefill(self, tokens: list[int]) -> None:
        self._rewind()
        self.model.eval(tokens)

    def decode(self, tokens: list[int]) -> None:
        self._rewind()
        for token in tokens:
            self.model.eval([token])

    def _rewind(self) -> None:
        """A recurrent state cannot go back, and can only be cleared."""
        if self.depth == 0:
            self.model.reset()
        self.model.n_tokens = self.depth


class CTranslate2:
    """In int8, with no history."""

    def __init__(self, size: str, threads: int) -> None:
        folder = FOLDER / "models" / f"{size}-ctranslate2"
        if not folder.exists():
            partial = folder.with_name("partial-ctranslate2")
            converter = ctranslate2.converters.TransformersConverter(hub_folder(size), low_cpu_mem_usage=True)
            converter.convert(str(partial), quantization="int8", force=True)
            partial.rename(folder)
        self.model = ctranslate2.Generator(str(folder), compute_type="int8", intra_threads=threads)
        self.spell = transformers.AutoTokenizer.from_pretrained(hub_folder(size)).convert_ids_to_tokens

    def prefill(self, tokens: list[int]) -> None:
        self._generate(tokens, 1)

    def decode(self, tokens: list[int]) -> None:
        self._generate(tokens[:1], len(tokens))

    def _generate(self, prompt: list[int], count: int) -> None:
        spelt = [self.spell(prompt)]
        self.model.generate_batch(spelt, min_length=count, max_length=count, include_prompt_in_result=False)
