"""A built-in language model as a module: its functions, its weights and its state."""

import hotshoe as hs
import numpy as np
import pytest
from module_models import DRIVERS, context_with, index_of, run
from numpy.testing import assert_array_equal
from tiny_models import TOLERANCE, make_model, reference_logits, relative_error, save_folder, save_gguf, token_ids

IDS = np.array(token_ids(40), "i4")
EXACT = hs.Settings(kv_cache="float32", quantize_activations=False)


@pytest.fixture(scope="module")
def model():
    return make_model()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return save_folder(model, tmp_path_factory.mktemp("models") / "tiny")


def step(context, ids, start):
    """The logits of the next tokens of the sequence that lies in pages 5 and 2."""
    rows = np.arange(len(ids), dtype="i4")
    arguments = {
        "tokens": ids,
        "positions": start + rows,
        "page_starts": 0 * rows,
        "page_table": np.array([5, 2], "i4"),
        "logit_rows": rows,
    }
    return np.asarray(context.invoke(context.resolve_function("tiny.step"), arguments).result()["logits"])


def test_it_has_the_documented_functions_and_the_models_weights(model, folder):
    module = hs.Module.load(folder)
    assert module.name == "tiny"
    assert {function.name: str(function.signature) for function in module.functions} == {
        "main": "(token_ids: int32[tokens]) -> (logits: float32[tokens, 256])",
        "step": "(tokens: int32[tokens], positions: int32[tokens], page_starts: int32[tokens], "
        "page_table: int32[pages], logit_rows: int32[logit_rows]) -> (logits: float32[logit_rows, 256])",
        "copy_pages": "(copies: int32[copies, 2]) -> ()",
    }
    shapes = {key: tuple(weight.shape) for key, weight in model.named_parameters()}
    assert {weight.key: weight.shape for weight in module.parameters} == shapes


@pytest.mark.parametrize("settings", [{}, {"weights": "q8_0"}, {"weights": "q4_0", "prefill_chunk": 7}])
def test_main_gives_the_bits_of_a_generators_logits(model, folder, tmp_path, settings):
    for path in folder, save_gguf(model, tmp_path / "tiny.gguf"):
        expected = hs.Generator(path, **settings).logits(IDS)
        assert hs.Module.load(path, **settings)(IDS)["logits"].tobytes() == expected.tobytes()


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_replaced_weight_gives_the_changed_models_logits(folder, driver):
    changed, key = make_model(), "model.layers.1.mlp.down_proj.weight"
    weight = changed.get_parameter(key).neg_().numpy()
    module = hs.Module.load(folder, settings=EXACT)
    context = context_with(module, providers=[index_of(**{key: weight}).create_provider("tiny")], driver=driver)
    expected = reference_logits(changed, IDS.tolist())
    weight[:] = 0
    assert relative_error(run(context, "tiny", IDS), expected) < TOLERANCE < relative_error(module(IDS)[0], expected)


def test_it_runs_on_splats_alone(folder):
    flat, index = make_model(), hs.ParameterIndex()
    for key, weight in flat.named_parameters():
        index.add_splat(key, np.float32(0.125), weight.fill_(0.125).numpy().nbytes)
    (logits,) = hs.Module.load(folder, parameters=index, settings=EXACT)(IDS)
    assert relative_error(logits, reference_logits(flat, IDS.tolist())) < TOLERANCE


@pytest.mark.parametrize("driver", DRIVERS)
def test_each_context_has_a_kv_cache_of_its_own(folder, driver):
    module, sequences = hs.Module.load(folder), [IDS, IDS[::-1]]
    contexts = [context_with(module, driver=driver) for _ in sequences]
    heads = [step(context, ids[:35], 0) for context, ids in zip(contexts, sequences, strict=True)]
    for context, ids, head in zip(contexts, sequences, heads, strict=True):
        whole = run(context, "tiny", ids)
        run(context, "tiny", 0 * ids)
        assert_array_equal(np.concatenate([head, step(context, ids[35:], 35)]), whole)


@pytest.mark.parametrize(
    ("ids", "words"), [([1, 256], "256"), ([-1], "-1"), ([], "0 tokens"), (257 * [0], "257 tokens")]
)
def test_tokens_that_the_model_cannot_take_are_named(folder, ids, words):
    with pytest.raises(ValueError, match=f"`token_ids` has {words}"):
        hs.Module.load(folder)(np.array(ids, "i4"))
