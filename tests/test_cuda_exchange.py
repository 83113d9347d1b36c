"""Exchanging CUDA tensors with another library, against the driver's double: addresses, owners and stream order."""

import signal
import weakref

import cuda_double
import hotshoe as hs
import numpy as np
import pytest
from cuda_cases import fetch
from cuda_double import STAGING_BYTES, double, on_double
from cuda_double.foreign import LEGACY, PER_THREAD, DLPackArray, InterfaceArray, Stream
from numpy.testing import assert_array_equal

VALUES = np.arange(24, dtype="i4").reshape(4, 6)
# What the double fills new memory with.
UNWRITTEN = np.full(4 * VALUES.size, 0xCD, "u1").view("i4").reshape(4, 6)

producers = pytest.mark.parametrize("producer", [InterfaceArray, DLPackArray])
consumers = pytest.mark.parametrize("consume", [Stream.start_reading_interface, Stream.start_reading_dlpack])


@producers
@on_double
def test_an_import_shares_the_memory_and_keeps_its_owner_exactly_as_long_as_any_view(producer):
    array = producer(Stream(1), VALUES, VALUES[::2, 1:].T)
    tensor, alive = hs.Tensor.from_array(array), weakref.ref(array)
    assert (tensor.device, tensor.device_index, tensor.dtype, tensor.strides) == ("cuda", 1, "int32", (4, 48))
    fields = tensor.__cuda_array_interface__
    assert (fields["data"], fields["shape"], fields["strides"]) == ((array.address, False), (5, 2), (4, 48))
    assert double["allocations"] == 1

    capsule = tensor.__dlpack__(max_version=(1, 0))
    del array, tensor
    assert alive() is not None
    del capsule
    assert alive() is None


@producers
@pytest.mark.parametrize("handle", [None, LEGACY, PER_THREAD])
@on_double
def test_our_work_waits_for_the_producer_but_the_host_does_not(producer, handle):
    stream = Stream(1, handle)
    for use in [fetch, lambda tensor: fetch(tensor.to("float32")), lambda tensor: fetch(tensor.to_device("cuda:2"))]:
        tensor = hs.Tensor.from_array(producer(stream, VALUES))
        assert double["transfers_in_flight"] == 1
        assert_array_equal(use(tensor), VALUES)
        del tensor


@on_double
def test_without_the_producers_stream_the_data_is_wrong():
    assert_array_equal(fetch(hs.Tensor.from_array(InterfaceArray(Stream(1), VALUES, stream=None))), UNWRITTEN)


@on_double
def test_without_waiting_for_a_staging_buffer_the_data_is_wrong():
    data = np.repeat(np.array([1, 2, 3], "u1"), STAGING_BYTES)
    double["ignores_event_synchronize"] = True
    tensor = hs.Tensor.from_array(data).to_device("cuda")
    double["ignores_event_synchronize"] = False
    assert fetch(tensor)[::STAGING_BYTES].tolist() == [3, 2, 3]


@on_double
def test_without_waiting_for_our_stream_the_data_is_wrong():
    double["ignores_stream_synchronize"] = True
    tensor = hs.Tensor.from_array(VALUES).to_device("cuda")
    double["ignores_stream_synchronize"] = False
    address = tensor.__cuda_array_interface__["data"][0]
    assert_array_equal(Stream(0).start_reading(address, (4, 6), "i4")(), UNWRITTEN)


@producers
@consumers
@pytest.mark.parametrize("handle", [None, LEGACY, PER_THREAD])
@on_double
def test_a_consumer_waits_for_the_producer_through_us(producer, consume, handle):
    tensor = hs.Tensor.from_array(producer(Stream(1), VALUES))
    result = consume(Stream(1, handle), tensor)
    assert double["transfers_in_flight"] == 2
    assert_array_equal(result(), VALUES, strict=True)


@pytest.mark.parametrize(("handle", "argument", "wanted"), [(LEGACY, None, VALUES), (None, -1, UNWRITTEN)])
@on_double
def test_dlpack_takes_none_for_the_legacy_stream_and_minus_one_for_no_order(handle, argument, wanted):
    tensor = hs.Tensor.from_array(DLPackArray(Stream(1), VALUES))
    assert_array_equal(Stream(1, handle).start_reading_dlpack(tensor, stream=argument)(), wanted)


@on_double
def test_dlpack_refuses_the_ambiguous_stream_0():
    with pytest.raises((ValueError, BufferError), match="stream"):
        hs.Tensor.from_array(VALUES).to_device("cuda").__dlpack__(stream=0)


@on_double
def test_later_writes_on_the_legacy_stream_are_seen():
    tensor = hs.Tensor.from_array(VALUES).to_device("cuda:1")
    Stream(1, LEGACY).start_writing(tensor.__cuda_array_interface__["data"][0], (-VALUES).tobytes())
    assert_array_equal(fetch(tensor), -VALUES)


@consumers
@on_double
def test_our_memory_is_freed_only_after_a_consumers_queued_work(consume):
    result = consume(Stream(1), hs.Tensor.from_array(VALUES).to_device("cuda:1").to("float64"))
    assert double["allocations"] == 0
    assert_array_equal(result(), VALUES.astype("f8"), strict=True)


@on_double
def test_a_read_only_array_stays_so_and_its_copies_do_not():
    array = InterfaceArray(Stream(0), VALUES)
    array.__cuda_array_interface__["data"] = (array.address, True)
    tensor = hs.Tensor.from_array(array)
    assert tensor.readonly and tensor.__cuda_array_interface__["data"][1]
    assert not tensor.to_device("cuda").readonly


@on_double
def test_the_host_is_never_given_a_device_address():
    tensor = hs.Tensor.from_array(VALUES).to_device("cuda")
    assert not hasattr(tensor, "__array_interface__")
    for view in [np.asarray, memoryview]:
        with pytest.raises(hs.Error, match="to_device"):
            view(tensor)
    assert_array_equal(np.from_dlpack(tensor, device="cpu"), VALUES)


@on_double
def test_an_array_outside_its_devices_memory_is_refused():
    stream = Stream(1)
    for changes in [{"data": (VALUES.ctypes.data, False)}, {"shape": (5, 6)}, {"strides": (-24, 4)}]:
        with pytest.raises(ValueError, match="not in the memory of any CUDA device"):
            hs.Tensor.from_array(InterfaceArray(stream, VALUES, **changes))

    array = DLPackArray(Stream(0), VALUES)
    array.address = (elsewhere := InterfaceArray(stream, VALUES)).address
    with pytest.raises(ValueError, match=f"{elsewhere.address:#x} is on cuda:1, but is said to be on cuda:0"):
        hs.Tensor.from_array(array)


def misuse(how):
    stream, other = Stream(0), Stream(1)
    address, pinned = stream.get("cuMemAlloc_v2", 8), stream.pin(16)
    match how:
        case "no context":
            double.get("cuMemAlloc_v2", 8)
        case "pageable":
            stream.call("cuMemcpyHtoDAsync_v2", address, VALUES.ctypes.data, 8, stream.handle)
        case "range":
            stream.call("cuMemcpyHtoDAsync_v2", address, pinned, 9, stream.handle)
        case "device":
            other.start_reading(address, 8, "u1")
        case "stream":
            stream.call("cuStreamSynchronize", other.handle)
        case "early free":
            stream.start_reading(address, 8, "u1")
            stream.call("cuMemFree_v2", address)
        case "double free":
            stream.call("cuMemFree_v2", address)
            stream.call("cuMemFree_v2", address)


@cuda_double.needs_linux
@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("no context", "no context is current"),
        ("pageable", "not pinned memory"),
        ("range", "not device memory"),
        ("device", "belongs to another device"),
        ("stream", "belongs to another context"),
        ("early free", "used after it was freed"),
        ("double free", "freed twice"),
        ("leak", "1 allocations leaked"),
    ],
)
def test_the_double_catches_misuse(how, message):
    status, output = cuda_double.run(misuse, how=how)
    assert status == (1 if how == "leak" else -signal.SIGABRT) and message in output
