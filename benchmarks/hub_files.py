"""Downloads the models that the benchmarks and the tests read."""

from fnmatch import fnmatch
from functools import cache
from pathlib import Path

import huggingface_hub


@cache
def hub_folder(model: str, *patterns: str) -> Path:
    """The folder in the hub's cache that holds the files of `model` which match.

    Each is asked for by its branch. `snapshot_download` asks by commit, and fails on a mirror that lags behind the hub.
    """
    try:
        names = huggingface_hub.list_repo_files(model)
    except huggingface_hub.errors.OfflineModeIsEnabled:
        return Path(huggingface_hub.snapshot_download(model, allow_patterns=[*patterns]))
    wanted = [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]
    paths = [huggingface_hub.hf_hub_download(model, name) for name in wanted]
    return Path(paths[0].removesuffix(wanted[0]))
