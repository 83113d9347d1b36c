"""CUDA tensors against the driver's double: devices, copies, casts and failures."""

import concurrent.futures
import ctypes
import hashlib
import importlib.metadata
import itertools
import os
import subprocess
import sys
from pathlib import Path

import cuda_double
import hotshoe as hs
import numpy as np
import pytest
from cuda_cases import PLAIN_TYPES, assert_casts_as_on_the_cpu, fetch, random_view
from cuda_double import DEVICES, STAGING_BYTES, double, foreign, on_double
from numpy.testing import assert_array_equal

KERNEL = Path(__file__).parents[1] / "crates/cuda/kernel"
VALUES = np.arange(24, dtype="f4").reshape(4, 6)


def upload(array, device="cuda"):
    return hs.Tensor.from_array(array).to_device(device)


def test_the_ptx_was_made_from_the_present_source():
    digest = hashlib.sha256((KERNEL / "cast.cu").read_bytes()).hexdigest()
    assert digest in (KERNEL / "cast.ptx").read_text(), f"run {KERNEL / 'compile.py'}"


@pytest.mark.skipif(sys.platform != "linux", reason="PyTorch brings NVIDIA's assembler only on Linux")
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
def test_nvidias_assembler_takes_the_ptx(architecture):
    try:
        files = importlib.metadata.files("nvidia-nvjitlink")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs the nvidia-nvjitlink that PyTorch for CUDA installs")
    linker = ctypes.CDLL(next(file.locate() for file in files if file.name.startswith("libnvJitLink.so")))
    handle, size, ptx = ctypes.c_void_p(), ctypes.c_size_t(), (KERNEL / "cast.ptx").read_bytes()
    assert linker.nvJitLinkCreate(ctypes.byref(handle), 1, (ctypes.c_char_p * 1)(f"-arch={architecture}".encode())) == 0
    input_is_ptx = 2
    assert linker.nvJitLinkAddData(handle, input_is_ptx, ptx, ctypes.c_size_t(len(ptx) + 1), b"cast.ptx") == 0
    assert linker.nvJitLinkComplete(handle) == 0
    assert linker.nvJitLinkGetLinkedCubinSize(handle, ctypes.byref(size)) == 0 and size.value > 0
    linker.nvJitLinkDestroy(ctypes.byref(handle))


def cuda_devices():
    return [each for each in hs.devices() if each.device == "cuda"]


@on_double
def test_devices_are_listed_without_making_a_context():
    others = cuda_devices()
    assert [(each, each.name) for each in others] == [(f"cuda:{index}", f"Double {index}") for index in range(DEVICES)]
    assert {each.memory for each in others} == {double["capacity"]}
    assert double["contexts"] == 0


@pytest.mark.parametrize(("device", "index"), [("cuda", 0), (hs.Device.cuda, 0), ("cuda:2", 2)])
@on_double
def test_a_tensor_goes_to_the_named_device_and_no_other(device, index):
    tensor = upload(VALUES, device)
    assert (tensor.device, tensor.device_index, tensor.shape, tensor.strides) == ("cuda", index, (4, 6), (24, 4))
    assert double["contexts"] == 1
    # The copy is complete, so a stream that waits for nothing sees it.
    address = tensor.__cuda_array_interface__["data"][0]
    assert_array_equal(foreign.Stream(index).start_reading(address, (4, 6), "f4")(), VALUES)


@on_double
def test_copies_of_any_size_overlap_their_transfers_and_reuse_two_buffers():
    data = np.random.default_rng(0).integers(0, 256, 5 * STAGING_BYTES + 3, "u1")
    for size in [0, 1, STAGING_BYTES - 1, STAGING_BYTES, STAGING_BYTES + 1, 2 * STAGING_BYTES, len(data)]:
        transfers = min(2, -(-size // STAGING_BYTES))
        double["most_transfers_in_flight"] = 0
        tensor = upload(data[:size])
        assert (double["most_transfers_in_flight"], double["transfers_in_flight"]) == (transfers, 0)
        double["most_transfers_in_flight"] = 0
        assert tensor.tobytes() == data[:size].tobytes()
        assert (double["most_transfers_in_flight"], double["transfers_in_flight"]) == (transfers, 0)
    assert double["pinned"] == 2


@on_double
def test_host_tensors_of_any_layout_are_uploaded():
    large = np.arange(3_000_000, dtype="i4").reshape(1500, 2000)
    unaligned = np.frombuffer(bytes(range(41)), "u8", offset=1)
    for array in [large.T, large[::-1, 1::2], np.broadcast_to(VALUES, (3, 4, 6)), unaligned, np.array(2.5), large[:0]]:
        assert_array_equal(fetch(upload(array)), array, strict=True)


@on_double
def test_device_tensors_of_any_layout_are_copied_and_cast():
    random, stream = np.random.default_rng(1), foreign.Stream(1)
    for dtype in ["u1", "i2", "f4", "f8"] * 30:
        shape = random.integers(1, 6, random.integers(1, 6))
        # Half of them start at an odd address.
        memory = np.zeros(shape.prod() * np.dtype(dtype).itemsize + 1, "u1")
        base = (memory[1:] if random.random() < 0.5 else memory[:-1]).view(dtype).reshape(shape)
        base[...] = random.integers(0, 200, shape)
        view = random_view(random, base)
        tensor = hs.Tensor.from_array(foreign.InterfaceArray(stream, memory, view))
        assert_array_equal(fetch(tensor), view, strict=True)
        assert_array_equal(fetch(tensor.to("int32")), view.astype("i4"), strict=True)
        for index in range(DEVICES):
            copy = tensor.to_device(f"cuda:{index}")
            assert (copy.device_index, copy.__cuda_array_interface__["strides"]) == (index, None)
            assert_array_equal(fetch(copy), view, strict=True)


@on_double
def test_a_cast_reaches_every_element_of_a_tensor_larger_than_the_grid():
    values = np.arange(2_100_001, dtype="i4")
    assert_array_equal(fetch(upload(values).to("float64")), values.astype("f8"), strict=True)


@on_double
def test_scalars_and_empty_tensors_are_cast_and_moved():
    for array in [np.array(2.5), np.zeros((1, 8, 0, 128))]:
        result = upload(array).to("float16").to_device("cuda:1").to_device("cuda:1")
        assert_array_equal(fetch(result), array.astype("f2"), strict=True)


@pytest.mark.parametrize("source", PLAIN_TYPES)
@on_double
def test_casts_give_the_cpus_bits(source):
    assert_casts_as_on_the_cpu(source, "cuda:1")


@on_double
def test_block_types_move_whole_and_convert_through_the_host():
    # In q8_0 this is more than one staging buffer, which is no whole number of blocks.
    values = hs.Tensor.from_array(np.random.default_rng(2).standard_normal((1024, 4096), "f4"))
    blocks, on_device = values.to("q8_0"), values.to_device("cuda:1").to("q8_0")
    decoded = on_device.to("float16")
    assert (on_device.device, on_device.device_index, decoded.device, decoded.device_index) == ("cuda", 1) * 2
    assert on_device.to("q8_0").to_device("cuda:2").tobytes() == blocks.tobytes()
    assert decoded.tobytes() == blocks.to("float16").tobytes()
    assert str(on_device) == str(blocks).replace("cpu", "cuda:1")

    double["bytes_downloaded"] = 0
    for tensor, dtype in [(decoded, "iq1_s"), (upload(VALUES), "q8_0")]:
        with pytest.raises(ValueError, match=dtype):
            tensor.to(dtype)
    assert double["bytes_downloaded"] == 0


@on_double
def test_printing_fetches_only_what_it_shows():
    base = np.arange(1_000_000, dtype="f4").reshape(1000, 1000)
    view = base.T[::-1]
    tensor = hs.Tensor.from_array(foreign.InterfaceArray(foreign.Stream(1), base, view))
    assert str(tensor).startswith("Tensor([[999.0, 1999.0, 2999.0, ..., 997999.0, 998999.0, 999999.0],")
    assert str(tensor).endswith("999000.0]], device=cuda:1, dtype=float32, shape=(1000, 1000))")
    assert double["bytes_downloaded"] == 2 * 36 * 4


@pytest.mark.parametrize("mmap", [False, True])
@on_double
def test_npy_files_load_to_a_device_and_save_from_it(tmp_path, mmap):
    for array in [VALUES, np.asfortranarray(VALUES), VALUES.astype(">i8"), VALUES[:0]]:
        np.save(tmp_path / "in.npy", array)
        tensor = hs.load_npy(tmp_path / "in.npy", device="cuda:1", mmap=mmap)
        assert (tensor.device, tensor.device_index) == ("cuda", 1)
        hs.save_npy(tmp_path / "out.npy", tensor)
        assert_array_equal(np.load(tmp_path / "out.npy"), array)
    assert hs.load_npy(tmp_path / "in.npy", device="cuda").device_index == 0

    hs.save_npy(tmp_path / "out.npy", upload(VALUES).to("bfloat16"))
    assert_array_equal(np.load(tmp_path / "out.npy"), VALUES, strict=True)
    hs.save_npy(tmp_path / "out.npy", foreign.DLPackArray(foreign.Stream(2), VALUES, VALUES.T))
    assert_array_equal(np.load(tmp_path / "out.npy"), VALUES.T, strict=True)


def round_trip(values=VALUES):
    assert_array_equal(fetch(upload(values).to("float64").to_device("cuda:1").to("float64")), values)


@on_double
def test_the_threads_context_stays_as_it_was():
    round_trip()
    assert double.get("cuCtxGetCurrent") == 0
    with foreign.context(2) as theirs:
        round_trip()
        assert double.get("cuCtxGetCurrent") == theirs
    assert double.get("cuCtxGetCurrent") == 0


@on_double
def test_threads_share_the_devices():
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(round_trip, [np.arange(20_000) * factor for factor in range(64)]))


@on_double
def test_a_failure_of_any_driver_call_is_an_error_that_leaves_nothing_behind():
    values = np.arange(STAGING_BYTES // 8 + 1)

    def fails_at(call):
        """Exits with 2 if there are fewer calls."""
        double["calls_until_failure"] = call
        try:
            round_trip(values)
        except RuntimeError as error:
            assert isinstance(error, hs.Error) and "CUDA error 999" in str(error), error
        else:
            os._exit(2 if double["calls_until_failure"] > 0 else 1)
        assert double.get("cuCtxGetCurrent") == 0 and double["transfers_in_flight"] == 0
        round_trip()
        double.assert_no_leaks()

    for call in itertools.count(1):
        if status := cuda_double.in_child(lambda call=call: fails_at(call)):
            break
    assert (status, call > 25) == (2, True), f"call {call}"


@on_double
def test_running_out_of_memory_is_a_memory_error():
    double["capacity"] = 1000
    tensor = upload(np.ones(600, "u1"))
    with pytest.raises(MemoryError, match="cannot allocate 1200 bytes: cuda:0"):
        tensor.to("float16")
    with pytest.raises(hs.Error, match="cannot allocate 600 bytes"):
        upload(np.ones(600, "u1"))
    del tensor
    assert upload(np.ones(1000, "u1")).tolist() == [1] * 1000


@on_double
def test_a_missing_device_is_named():
    for array in [VALUES, VALUES[:0], upload(VALUES)]:
        with pytest.raises(RuntimeError, match="there is no cuda:3: the number of CUDA devices is 3"):
            upload(array, "cuda:3")


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("version", 11080, "for CUDA 11.8, but 12.0 or later"), ("init_status", 100, "no CUDA-capable device")],
)
@on_double
def test_an_unusable_driver_is_an_error_only_when_asked_for(variable, value, message):
    double[variable] = value
    assert not cuda_devices()
    with pytest.raises(RuntimeError, match=f"CUDA is not available: .*{message}"):
        upload(VALUES)


@cuda_double.needs_linux
def test_a_driver_that_lacks_a_function_is_an_error(tmp_path):
    environment = cuda_double.build(tmp_path, "-O0", "-DcuLaunchKernel=something_else")
    code = "import hotshoe as hs; hs.Tensor.from_array(b'abc').to_device('cuda')"
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert "libcuda.so.1 has no cuLaunchKernel" in result.stderr and "panic" not in result.stderr


@cuda_double.needs_linux
def test_a_process_exits_cleanly_with_live_tensors(tmp_path):
    code = "import hotshoe as hs; t = hs.Tensor.from_array(b'abc').to_device('cuda'); view = t.__dlpack__()"
    result = subprocess.run([sys.executable, "-c", code], env=cuda_double.build(tmp_path, "-O0"), capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


def test_without_a_driver_cuda_is_a_clear_error():
    if cuda_devices():
        pytest.skip("needs a machine with no NVIDIA GPU")
    with pytest.raises(RuntimeError, match="CUDA is not available: ") as caught:
        upload(VALUES)
    assert isinstance(caught.value, hs.Error)


@on_double
def test_a_forked_child_is_refused_and_leaves_the_driver_alone():
    inherited = [upload(VALUES)]

    def child():
        for device in ["cpu", "cuda:0", "cuda:1"]:
            with pytest.raises(RuntimeError, match="after a fork"):
                inherited[0].to_device(device)
        inherited.clear()

    assert cuda_double.in_child(child) == 0
    assert_array_equal(fetch(inherited[0]), VALUES)


@on_double
def test_a_forked_child_is_refused_if_another_library_had_used_cuda():
    def child():
        with pytest.raises(RuntimeError, match="after a fork"):
            upload(VALUES)

    foreign.Stream(0)
    assert cuda_double.in_child(child) == 0
