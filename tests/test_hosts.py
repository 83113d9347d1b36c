"""Hotshoe fits the host that it finds: a container's quotas, and an old processor."""

import json
import platform
import shlex
import subprocess
import sys

import numpy as np
import pytest
from tiny_models import TOLERANCE, make_model, reference_logits, relative_error, save_folder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

LIMIT = 300 << 20
# What the kernel shows of a process in the group /outer/inner, when /outer has one core and `LIMIT` bytes.
CGROUPS = {
    "version 1": {
        "membership": "2:memory:/outer/inner\n1:cpu,cpuacct:/outer/inner\n",
        "cpu/outer/cpu.cfs_quota_us": 100_000,
        "cpu/outer/cpu.cfs_period_us": 100_000,
        "cpu/outer/inner/cpu.cfs_quota_us": -1,
        "memory/outer/memory.limit_in_bytes": LIMIT,
        "memory/outer/inner/memory.limit_in_bytes": 2**63 - 4096,
    },
    "version 2": {
        "membership": "0::/outer/inner\n",
        "outer/cpu.max": "100000 100000",
        "outer/memory.max": LIMIT,
        "outer/inner/cgroup.controllers": "cpu memory",
        "outer/inner/cpu.max": "max 100000",
        "outer/inner/memory.max": "max",
    },
}


@pytest.fixture(scope="module")
def model():
    return make_model()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return save_folder(model, tmp_path_factory.mktemp("tiny"))


def run(wrapper, expression, folder):
    """The value of `expression` in a Python that `wrapper` starts."""
    source = f"import hotshoe as hs, json; folder = {str(folder)!r}; print(json.dumps({expression}))"
    done = subprocess.run([*wrapper, sys.executable, "-c", source], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("version", CGROUPS)
def test_threads_and_memory_follow_the_cgroup(version, folder, tmp_path, require_program):
    """The files stand in for the kernel's in a mount namespace of the child's own, so no real group is touched."""
    unshare = [require_program("unshare", "util-linux"), "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        require_program("user namespaces", "a kernel that allows them")
    for name, contents in CGROUPS[version].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(contents))
    files = shlex.quote(str(tmp_path))
    script = f'mount --bind {files} /sys/fs/cgroup && mount --bind {files}/membership /proc/$$/cgroup && exec "$@"'
    expression = "[hs.Generator(folder).info['threads'], hs.Settings().resolve(folder).memory_limit]"
    assert run([*unshare, "sh", "-c", script, "sh"], expression, folder) == [1, LIMIT]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")
def test_a_processor_without_avx_gets_the_portable_kernels(model, folder, require_program):
    emulator = [require_program("qemu-x86_64", "qemu-user"), "-cpu", "core2duo"]
    generator = "hs.Generator(folder, kv_cache='float32')"
    isa, logits = run(emulator, f"[(g := {generator}).info['isa'], g.logits([5, 6, 7]).tolist()]", folder)
    assert isa == "portable"
    assert relative_error(np.array(logits), reference_logits(model, [5, 6, 7])) < TOLERANCE
