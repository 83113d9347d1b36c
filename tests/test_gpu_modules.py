"""Tensors, buffers and ONNX models on the GPU."""

import json
import subprocess
import warnings

import hotshoe as hs
import huggingface_hub
import ml_dtypes
import module_models as models
import numpy as np
import onnx
import pytest
import torch
from module_models import B, W, X
from onnx_cases import assert_same, function, session
from onnx_files import DOWNLOADS
from onnx_random import RandomGraph

pytestmark = pytest.mark.usefixtures("gpu")

EXTERNAL = hs.GpuSettings(external_tensors=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return models.save_all(tmp_path_factory.mktemp("modules"))


def to_gpu(array):
    return hs.Tensor.from_array(array).to_device("gpu")


def to_host(tensor):
    return np.asarray(tensor.to_device("cpu"))


@pytest.mark.parametrize("dtype", ["u1", "?", "f2", "f4", "i8"])
@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (3, 5)])
def test_a_tensor_goes_there_and_back(dtype, shape):
    array = np.random.default_rng(0).integers(100, size=shape).astype(dtype)
    for each in array, array.T:
        tensor = to_gpu(each)
        assert (tensor.device, tensor.device_index, tensor.shape) == (hs.Device.gpu, 0, each.shape)
        np.testing.assert_array_equal(to_host(tensor.to_device("gpu:0")), each, strict=True)


def test_a_tensor_larger_than_the_staging_area_arrives_whole():
    array = np.arange(17_000_001, dtype="u4")
    np.testing.assert_array_equal(to_host(to_gpu(array)), array)


def test_a_tensor_there_is_cast_printed_and_saved_but_not_shared(tmp_path):
    tensor = to_gpu(X + 0.001)
    cast = tensor.to("bfloat16")
    assert cast.device == "gpu"
    np.testing.assert_array_equal(to_host(cast.to("float32")), (X + 0.001).astype(ml_dtypes.bfloat16).astype("f4"))
    assert "7.001" in str(tensor) and "device=gpu:0" in str(tensor)
    hs.save_npy(tmp_path / "x.npy", tensor)
    np.testing.assert_array_equal(to_host(hs.load_npy(tmp_path / "x.npy", device="gpu")), X + 0.001)
    assert not hasattr(tensor, "__array_interface__") and not hasattr(tensor, "__cuda_array_interface__")
    for share in np.asarray, memoryview, torch.from_dlpack:
        with pytest.raises((ValueError, BufferError, TypeError), match="to_device"):
            share(tensor)
    with pytest.raises(RuntimeError, match="there is no gpu:99"):
        tensor.to_device("gpu:99")


@pytest.mark.parametrize(("placement", "device"), [("heap", "cpu"), ("device_visible", "cpu"), ("device_local", "gpu")])
def test_buffers_hold_arguments_and_results(folder, placement, device):
    context = models.context_with(folder / "affine.onnx", folder / "pair.onnx", driver="gpu")
    x, spare = (context.allocate(X.nbytes, placement).view(X.shape, "float32") for _ in range(2))
    y = context.allocate(100, placement)
    assert x.device == device and not to_host(x).any()
    first = models.start(context, "pair", X, np.zeros_like(X), results=[x, spare])
    models.start(context, "affine", x, results=[y.view((2, 3), "float32")], dependencies=[first]).wait(models.PATIENCE)
    np.testing.assert_array_equal(to_host(y.view((25,), "float32")), [*(X @ W + B).ravel(), *[0] * 19])
    assert (context.wrap_for_input(x).device, context.wrap_for_input(X).device) == (
        "gpu" if placement == "heap" else device,
        "gpu",
    )


def test_too_little_memory_is_an_error(folder):
    context = hs.Context(hs.Instance("gpu"))
    for allocate in context.allocate_device_local, context.allocate_device_visible:
        with pytest.raises(MemoryError, match=str(2**46)):
            allocate(2**46)
    with pytest.raises(MemoryError, match="the weights take 60"):
        hs.Module.load(folder / "affine.onnx", backend="gpu", memory_limit=59)(X)


@pytest.mark.parametrize("external", [False, True])
def test_results_stay_on_the_device_only_with_external_tensors(folder, external):
    module = hs.Module.load(folder / "affine.onnx", backend="gpu", gpu=hs.GpuSettings(external_tensors=external))
    first, second = (module(x)[0] for x in [X, to_gpu(2 * X)])
    assert first.device == second.device == ("gpu" if external else "cpu")
    np.testing.assert_array_equal([to_host(first), to_host(second)], [X @ W + B, 2 * X @ W + B])


def test_a_module_for_the_gpu_is_refused_by_a_context_on_the_cpu(folder):
    with pytest.raises(ValueError, match="backend is gpu, but the model is to run on the CPU"):
        models.context_with(hs.Module.load(folder / "affine.onnx", backend="gpu"))
    with pytest.raises(ValueError, match="backend is gpu"):
        hs.Instance("cpu", backend="gpu")


def test_a_bad_index_fails_its_call_and_no_other(folder):
    module = hs.Module.load(folder / "lookup.onnx", backend="gpu")
    for _ in range(2):
        with pytest.raises(ValueError, match="index 3 is out of range for an axis of size 3"):
            module(np.array([0, 3]))
        np.testing.assert_array_equal(module(np.array([-1, 1]))[0], B[[-1, 1]])


@pytest.mark.filterwarnings("ignore::hotshoe.FallbackWarning")
def test_a_bad_index_is_reported_before_an_op_on_the_cpu_fails_on_it():
    text = "main (int64[2] t, int64[1] i) => (int64[1] y) { g = Gather(t, i) y = Div(i, g) }"
    call = function(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'), "gpu")
    with pytest.raises(ValueError, match="index 5 is out of range"):
        call([np.zeros(2, "i8"), [5]])


@pytest.mark.filterwarnings("ignore::hotshoe.FallbackWarning")
@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_match_onnx_runtime(seed):
    graph = RandomGraph(seed)
    call = function(graph.model, "gpu", gpu=hs.GpuSettings(external_tensors=seed % 2 == 1), fuse=seed % 3 > 0)
    for shape in [(2, 3), (4, 4), (2, 3), (2, 3), (2, 3)]:
        arguments = graph.arguments(*shape)
        for ours, theirs in zip(call(arguments), session(graph.model).run(None, arguments), strict=True):
            assert_same([ours], [theirs], 0, 2e-5 * np.abs(theirs[np.isfinite(theirs)]).max(initial=1), f"for {shape},")


def explain(hotshoe_command, path, *flags):
    command = [hotshoe_command, "explain", path, "--backend", "gpu", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def test_minilm_runs_wholly_on_the_device():
    path = huggingface_hub.hf_hub_download(*DOWNLOADS["minilm"])
    ids = np.random.default_rng(0).integers(1000, 30000, (2, 7))
    arguments = {"input_ids": ids, "attention_mask": np.array([[1] * 7, [1] * 4 + [0] * 3]), "token_type_ids": ids % 2}
    (wanted,) = session(onnx.load(path)).run(None, arguments)
    for activations, tolerance in [("auto", 1e-5), ("float16", 1e-2)]:
        with warnings.catch_warnings(action="error"):
            (found,) = hs.Module.load(path, backend="gpu", activations=activations)(**arguments)
        np.testing.assert_allclose(found, wanted, atol=tolerance * np.abs(wanted).max())


def test_an_op_that_falls_to_the_cpu_is_reported(tmp_path, hotshoe_command):
    text = "main (float[5] x) => (float[5] y) <int64 axis = {0}> { e = Exp(x) s = CumSum(e, axis) y = Sqrt(s) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'), path := tmp_path / "m.onnx")
    x = np.arange(5, dtype="f4")
    with pytest.warns(hs.FallbackWarning, match="run on the CPU.*cumulative") as caught:
        module = hs.Module.load(path, backend="gpu")
        np.testing.assert_allclose([module(x)[0], module(to_gpu(x))[0]], [np.sqrt(np.exp(x).cumsum())] * 2, rtol=1e-6)
    assert len(caught) == 1

    report = explain(hotshoe_command, path, "--json")
    (graph,) = json.loads(report.stdout)["graphs"]
    assert [op["kind"] for op in graph["ops"] if op["fallback"]] == ["cumulative"]
    assert "warning: some ops run on the CPU" in report.stderr
    assert explain(hotshoe_command, path).stdout.count("[on the CPU]") == 1


def test_a_loop_is_steered_by_the_cpu_and_can_be_aborted(folder, hotshoe_command):
    with pytest.warns(hs.FallbackWarning, match="Loop"):
        context = models.context_with(hs.Module.load(folder / "counter.onnx", gpu=EXTERNAL), driver="gpu")
    endless = models.start(context, "counter", models.FOREVER, models.ZERO)
    assert not endless.wait_optional(0.2)
    endless.abort()
    with pytest.raises(hs.AbortedError):
        endless.wait(models.PATIENCE)
    assert to_host(models.start(context, "counter", models.THRICE, to_gpu(models.ZERO)).result()[0]) == [3]
    assert "Loop" in json.loads(explain(hotshoe_command, folder / "counter.onnx", "--json").stdout)["host_operators"][0]
