"""Runs tests against a double of NVIDIA's driver, which Hotshoe finds on the library path as it would the real one."""

import ctypes
import functools
import gc
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import pytest

HERE = Path(__file__).parent
DEVICES = 3
STAGING_BYTES = 4 << 20

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="the driver's double needs Linux")


def build(folder, *flags):
    """Compiles the double into `folder`, and gives the environment of a process that uses it."""
    library = Path(folder, "libcuda.so.1")
    flags = ["-shared", "-fPIC", "-O2", "-pthread", f"-Wl,-soname,{library.name}", *flags]
    subprocess.run(["cc", *flags, "-o", library, HERE / "libcuda.c"], check=True)
    # A real driver may be installed under this name too, and it is tried first.
    Path(folder, "libcuda.so").symlink_to(library)
    search_path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return os.environ | {"LD_LIBRARY_PATH": search_path, "PYTHONPATH": os.pathsep.join(sys.path)}


class Double:
    """The double's `double_NAME` variables as items, and the driver's functions through `call`."""

    @functools.cached_property
    def library(self):
        return ctypes.CDLL("libcuda.so.1")

    def variable(self, name):
        kind = ctypes.c_size_t if name in ("capacity", "bytes_downloaded") else ctypes.c_int
        return kind.in_dll(self.library, f"double_{name}")

    def __getitem__(self, name):
        return self.variable(name).value

    def __setitem__(self, name, value):
        self.variable(name).value = value

    def call(self, function, *arguments):
        arguments = [ctypes.c_uint64(value) if isinstance(value, int) else value for value in arguments]
        status = getattr(self.library, function)(*arguments)
        assert status == 0, f"{function} gave {status}"

    def get(self, function, *arguments):
        """Calls a function whose first parameter receives a handle or an address."""
        result = ctypes.c_uint64()
        self.call(function, ctypes.byref(result), *arguments)
        return result.value

    def assert_no_leaks(self):
        gc.collect()
        self.call("double_finish")
        assert self["allocations"] == 0, f"{self['allocations']} allocations leaked"
        # What stays is up to four pairs of staging buffers on each device in use, with an event for each buffer.
        assert self["events"] == self["pinned"] <= 8 * self["contexts"], (self["events"], self["pinned"])


double = Double()


def on_double(test):
    """Makes a test run in a fresh process whose driver is the double, and fail if it leaks."""

    @functools.wraps(test)
    def remote_test(**arguments):
        status, output = run(test, **arguments)
        if status != 0:
            pytest.fail(f"exit status {status}\n{output}", pytrace=False)

    return needs_linux(remote_test)


def run(function, **arguments):
    """The exit status and the output of a process that calls a module's function."""
    server, _ = start_server()
    pickle.dump((function.__module__, function.__name__, arguments), server.stdin)
    server.stdin.flush()
    return pickle.load(server.stdout)


@functools.cache
def start_server():
    folder = tempfile.TemporaryDirectory()
    command = [sys.executable, "-c", "import cuda_double; cuda_double.serve()"]
    return subprocess.Popen(command, env=build(folder.name), stdin=subprocess.PIPE, stdout=subprocess.PIPE), folder


def serve():
    """Forks for each request, which is far quicker than importing again. This process never loads the driver."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while sys.stdin.buffer.peek(1):
        module, name, arguments = pickle.load(sys.stdin.buffer)
        function = getattr(importlib.import_module(module), name)
        with tempfile.TemporaryFile("w+") as output:
            status = in_child(functools.partial(run_checked, output, function, arguments))
            output.seek(0)
            pickle.dump((status, output.read()), sys.stdout.buffer)
            sys.stdout.flush()


def run_checked(output, function, arguments):
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    getattr(function, "__wrapped__", function)(**arguments)
    double.assert_no_leaks()


def in_child(function):
    """The exit status of a forked process that calls `function`. One that hangs is ended."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.alarm(300)
    try:
        function()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
