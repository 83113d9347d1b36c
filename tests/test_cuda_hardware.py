"""CUDA tensors on a real GPU, against PyTorch. `scripts/test-cuda` runs these, and fails where they would skip."""

import gc
import os
import types

import hotshoe as hs
import numpy as np
import pytest
import torch
from cuda_cases import PLAIN_TYPES, assert_casts_as_on_the_cpu, fetch, random_view
from numpy.testing import assert_array_equal

# Far longer than it takes to hand a tensor over.
BUSY_CYCLES = 500_000_000
SIZE = 1 << 20


@pytest.fixture(scope="module")
def devices():
    if not torch.cuda.is_available():
        give_up = pytest.fail if os.environ.get("HOTSHOE_EXPECT_CUDA") else pytest.skip
        give_up("needs an NVIDIA GPU, and PyTorch built for CUDA")
    names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    # Loading a kernel or pinning memory may wait for the whole device, which would hide a missing wait of ours.
    for name in names:
        fetch(hs.Tensor.from_array(torch.zeros(SIZE, device=name).fill_(1).clone()).to("int32"))
    return names


@pytest.fixture
def device(devices):
    """The last one, so that an index other than 0 is tested where there is one."""
    with torch.cuda.device(devices[-1]):
        yield devices[-1]


def by_interface(array, **changes):
    """Hides every protocol but the CUDA array interface."""
    return types.SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__ | changes, owner=array)


def test_devices_are_those_of_pytorch(devices):
    assert [each.name for each in hs.devices() if each.device == "cuda"] == list(
        map(torch.cuda.get_device_name, devices)
    )


def test_large_strided_tensors_pass_through_every_device(devices):
    array = np.arange(12_000_000, dtype="i4").reshape(3000, 4000).T
    tensor, current = hs.Tensor.from_array(array), torch.cuda.current_device()
    for name in [*devices, *devices]:
        tensor = tensor.to_device(name)
        assert_array_equal(torch.from_dlpack(tensor).cpu().numpy(), array)
    assert_array_equal(fetch(tensor), array)
    assert torch.cuda.current_device() == current


@pytest.mark.parametrize("source", PLAIN_TYPES)
def test_casts_give_the_cpus_bits(device, source):
    assert_casts_as_on_the_cpu(source, device)


def test_device_tensors_of_any_layout_are_cast(device):
    random, base = np.random.default_rng(0), np.arange(7 * 9 * 11 * 13, dtype="f4").reshape(7, 9, 11, 13)
    for shift in [0, 1] * 25:
        memory = torch.from_numpy(np.frombuffer(bytes(shift) + base.tobytes(), "u1").copy()).to(device)
        view = random_view(random, base)
        address = memory.data_ptr() + shift + view.ctypes.data - base.ctypes.data
        array = by_interface(memory, data=(address, False), typestr="<f4", shape=view.shape, strides=view.strides)
        assert_array_equal(fetch(hs.Tensor.from_array(array).to("int64")), view.astype("i8"), strict=True)


def test_memory_is_shared_both_ways(device):
    theirs = torch.arange(24.0, device=device).reshape(4, 6).T
    ours = hs.Tensor.from_array(theirs)
    assert f"{ours.device}:{ours.device_index}" == device
    for again in [torch.from_dlpack(ours), torch.as_tensor(by_interface(ours), device=device)]:
        assert (again.data_ptr(), again.stride()) == (theirs.data_ptr(), theirs.stride())
    assert torch.equal(torch.from_dlpack(ours.to("bfloat16")), theirs.bfloat16())


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
@pytest.mark.parametrize("reader", ["hotshoe", "pytorch"])
def test_a_result_is_handed_over_while_a_side_stream_is_still_busy(device, protocol, reader):
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    theirs, seen = torch.zeros(SIZE, device=device), torch.zeros(SIZE, device=device)
    torch.cuda.synchronize()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(BUSY_CYCLES)
        theirs.fill_(7)
        ours = hs.Tensor.from_array(
            theirs if protocol == "dlpack" else by_interface(theirs, version=3, stream=producer.cuda_stream)
        )
    assert not producer.query(), "the host waited"
    if reader == "hotshoe":
        assert (fetch(ours) == 7).all()
    else:
        with torch.cuda.stream(consumer):
            assert (seen.copy_(torch.from_dlpack(ours)).cpu() == 7).all()


def test_our_memory_outlasts_a_consumers_queued_work(device):
    consumer, seen = torch.cuda.Stream(), torch.zeros(SIZE, device=device)
    torch.cuda.synchronize()
    with torch.cuda.stream(consumer):
        theirs = torch.from_dlpack(hs.Tensor.from_array(np.full(SIZE, 7, "f4")).to_device(device))
        torch.cuda._sleep(BUSY_CYCLES)
        seen.copy_(theirs)
        del theirs
        gc.collect()
        # This is likely to get the same address.
        successor = hs.Tensor.from_array(np.zeros(SIZE, "f4")).to_device(device)
        assert (seen.cpu() == 7).all() and not fetch(successor).any()


def test_bad_requests_are_errors_that_leave_the_device_usable(device):
    with pytest.raises(MemoryError):
        hs.Tensor.from_array(torch.zeros(1, device=device).expand(1 << 42)).to("float64")
    host = np.zeros(4, "f4")
    with pytest.raises(ValueError, match="not in the memory of any CUDA device"):
        hs.Tensor.from_array(by_interface(torch.zeros(4, device=device), data=(host.ctypes.data, False)))
    assert hs.Tensor.from_array(torch.ones(2, device=device)).to("int8").tolist() == [1, 1]


def test_npy_files_load_to_a_device_and_save_from_it(device, tmp_path):
    theirs = torch.randn(2000, 3000, device=device).T
    hs.save_npy(tmp_path / "a.npy", theirs)
    assert torch.equal(torch.from_dlpack(hs.load_npy(tmp_path / "a.npy", device=device)), theirs)
