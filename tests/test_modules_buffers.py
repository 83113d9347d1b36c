"""A context's buffers, their usage, and `wrap_for_input`."""

import hotshoe as hs
import numpy as np
import pytest
import torch
from module_models import DRIVERS, B, W, X, affine, context_with, run, start
from numpy.testing import assert_array_equal

Usage = hs.BufferUsage


@pytest.fixture(scope="module", params=DRIVERS)
def context(request, tmp_path_factory):
    return context_with(affine(tmp_path_factory.mktemp("models") / "affine.onnx"), driver=request.param)


@pytest.mark.parametrize("placement", ["heap", "device_visible", "device_local"])
def test_every_placement_holds_arguments_and_results(context, placement):
    buffers = [getattr(context, f"allocate_{placement}")(32), context.allocate(32, hs.BufferPlacement(placement))]
    for buffer in buffers:
        assert (buffer.size, str(buffer.placement), buffer.usage) == (32, placement, Usage.all)
        assert repr(buffer) == f"<hotshoe.Buffer of 32 bytes placement={placement} usage=all>"
    x, y = buffers[0].view((2, 4), "float32"), buffers[1].view([2, 3], np.float32)
    np.asarray(x)[:] = X
    start(context, "affine", x, results=[y]).wait()
    assert_array_equal(buffers[1].view(8, hs.DType.float32), [*(X @ W + B).flat, 0, 0])


def test_a_view_outlives_its_buffer_and_its_context():
    with hs.Context(hs.Instance()) as context:
        buffer = context.allocate(8)
        view = np.asarray(buffer.view((2,), "int32"))
    assert buffer.placement is hs.BufferPlacement.heap
    del buffer, context
    view += 7
    assert view.tolist() == [7, 7]


@pytest.mark.parametrize(
    ("given", "usage", "name"),
    [
        ("all", Usage.transfer | Usage.mapping | Usage.dispatch, "all"),
        ("mapping", Usage.mapping, "mapping"),
        ("dispatch | transfer", Usage.transfer | Usage.dispatch, "transfer|dispatch"),
        (~Usage.transfer, Usage.mapping | Usage.dispatch, "mapping|dispatch"),
    ],
)
def test_usage_is_a_flag_that_takes_and_gives_names(context, given, usage, name):
    assert context.allocate(1, usage=given).usage == Usage(given) == usage and str(usage) == name


USES = {
    "asarray": (Usage.mapping, lambda _, x: np.asarray(x)),
    "memoryview": (Usage.mapping, lambda _, x: memoryview(x)),
    "array_interface": (Usage.mapping, lambda _, x: x.__array_interface__),
    "dlpack": (Usage.mapping, lambda _, x: torch.from_dlpack(x)),
    "tolist": (Usage.mapping, lambda _, x: x.tolist()),
    "tobytes": (Usage.mapping, lambda _, x: x.tobytes()),
    "to": (Usage.transfer, lambda _, x: np.asarray(x.to("float16"))),
    "to_device": (Usage.transfer, lambda _, x: np.asarray(x.to_device("cpu"))),
    "dlpack_copy": (Usage.transfer, lambda _, x: np.from_dlpack(x, copy=True)),
    "argument": (Usage.dispatch, lambda context, x: run(context, "affine", x)),
    "short_way": (Usage.dispatch, lambda context, x: context.lookup_module_by_name("affine")(x)),
    "wrap_for_input": (Usage.dispatch, lambda context, x: context.wrap_for_input(x)),
}


@pytest.mark.parametrize("use", USES)
def test_each_use_needs_its_flag_and_no_other(context, use):
    needed, use = USES[use]
    use(context, context.allocate(32, usage=needed).view((2, 4), "float32"))
    view = context.allocate(32, usage=~needed).view((2, 4), "float32")
    for tensor in view, hs.Tensor.from_array(view):
        with pytest.raises(PermissionError, match=f"needs {needed}"):
            use(context, tensor)
    assert "float32" in repr(view)


def test_a_result_needs_dispatch_and_can_be_copied_out_with_transfer(context):
    with pytest.raises(PermissionError, match="`y`.*dispatch"):
        start(context, "affine", X, results=[context.allocate(24, usage="transfer|mapping").view((2, 3), "float32")])
    y = context.allocate_device_local(24, "transfer|dispatch").view((2, 3), "float32")
    (result,) = start(context, "affine", X, results=[y]).result()
    assert_array_equal(result.to_device("cpu"), X @ W + B)
    with pytest.raises(PermissionError, match="mapping"):
        np.asarray(result)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda context: context.allocate(-1), ValueError, "size is -1"),
        (lambda context: context.allocate(2**62), MemoryError, str(2**62)),
        (lambda context: context.allocate(1, "stack"), ValueError, "stack.*heap"),
        (lambda context: context.allocate(1, usage="transfer|map"), ValueError, "transfer.map.*mapping"),
        (lambda context: context.allocate(1, usage=Usage(0)), ValueError, "at least one"),
        (lambda context: context.allocate(1, usage=1), TypeError, "usage has type int"),
        (lambda _: Usage("map"), ValueError, "map.*mapping"),
        (lambda context: context.allocate(8).view((3,), "float32"), ValueError, "12.*8"),
        (lambda context: context.allocate(8).view((-1,), "float32"), ValueError, r"shape\[0\] is -1"),
        (lambda context: context.allocate(8).view((2**40, 2**40), "float32"), ValueError, str(2**40)),
        (lambda context: context.wrap_for_input([1.0]), ValueError, "list"),
    ],
)
def test_what_cannot_be_used_is_named(context, make, error, words):
    with pytest.raises(error, match=words) as caught:
        make(context)
    assert isinstance(caught.value, hs.Error)


@pytest.mark.parametrize(
    ("array", "is_shared"),
    [(X, True), (X[1:], True), (X.T, False), (np.frombuffer(b"\0" + X.tobytes(), "f4", offset=1), False)],
)
def test_wrap_for_input_copies_only_if_it_must(context, array, is_shared):
    wrapped = np.asarray(context.wrap_for_input(array))
    assert_array_equal(wrapped, array, strict=True)
    assert np.shares_memory(wrapped, array) == is_shared and wrapped.flags.c_contiguous and wrapped.flags.aligned
