"""What the tests of the weight cache share. Each answer is compared, bit for bit, with that of an uncached load."""

import os
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import hotshoe as hs
import numpy as np
import pytest

IDS = [5, 1, 200, 17, 3, 99]
PATIENCE = 120
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")


def logits(generator):
    return np.asarray(generator.logits(IDS)).tobytes()


def uncached(model, **settings):
    with hs.Generator(model, **settings | {"cache_dir": ":nocache", "weight_cache_file": None}) as generator:
        return logits(generator)


def load(model, outcome, warning=None, **settings):
    """Loads, checks the outcome, the warning or its absence, and the answer, and gives the open generator."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        generator = hs.Generator(model, **settings)
    assert [each.category for each in caught] == [hs.CacheWarning] * bool(warning), [str(w.message) for w in caught]
    assert generator.info["cache"] == outcome, generator.info
    if warning:
        assert warning in str(caught[0].message) and warning in generator.info["cache_reason"]
    assert logits(generator) == uncached(model, **settings)
    return generator


def entry_of(model, outcome, **settings):
    """`load`, which closes the generator and gives the path of its entry."""
    with load(model, outcome, **settings) as generator:
        return Path(generator.info["cache_path"])


def state(*paths):
    """Changes with any write to these files, or to the files of these folders."""
    files = [file for path in paths for file in ([path, *sorted(path.iterdir())] if path.is_dir() else [path])]
    return [(file, file.stat().st_ino, file.stat().st_mtime_ns, file.is_file() and file.read_bytes()) for file in files]


def flip(path, offset):
    with open(path, "r+b") as file:
        offset %= path.stat().st_size
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]), offset)


def overwrite_unnoticed(path, contents):
    """Keeps the inode, the size and the time of modification."""
    before = path.stat()
    assert len(contents) == before.st_size and contents != path.read_bytes()
    with open(path, "r+b") as file:
        file.write(contents)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def start_script(source, *arguments, within=(), **options):
    """Starts another interpreter, in which `report(generator)` prints the cache's outcome and the logits."""
    prelude = f"""
        import os, sys, hotshoe as hs
        def report(generator):
            print(generator.info["cache"], bytes(memoryview(generator.logits({IDS}))).hex())
    """
    command = [sys.executable, "-c", textwrap.dedent(prelude) + textwrap.dedent(source), *map(str, arguments)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([*within, *command], text=True, **pipes, **options)


def finish(process):
    """The outcome and the logits that a script reported, and what it wrote to stderr."""
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, errors
    outcome, answer = output.split()
    return outcome, bytes.fromhex(answer), errors


def load_at_once(count, source, *arguments, **options):
    """Runs `source` in several processes, which all start it at the same moment."""
    source = "print(flush=True); input()\n" + textwrap.dedent(source)
    processes = [start_script(source, *arguments, **options) for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    return [finish(process) for process in processes]


def resident(path):
    """The bytes of a file that are mapped into this process and in memory, or None if it is not mapped."""
    total, is_its = None, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        if not line.split()[0].endswith(":"):
            is_its = line.endswith(str(path))
        elif is_its and line.startswith("Rss:"):
            total = (total or 0) + 1024 * int(line.split()[1])
    return total
