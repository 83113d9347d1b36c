"""The GGUF types that no kernel reads decode as in the gguf package, and run as the type that `info` names."""

import gguf
import hotshoe as hs
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from tiny_models import TOLERANCE, exact_logits, make_model, reference_logits, relative_error, save_gguf, token_ids

IDS = token_ids(20)
# What each runs as, and the RMS error that this may add to a matrix.
TYPES = {
    "tq1_0": ("q2_k", 0),
    "tq2_0": ("q2_k", 0),
    "iq1_s": ("q4_k", 0),
    "iq1_m": ("q6_k", 0),
    "iq2_xxs": ("q6_k", 0.01),
    "iq2_xs": ("q6_k", 0.01),
    "iq2_s": ("q6_k", 0.01),
    "iq3_xxs": ("q6_k", 0),
    "iq3_s": ("q4_k", 0),
    "nvfp4": ("q8_0", 0.007),
}


def random_blocks(block_type, shape, random):
    """Random bytes, but for scales that suit a model. They have 7 bits, so that 9 or 15 times one is a float16 too."""
    if block_type in (Type.TQ1_0, Type.TQ2_0):
        return gguf.quants.quantize(random.uniform(-0.12, 0.12, shape).astype("f4"), block_type)
    block_len, block_bytes = gguf.GGML_QUANT_SIZES[block_type]
    blocks = random.integers(256, size=(shape[0] * shape[1] // block_len, block_bytes), dtype="u1")
    if block_type == Type.NVFP4:
        blocks[:, :4] = random.integers(4, 20, size=(len(blocks), 4))
        return blocks.reshape(shape[0], -1)

    def set_scales(scales):
        bits = scales.astype("<f2").view("<u2") & 0xFFF0
        if block_type == Type.IQ1_M:
            blocks[:, 49::2] = blocks[:, 49::2] & 15 | (bits >> np.arange(0, 16, 4) & 15) << 4
        else:
            blocks[:, :2] = bits.view("u1")

    scales = random.uniform(0.5, 1.5, (len(blocks), 1))
    set_scales(scales)
    set_scales(scales * 0.09 / gguf.quants.dequantize(blocks, block_type).std())
    return blocks.reshape(shape[0], -1)


@pytest.fixture(scope="module", params=TYPES)
def case(request, tmp_path_factory):
    """The type's name, a file whose matrices all have it, and the logits of their decoded values."""
    block_type, random, blocks = Type[request.param.upper()], np.random.default_rng(0), {}
    model = make_model(hidden_size=256, intermediate_size=512, vocab_size=259, num_hidden_layers=1)
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            blocks[name] = (random_blocks(block_type, weight.shape, random), block_type)
            weight.copy_(torch.from_numpy(gguf.quants.dequantize(*blocks[name])))
    path = save_gguf(model, tmp_path_factory.mktemp("model") / "tiny.gguf", blocks)
    return request.param, path, reference_logits(model, IDS)


def check_as_stored(case, **settings):
    name, path, expected = case
    running, error = TYPES[name]
    with hs.Generator(path, kv_cache="float32", **settings) as generator:
        assert (generator.info["stored_weights"], generator.info["weights"]) == (name, running)
        assert generator.info["converted_weights"] == [(name, running)]
        # A token passes through nine matrices.
        assert relative_error(generator.logits(IDS), expected) < TOLERANCE + 9 * error


def test_on_the_cpu(case):
    check_as_stored(case, quantize_activations=False)


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("case", ["tq1_0", "iq3_s", "iq1_m"], indirect=True)
def test_on_the_gpu(case):
    check_as_stored(case, backend="gpu", activations="float32")


def test_other_weights_are_made_from_the_stored_values(case):
    _, path, expected = case
    assert relative_error(exact_logits(path, IDS, weights="float32"), expected) < TOLERANCE


def test_tensors_decode_to_the_bits_of_the_gguf_package(case):
    _, path, _ = case
    stored = next(tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == "output.weight")
    index = hs.ParameterIndex()
    index.load(path)
    decoded = index.tensor("output.weight").to("float32")
    assert decoded.tobytes() == gguf.quants.dequantize(stored.data, stored.tensor_type).astype("f4").tobytes()
