"""Where a module's weights come from, and when they are read."""

import hotshoe as hs
import numpy as np
import pytest
import safetensors.numpy
from module_models import DRIVERS, B, W, X, affine, context_with, index_of, run
from numpy.testing import assert_array_equal


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return affine(tmp_path_factory.mktemp("models") / "model.onnx")


def provider(scope, **factors):
    """Supplies the model's own weights, each multiplied by its factor."""
    return index_of(**{key: {"w": W, "b": B}[key] * factor for key, factor in factors.items()}).create_provider(scope)


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(
    ("providers", "options", "w", "b"),
    [
        ([], {}, 1, 1),
        ([provider("model", w=2)], {}, 2, 1),
        ([provider("", b=2)], {}, 1, 2),
        ([provider("other", w=2)], {}, 1, 1),
        ([provider("", w=2, b=3), provider("model", w=4)], {}, 4, 3),
        ([provider("model", w=2), provider("model", w=3)], {}, 2, 1),
        ([provider("", w=2), provider("", w=3)], {}, 2, 1),
        ([provider("model", w=2), provider("named", w=3)], {"name": "named"}, 3, 1),
        ([provider("model", w=2), provider("scoped", w=3)], {"scope": "scoped"}, 3, 1),
        ([provider("", w=2)], {"parameters": index_of(w=3 * W, b=4 * B)}, 2, 4),
    ],
)
def test_weights_come_from_the_modules_scope_then_no_scope_then_its_own(path, driver, providers, options, w, b):
    module = hs.Module.load(path, **options)
    context = context_with(module, providers=providers, driver=driver)
    assert_array_equal(run(context, module.name, X), X @ (w * W) + b * B)
    assert_array_equal(context.lookup_module_by_name(module.name)(X)[0], X @ (w * W) + b * B)


def test_only_providers_registered_earlier_count(path):
    instance = hs.Instance()
    context = hs.Context(instance)
    before, after = hs.Module.load(path, name="before"), hs.Module.load(path, name="after")
    context.register_modules([before, hs.create_io_parameters_module(instance, provider("", w=2)), after])
    assert_array_equal(run(context, "before", X), X @ W + B)
    assert_array_equal(run(context, "after", X), X @ (2 * W) + B)


def test_contexts_that_share_a_module_keep_their_own_weights(path):
    module = hs.Module.load(path)
    contexts = {factor: context_with(module, providers=[provider("model", w=factor)]) for factor in (2, 3, 4)}
    contexts.pop(3).close()
    for factor, context in contexts.items():
        assert_array_equal(run(context, "model", X), X @ (factor * W) + B)
    assert_array_equal(module(X)[0], X @ W + B)


@pytest.mark.parametrize("driver", DRIVERS)
def test_weights_are_read_once_at_registration(path, driver):
    w, b = W.copy(), B.copy()
    source, module = index_of(w=w, b=b).create_provider("model"), hs.Module.load(path)
    w *= 2
    context = context_with(module, providers=[source], driver=driver)
    w[:], b[:] = 0, 0
    assert_array_equal(run(context, "model", X), X @ (2 * W) + B)


def test_writing_to_a_mapped_file_after_registration_changes_nothing(path, tmp_path):
    safetensors.numpy.save_file({"w": 2 * W, "b": 2 * B}, tmp_path / "w.safetensors")
    index = hs.ParameterIndex()
    index.load(tmp_path / "w.safetensors", writable=True)
    source = index.create_provider("model")
    context = context_with(path, providers=[source])
    source.write("w", 0 * W)
    source.write("b", 0 * B)
    assert_array_equal(run(context, "model", X), 2 * (X @ W + B))


def test_the_short_way_reads_its_weights_once_at_its_first_call(path):
    b = B.copy()
    module = hs.Module.load(path, parameters=index_of(b=b))
    module(X)
    b[:] = 0
    assert_array_equal(module(X)[0], X @ W + B)


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_model_whose_weights_are_all_splats_runs(path, driver):
    module, index = hs.Module.load(path), hs.ParameterIndex()
    for weight in module.parameters:
        index.add_splat(weight.key, np.float32(0.5), 4 * np.prod(weight.shape))
    context = context_with(module, providers=[index.create_provider("model")], driver=driver)
    assert_array_equal(run(context, "model", X), X @ np.full_like(W, 0.5) + 0.5)


def test_bare_bytes_take_the_weights_type(path):
    assert_array_equal(hs.Module.load(path, parameters=index_of(w=(2 * W).tobytes()))(X)[0], X @ (2 * W) + B)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ({"w": W.T.copy()}, r'"w".*\[3, 4\].*\[4, 3\]'),
        ({"w": W.astype("i4")}, '"w".*int32.*float32'),
        ({"w": bytes(44)}, '"w".*44.*48'),
        ({"weight": W}, '"weight"'),
    ],
)
def test_a_weight_that_does_not_fit_is_an_error(path, weights, words):
    context = context_with(providers=[index_of(**weights).create_provider("model")])
    with pytest.raises(ValueError, match=words):
        context.register_module(hs.Module.load(path))
    assert context.lookup_module_by_name("model") is None
    with pytest.raises(ValueError, match=words):
        hs.Module.load(path, parameters=index_of(**weights))(X)


def test_keys_with_no_scope_may_be_meant_for_other_modules(path):
    context = context_with(path, providers=[index_of(other=W, b=2 * B).create_provider()])
    assert_array_equal(run(context, "model", X), X @ W + 2 * B)


def test_a_weight_that_may_not_be_read_is_an_error(path):
    index = hs.ParameterIndex()
    index.add_buffer("w", W.copy(), readable=False, writable=True)
    with pytest.raises(PermissionError, match='"w"'):
        context_with(path, providers=[index.create_provider("model")])


def test_parameters_are_an_index_a_provider_a_path_or_a_list(path, tmp_path):
    file = tmp_path / "weights.safetensors"
    safetensors.numpy.save_file({"w": 5 * W, "b": 6 * B}, file)
    for parameters, w, b in [
        ([], 1, 1),
        (index_of(w=2 * W), 2, 1),
        (provider("", w=3), 3, 1),
        (provider("model", b=4), 1, 4),
        (file, 5, 6),
        (str(file), 5, 6),
        ([index_of(w=2 * W), file], 2, 6),
        ((provider("", w=2, b=3), provider("model", w=4)), 4, 3),
    ]:
        assert_array_equal(hs.Module.load(path, parameters=parameters)(X)[0], X @ (w * W) + b * B)


def test_parameters_that_would_never_be_asked_are_refused(path):
    with pytest.raises(ValueError, match='scope is "other", but must be "model"'):
        hs.Module.load(path, parameters=provider("other", w=2))
