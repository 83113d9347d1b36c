"""Batch inference on Ray. It needs the `ray` extra: `pip install "hotshoe[ray]"`."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from . import Completion, Encoder, Generator, InvalidArgumentError, Settings, Transcriber

try:
    import filelock
    import numpy as np
    import pyarrow as pa
    import ray.data
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError(f'{_error}; hotshoe.ray needs `pip install "hotshoe[ray]"`', name=_error.name) from None

if TYPE_CHECKING:
    from ._hotshoe import _Options, _SpeechOptions

__all__ = ["embed", "generate", "load", "transcribe"]

_Path = str | os.PathLike[str]
_Model = TypeVar("_Model", Generator, Encoder, Transcriber)
# Gives the new columns for the values of a batch.
_Step = Callable[[list[Any]], pa.Table]

_CALL = pa.struct({"id": pa.string(), "name": pa.string(), "arguments": pa.string()})
# Stated, so that a batch in which a column is all null or empty has the same types as any other.
_REPLY = pa.schema(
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
_TIMED = {"start": pa.float64(), "end": pa.float64(), "text": pa.string()}
_WORD = pa.struct(_TIMED | {"probability": pa.float32()})
_TRANSCRIPT = pa.schema(
    {
        "text": pa.large_string(),
        "language": pa.string(),
        "duration": pa.float64(),
        "segments": pa.list_(pa.struct(_TIMED | {"words": pa.list_(_WORD)})),
    }
)


@overload
def load(model: _Path, *, revision: str | None = None, settings: Settings | None = None) -> Generator: ...
@overload
def load(
    model: _Path, kind: type[_Model], *, revision: str | None = None, settings: Settings | None = None
) -> _Model: ...
def load(model: _Path, kind: Any = Generator, *, revision: str | None = None, settings: Settings | None = None) -> Any:
    """Opens a model with the class `kind` in a Ray worker. By default it has a thread for each CPU of the worker.

    The workers of a node load in turn. So the first downloads and packs the model, and all map that one copy.
    """
    context, settings = ray.get_runtime_context(), settings or Settings()
    if settings.threads is None and context.get_task_id() is not None:
        cpus = context.get_assigned_resources().get("CPU", 1)  # type: ignore[no-untyped-call]
        settings = dataclasses.replace(settings, threads=max(1, int(cpus)))
    with filelock.FileLock(Path(tempfile.gettempdir()) / f"hotshoe-{context.get_node_id()}.lock"):
        return kind(model, revision=revision, settings=settings)


def generate(
    dataset: ray.data.Dataset,
    model: _Path,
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
    located = _locate(model)

    def start() -> _Step:
        generator = load(located, revision=revision, settings=settings)
        if adapter := options.get("adapter"):
            generator.load_adapter(adapter, adapter)
        return lambda prompts: pa.Table.from_pylist([*map(_row, generator.generate_batch(prompts, **options))], _REPLY)

    return _extend(dataset, _Job(start, column, prefix), workers, batch_size, settings, remote_args)


def embed(
    dataset: ray.data.Dataset,
    model: _Path,
    *,
    workers: int = 1,
    column: str = "text",
    prefix: str = "",
    batch_size: int = 1024,
    revision: str | None = None,
    settings: Settings | None = None,
    remote_args: Mapping[str, Any] | None = None,
    prompt_name: str | None = None,
    prompt: str | None = None,
    truncate: bool = False,
    dimensions: int | None = None,
) -> ray.data.Dataset:
    """`dataset` with the `embedding` of each row's `column`, as a list of float32.

    The last four arguments are those of `Encoder.embed`, and the others those of `generate`.
    """
    located = _locate(model)

    def start() -> _Step:
        encoder = load(located, Encoder, revision=revision, settings=settings)

        def step(texts: list[Any]) -> pa.Table:
            vectors = encoder.embed(texts, prompt_name, truncate, prompt=prompt, dimensions=dimensions)
            numbers = pa.array(np.asarray(vectors).ravel())
            return pa.table({"embedding": pa.FixedSizeListArray.from_arrays(numbers, vectors.shape[1])})

        return step

    return _extend(dataset, _Job(start, column, prefix), workers, batch_size, settings, remote_args)


def transcribe(
    dataset: ray.data.Dataset,
    model: _Path,
    *,
    workers: int = 1,
    column: str = "audio",
    prefix: str = "",
    batch_size: int = 16,
    revision: str | None = None,
    settings: Settings | None = None,
    remote_args: Mapping[str, Any] | None = None,
    **options: Unpack["_SpeechOptions"],
) -> ray.data.Dataset:
    """`dataset` with a transcript of each row's `column`, which holds an absolute path, a file's bytes or samples.

    The `options` are those of `Transcriber.transcribe`, and the other arguments those of `generate`.
    """
    located = _locate(model)

    def start() -> _Step:
        transcriber = load(located, Transcriber, revision=revision, settings=settings)

        def step(audios: list[Any]) -> pa.Table:
            transcripts = transcriber.transcribe_batch(audios, **options)
            return pa.Table.from_pylist([*map(dataclasses.asdict, transcripts)], _TRANSCRIPT)

        return step

    return _extend(dataset, _Job(start, column, prefix), workers, batch_size, settings, remote_args)


@dataclasses.dataclass(frozen=True)
class _Job:
    """What each worker is sent."""

    start: Callable[[], _Step]
    """Loads the model."""
    column: str
    prefix: str


def _extend(
    dataset: ray.data.Dataset,
    job: _Job,
    workers: int,
    batch_size: int,
    settings: Settings | None,
    remote_args: Mapping[str, Any] | None,
) -> ray.data.Dataset:
    settings = settings or Settings()
    resources = {"num_cpus": settings.threads or 1, "num_gpus": int(settings.backend == "gpu")}
    return dataset.map_batches(
        _Worker,
        fn_constructor_args=(job,),
        compute=ray.data.ActorPoolStrategy(size=workers),
        batch_size=batch_size,
        batch_format="pyarrow",
        udf_modifying_row_count=False,
        **{**resources, **(remote_args or {})},
    )


class _Worker:
    """Ray starts another in place of one that dies, and gives it the batches that were lost."""

    def __init__(self, job: _Job) -> None:
        self.step, self.column, self.prefix = job.start(), job.column, job.prefix

    def __call__(self, batch: pa.Table) -> pa.Table:
        if self.column not in batch.column_names:
            raise InvalidArgumentError(f"column is {self.column!r}, but the dataset has {batch.column_names}")
        results = self.step(batch[self.column].to_pylist())
        names = [self.prefix + name for name in results.column_names]
        if taken := sorted(set(names) & set(batch.column_names)):
            raise InvalidArgumentError(f"the dataset has the columns {taken} already; give the new ones a prefix")
        return pa.table([*batch.columns, *results.columns], names=[*batch.column_names, *names])


def _locate(model: _Path) -> str:
    """A worker has a working directory of its own."""
    return os.path.abspath(model) if os.path.exists(model) else os.fspath(model)


def _row(completion: Completion) -> dict[str, Any]:
    return vars(completion) | {
        "tool_calls": [vars(call) for call in completion.tool_calls],
        "logprobs": None if completion.logprobs is None else [entry.logprob for entry in completion.logprobs],
        "prompt_tokens": completion.usage.prompt_tokens,
    }
