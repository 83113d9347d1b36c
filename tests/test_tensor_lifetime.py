"""Who frees what, and when. A DLPack producer and consumer written in ctypes reach what no library exercises."""

import array
import ctypes
import gc
import mmap
import subprocess
import sys
import threading
import weakref
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import hotshoe as hs
import numpy as np
import pytest
import torch
from hotshoe import Tensor
from test_tensor_exchange import OnlyDLPack, OnlyInterface, OnlyLegacyDLPack

# Calls through such a pointer release the GIL.
Deleter = CFUNCTYPE(None, c_void_p)
DESCRIPTION = [
    *[("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)],
    *[("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)],
    *[("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)],
]
OWNERSHIP = [("context", c_void_p), ("deleter", Deleter)]


class Versioned(ctypes.Structure):
    NAME, USED_NAME = b"dltensor_versioned", b"used_dltensor_versioned"
    _fields_ = [("major", c_uint32), ("minor", c_uint32), *OWNERSHIP, ("flags", c_uint64), *DESCRIPTION]


class Legacy(ctypes.Structure):
    NAME, USED_NAME = b"dltensor", b"used_dltensor"
    _fields_ = DESCRIPTION + OWNERSHIP


def python_api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = python_api("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
capsule_pointer = python_api("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
rename_capsule = python_api("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, c_char_p)
kinds = pytest.mark.parametrize("kind", [Versioned, Legacy])


def sizes(*values):
    return (c_int64 * len(values))(*values)


class Producer:
    """Lends a 2 by 3 part of the int32 values 0 to 11, with null strides, and counts the calls of its deleter."""

    def __init__(self, kind=Versioned, **changes):
        self.values, self.deleted = np.arange(12, dtype=np.int32), []
        fields = {"major": 1, "data": self.values.ctypes.data, "device_type": 1, "bits": 32, "lanes": 1}
        fields |= {"ndim": 2, "shape": sizes(2, 3), "deleter": Deleter(self.deleted.append)}
        self.managed = kind(**fields | changes)

    def __dlpack_device__(self):
        return self.managed.device_type, self.managed.device_id

    def __dlpack__(self, **keywords):
        self.keywords = keywords
        return new_capsule(ctypes.addressof(self.managed), self.managed.NAME, None)


def consume(t, kind, **keywords):
    capsule = t.__dlpack__(max_version=(1, 0) if kind is Versioned else None, **keywords)
    managed = kind.from_address(capsule_pointer(capsule, kind.NAME))
    rename_capsule(capsule, kind.USED_NAME)
    return managed


@kinds
@pytest.mark.parametrize(
    ("changes", "values"),
    [
        ({}, [[0, 1, 2], [3, 4, 5]]),
        ({"byte_offset": 8}, [[2, 3, 4], [5, 6, 7]]),
        ({"byte_offset": 44, "strides": sizes(-1, -4)}, [[11, 7, 3], [10, 6, 2]]),
        ({"shape": sizes(1, 2), "strides": sizes(2**63 - 1, 1)}, [[0, 1]]),
        ({"ndim": 0, "shape": None, "byte_offset": 4}, 1),
        ({"data": None, "shape": sizes(2, 0)}, [[], []]),
        ({"device_type": 3}, [[0, 1, 2], [3, 4, 5]]),
        ({"minor": 99}, [[0, 1, 2], [3, 4, 5]]),
    ],
    ids=["null_strides", "offset", "negative", "untaken_stride", "scalar", "empty", "pinned", "later_minor"],
)
def test_a_capsule_is_read_and_deleted_once(kind, changes, values):
    producer = Producer(kind, **changes)
    t = Tensor.from_array(producer)
    assert producer.keywords.keys() == {"max_version"}
    view = np.asarray(Tensor.from_array(t))
    assert (t.device, t.tolist(), view.tolist(), np.from_dlpack(t).tolist()) == ("cpu", values, values, values)
    del t
    assert producer.deleted == []
    del view
    assert producer.deleted == [ctypes.addressof(producer.managed)]


def test_a_capsule_needs_no_deleter():
    producer = Producer(deleter=Deleter(), flags=1)
    assert Tensor.from_array(producer).readonly


@pytest.mark.parametrize(
    ("changes", "message", "deletions"),
    [
        ({"lanes": 4}, "lanes: 4", 1),
        ({"bits": 4}, "bits: 4", 1),
        ({"ndim": -1}, "negative number of axes", 1),
        ({"ndim": 65, "shape": sizes(*[1] * 65)}, "at most 64 axes", 1),
        ({"shape": None}, "no shape", 1),
        ({"shape": sizes(2, -3)}, "negative size", 1),
        ({"strides": sizes(2**62, 1)}, "too large", 1),
        ({"data": None}, "address 0", 1),
        # These capsules are not taken, so they still own their tensors.
        ({"major": 2}, "version 2.0", 0),
        ({"device_type": 8}, r"device \(8, 0\)", 0),
    ],
)
def test_a_refused_capsule_is_deleted_if_it_was_taken(changes, message, deletions):
    producer = Producer(**changes)
    with pytest.raises(hs.InvalidArgumentError, match=message):
        Tensor.from_array(producer)
    assert len(producer.deleted) == deletions


def test_a_bare_capsule_serves_once():
    capsule = torch.utils.dlpack.to_dlpack(torch.arange(3))
    assert Tensor.from_array(capsule).tolist() == [0, 1, 2]
    with pytest.raises(hs.InvalidArgumentError, match="has been used"):
        Tensor.from_array(capsule)


def test_an_export_says_its_version_and_flags():
    cases = [(bytearray(2), None, 0), (bytes(2), None, 1), (bytes(2), True, 2), (np.ones(2)[::-1], None, 2)]
    for source, copy, flags in cases:
        managed = consume(Tensor.from_array(source), Versioned, copy=copy)
        assert (managed.major, managed.flags, managed.byte_offset, managed.strides[0]) == (1, flags, 0, 1)
        managed.deleter(ctypes.addressof(managed))


@pytest.mark.parametrize("lend", [np.asarray, OnlyInterface, OnlyDLPack, OnlyLegacyDLPack, torch.from_numpy])
@pytest.mark.parametrize(
    "borrow",
    [Tensor.from_array, np.asarray, memoryview, np.from_dlpack, torch.from_dlpack, lambda t: np.frombuffer(t)[1:]],
)
def test_the_owner_lives_exactly_as_long_as_any_view(lend, borrow):
    source = np.arange(5.0)
    alive, view = weakref.ref(source), borrow(Tensor.from_array(lend(source)))
    del source
    assert alive() is not None and view.tolist()[-1] == 4
    del view
    assert alive() is None


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_unused_capsules_let_go(max_version):
    source = np.zeros(3)
    before = sys.getrefcount(source)
    capsules = [Tensor.from_array(source).__dlpack__(max_version=max_version) for _ in range(100)]
    assert sys.getrefcount(source) == before + 100
    del capsules
    assert sys.getrefcount(source) == before


def test_a_refused_array_is_let_go():
    source = np.zeros(3, np.complex64)
    before = sys.getrefcount(source)
    for lend in [np.asarray, OnlyInterface, OnlyDLPack]:
        with pytest.raises(hs.InvalidArgumentError):
            Tensor.from_array(lend(source))
    gc.collect()
    assert sys.getrefcount(source) == before


@kinds
@pytest.mark.parametrize("lend", [np.asarray, OnlyInterface, OnlyDLPack, torch.from_numpy])
def test_the_deleter_runs_on_another_thread_without_the_gil(kind, lend):
    source, freed_on = np.zeros(3), []
    weakref.finalize(source, lambda: freed_on.append(threading.current_thread()))
    managed = consume(Tensor.from_array(lend(source)), kind)
    del source
    thread = threading.Thread(target=managed.deleter, args=[ctypes.addressof(managed)])
    thread.start()
    thread.join()
    assert freed_on == [thread]


@pytest.mark.parametrize(
    ("source", "resize"),
    [(bytearray(4), bytearray.clear), (array.array("f", [1]), array.array.pop), (mmap.mmap(-1, 4), mmap.mmap.close)],
    ids=["bytearray", "array", "mmap"],
)
def test_a_borrowed_buffer_cannot_be_resized(source, resize):
    view = torch.from_dlpack(Tensor.from_array(source))
    with pytest.raises(BufferError):
        resize(source)
    del view
    resize(source)


def test_the_last_view_may_go_while_an_exception_is_raised():
    producer = Producer()
    with pytest.raises(ZeroDivisionError):
        _ = [np.from_dlpack(Tensor.from_array(producer)), 1 / 0]
    assert len(producer.deleted) == 1


AT_EXIT = """
import ctypes, sys, threading, hotshoe as hs, jax.numpy as jnp, numpy as np, torch

sources = [np.ones(4), np.ones(4, "bfloat16"), torch.ones(4), jnp.ones(4), jnp.ones(4, "bfloat16"), bytearray(4)]
tensors = [hs.Tensor.from_array(source) for source in sources]
views = [borrow(t) for t in tensors for borrow in [torch.from_dlpack, jnp.from_dlpack, hs.Tensor.__dlpack__]]
views += [np.asarray(tensors[2]), np.from_dlpack(tensors[3]), hs.Tensor.from_array(views[0]), views]

def churn():
    while True:
        hs.Tensor.from_array(np.ones(4)).to("float16").__dlpack__()
threading.Thread(target=churn, daemon=True).start()

if sys.platform == "linux":
    # A consumer's C code calls the deleter after the interpreter is gone.
    capsule, api = hs.Tensor.from_array(np.ones(4)).__dlpack__(max_version=(1, 0)), ctypes.pythonapi
    api.PyCapsule_GetPointer.restype = ctypes.c_void_p
    managed = api.PyCapsule_GetPointer(ctypes.py_object(capsule), b"dltensor_versioned")
    api.PyCapsule_SetName(ctypes.py_object(capsule), None)
    deleter = ctypes.c_void_p.from_address(managed + 16)
    assert ctypes.CDLL(None).__cxa_atexit(deleter, ctypes.c_void_p(managed), None) == 0
"""


def test_the_interpreter_exits_cleanly_with_live_views():
    result = subprocess.run([sys.executable, "-c", AT_EXIT], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0 and "panic" not in result.stderr, result.stderr
