"""Another library in the process: it has streams and arrays of its own, and speaks both protocols through ctypes."""

import contextlib
import ctypes as c
import weakref

import numpy as np

from . import double

LEGACY, PER_THREAD = 1, 2
DL_CUDA = 2
DL_KINDS = "iuf"


class DLTensor(c.Structure):
    _fields_ = [
        *[("data", c.c_uint64), ("device_type", c.c_int32), ("device_id", c.c_int32), ("ndim", c.c_int32)],
        *[("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16)],
        *[("shape", c.POINTER(c.c_int64)), ("strides", c.POINTER(c.c_int64)), ("byte_offset", c.c_uint64)],
    ]


Deleter = c.CFUNCTYPE(None, c.c_void_p)


class Managed(c.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = [
        *[("major", c.c_uint32), ("minor", c.c_uint32), ("context", c.c_void_p), ("deleter", Deleter)],
        *[("flags", c.c_uint64), ("tensor", DLTensor)],
    ]


FRESH, USED = b"dltensor_versioned", b"used_dltensor_versioned"
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
capsule_pointer = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))
rename_capsule = c.PYFUNCTYPE(c.c_int, c.py_object, c.c_char_p)(("PyCapsule_SetName", c.pythonapi))

# What each exported DLPack tensor keeps alive, by its address.
exported = {}
forget = Deleter(lambda address: exported.__delitem__(address))


@contextlib.contextmanager
def context(device):
    double.call("cuInit", 0)
    double.call("cuCtxPushCurrent_v2", handle := double.get("cuDevicePrimaryCtxRetain", 100 + device))
    try:
        yield handle
    finally:
        double.get("cuCtxPopCurrent_v2")


class Stream:
    """A default stream, or else a new one that waits for no other unless told to."""

    def __init__(self, device, handle=None):
        with context(device):
            self.device, self.handle = device, handle or double.get("cuStreamCreate", 1)

    def call(self, function, *arguments):
        with context(self.device):
            double.call(function, *arguments)

    def get(self, function, *arguments):
        with context(self.device):
            return double.get(function, *arguments)

    def order(self, first, then):
        event = self.get("cuEventCreate", 0)
        self.call("cuEventRecord", event, first)
        self.call("cuStreamWaitEvent", then, event, 0)
        self.call("cuEventDestroy_v2", event)

    def pin(self, size):
        address = self.get("cuMemHostAlloc", size, 0)
        double["pinned"] -= 1  # It is never freed, and must not count as Hotshoe's.
        return address

    def synchronize(self):
        self.call("cuStreamSynchronize", self.handle)

    def start_writing(self, address, data):
        c.memmove(pinned := self.pin(len(data)), data, len(data))
        self.call("cuMemcpyHtoDAsync_v2", address, pinned, len(data), self.handle)

    def start_reading(self, address, shape, dtype):
        """Gives a function that waits for the result."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        self.call("cuMemcpyDtoHAsync_v2", pinned := self.pin(size), address, size, self.handle)

        def result():
            self.synchronize()
            return np.frombuffer(c.string_at(pinned, size), dtype).reshape(shape)

        return result

    def start_reading_interface(self, array):
        """Consumes a contiguous array through the CUDA array interface."""
        fields = array.__cuda_array_interface__
        assert fields["version"] == 3 and fields["strides"] is None and fields["stream"] != 0
        if fields["stream"] is not None:
            self.order(fields["stream"], self.handle)
        return self.start_reading(fields["data"][0], fields["shape"], fields["typestr"])

    def start_reading_dlpack(self, array, stream=...):
        """Consumes a contiguous array through DLPack, and lets go of it as soon as the work is queued."""
        assert array.__dlpack_device__() == (DL_CUDA, self.device)
        capsule = array.__dlpack__(stream=self.handle if stream is ... else stream, max_version=(1, 0))
        managed = Managed.from_address(address := capsule_pointer(capsule, FRESH))
        rename_capsule(capsule, USED)
        tensor = managed.tensor
        assert (tensor.device_type, tensor.device_id) == (DL_CUDA, self.device)
        dtype = f"{DL_KINDS[tensor.code]}{tensor.bits // 8}"
        result = self.start_reading(tensor.data + tensor.byte_offset, tensor.shape[: tensor.ndim], dtype)
        managed.deleter(address)
        return result


class Array:
    """A device's copy of `base`, seen as NumPy's `view` of it is. Its stream has yet to write it."""

    def __init__(self, stream, base, view=None):
        self.stream, self.view = stream, base if view is None else view
        start = stream.get("cuMemAlloc_v2", base.nbytes)
        self.address = start + self.view.ctypes.data - base.ctypes.data
        stream.start_writing(start, base.tobytes())
        weakref.finalize(self, lambda: (stream.synchronize(), stream.call("cuMemFree_v2", start)))


class InterfaceArray(Array):
    def __init__(self, stream, base, view=None, /, **changes):
        super().__init__(stream, base, view)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": self.view.shape,
            "typestr": self.view.dtype.str,
            "strides": self.view.strides,
            "data": (self.address, False),
            "stream": stream.handle,
        } | changes


class DLPackArray(Array):
    def __dlpack_device__(self):
        return DL_CUDA, self.stream.device

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        assert stream != 0 and max_version >= (1, 0) and not copy
        if stream != -1:
            self.stream.order(self.stream.handle, stream or LEGACY)
        view, numbers = self.view, c.c_int64 * self.view.ndim
        shape, strides = numbers(*view.shape), numbers(*(stride // view.itemsize for stride in view.strides))
        element = DL_KINDS.index(view.dtype.kind), 8 * view.itemsize, 1
        tensor = DLTensor(self.address, *self.__dlpack_device__(), view.ndim, *element, shape, strides, 0)
        managed = Managed(1, 0, None, forget, 0, tensor)
        exported[c.addressof(managed)] = managed, shape, strides, self
        return new_capsule(c.addressof(managed), FRESH, None)
