"""Real models match ONNX Runtime while their shapes change. benchmarks/onnx_accuracy.py runs the large ones."""

from pathlib import Path

import hotshoe as hs
import huggingface_hub
import numpy as np
import pytest
from onnx_accuracy import agrees, differences
from onnx_files import DOWNLOADS, EXPORTS, export


def downloaded(name):
    return Path(huggingface_hub.hf_hub_download(*DOWNLOADS[name]))


@pytest.mark.parametrize("name", ["minilm", "minilm-int8"])
def test_minilm(name):
    assert agrees(name, differences(name, downloaded(name)))


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("name", EXPORTS)
def test_what_pytorch_exports(tmp_path, name, dynamo):
    export(name, path := tmp_path / "model.onnx", dynamo=dynamo, tiny=True)
    assert agrees(name, differences(name, path))
    assert agrees(name, differences(name, path, fuse=False))


@pytest.mark.parametrize("name", ["minilm", "minilm-int8"])
def test_a_model_whose_weights_are_all_splats_runs(name):
    path, index = downloaded(name), hs.ParameterIndex()
    for spec in hs.Module.load(path).parameters:
        one = np.ones((), str(spec.dtype))
        index.add_splat(spec.key, one, one.nbytes * int(np.prod(spec.shape)))
    ids = np.arange(10).reshape(2, 5)
    (states,) = hs.Module.load(path, parameters=index)(ids, np.ones_like(ids), np.zeros_like(ids))
    # All features are alike, so the last norm leaves only its bias.
    np.testing.assert_allclose(states, np.ones((2, 5, 384)), atol=1e-3)
