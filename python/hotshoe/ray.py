"""Batch inference on Ray. It needs the `ray` extra: `pip install "hotshoe[ray]"`."""

import dataclasses
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from . import Completion, Generator, InvalidArgumentError, Settings

try:
    import filelock
    import pyarrow as pa
    import ray.data
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError(f'{_error}; hotshoe.ray needs `pip install "hotshoe[ray]"`', name=_error.name) from None

if TYPE_CHECKING:
    from ._hotshoe import _Options

__all__ = ["generate", "load"]

_CALL = pa.struct({"id": pa.string(), "name": pa.string(), "arguments": pa.string()})
# Stated, so that a batch in which a column is all null or empty has the same types as any other.
_COLUMNS = pa.schema(
    {
        "text": pa.large_string(),
        "reasoning": pa.large_string(),
        "tool_calls": pa.list_(_CALL),
        "token_ids": pa.list_(pa.int32()),
        "logprobs": pa.list_(pa.float32()),
        "finish_reason": pa.string(),
        "prompt_tokens": pa.int32(),
    }
)


def load(model: str | os.PathLike[str], *, revision: str | None = None, settings: Settings | None = None) -> Generator:
    """A `Generator` for a Ray worker. By default it has a thread for each CPU that Ray gave the worker.

    The workers of a node load in turn. So the first downloads and packs the model, and all map that one copy.
    """
    context, settings = ray.get_runtime_context(), settings or Settings()
    if settings.threads is None and context.get_task_id() is not None:
        cpus = context.get_assigned_resources().get("CPU", 1)  # type: ignore[no-untyped-call]
        settings = dataclasses.replace(settings, threads=max(1, int(cpus)))
    with filelock.FileLock(Path(tempfile.gettempdir()) / f"hotshoe-{context.get_node_id()}.lock"):
        return Generator(model, revision=revision, settings=settings)


def generate(
    dataset: ray.data.Dataset,
    model: str | os.PathLike[str],
    *,
    workers: int = 1,
    column: str = "prompt",
    prefix: str = "",
    batch_size: int = 256,
    revision: str | None = None,
    settings: Settings | None = None,
    remote_args: Mapping[str, Any] | None = None,
    **options: Unpack["_Options"],
) -> ray.data.Dataset:
    """`dataset` with a reply to each row's `column`, which holds text, token ids or messages. It runs when it is read.

    The names of the new columns start with `prefix`. Each of the `workers` loads the model once and reserves
    `settings.threads` CPUs, or else 1; `remote_args` are more of Ray's options for them. `adapter` is the folder or
    hub id of a LoRA adapter, and the other `options` are those of `Generator.generate`.
    """
    if options.get("n") not in (None, 1):
        raise InvalidArgumentError(f"n is {options['n']}, but a row gets one reply; repeat the row instead")
    if adapter := options.get("adapter"):
        options["adapter"] = _locate(adapter)
    settings = settings or Settings()
    resources = {"num_cpus": settings.threads or 1, "num_gpus": int(settings.backend == "gpu")}
    return dataset.map_batches(
        _Worker,
        fn_constructor_args=(_locate(model), revision, settings, column, prefix, options),
        compute=ray.data.ActorPoolStrategy(size=workers),
        batch_size=batch_size,
        batch_format="pyarrow",
        udf_modifying_row_count=False,
        **{**resources, **(remote_args or {})},
    )


def _locate(model: str | os.PathLike[str]) -> str:
    """A worker has a working directory of its own."""
    return os.path.abspath(model) if os.path.exists(model) else os.fspath(model)


class _Worker:
    """Ray starts another in place of one that dies, and gives it the batches that were lost."""

    def __init__(
        self, model: str, revision: str | None, settings: Settings, column: str, prefix: str, options: "_Options"
    ) -> None:
        self.generator = load(model, revision=revision, settings=settings)
        self.column, self.prefix, self.options = column, prefix, options
        if adapter := options.get("adapter"):
            self.generator.load_adapter(adapter, adapter)

    def __call__(self, batch: pa.Table) -> pa.Table:
        names = [self.prefix + name for name in _COLUMNS.names]
        if self.column not in batch.column_names:
            raise InvalidArgumentError(f"column is {self.column!r}, but the dataset has {batch.column_names}")
        if taken := sorted(set(names) & set(batch.column_names)):
            raise InvalidArgumentError(f"the dataset has the columns {taken} already; give the replies' a prefix")
        completions = self.generator.generate_batch(batch[self.column].to_pylist(), **self.options)
        replies = pa.Table.from_pylist([_row(completion) for completion in completions], _COLUMNS)
        return pa.table([*batch.columns, *replies.columns], names=[*batch.column_names, *names])


def _row(completion: Completion) -> dict[str, Any]:
    return vars(completion) | {
        "tool_calls": [vars(call) for call in completion.tool_calls],
        "logprobs": None if completion.logprobs is None else [entry.logprob for entry in completion.logprobs],
        "prompt_tokens": completion.usage.prompt_tokens,
    }
