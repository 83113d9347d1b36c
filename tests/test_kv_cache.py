"""With a `q8_0` KV cache, logits are those of `transformers` when its keys and values are rounded to that format."""

import gguf
import hotshoe as hs
import numpy as np
import pytest
import torch
import transformers
from tiny_models import TOLERANCE, make_model, reference_logits, relative_error, save_folder, token_ids

SEQUENCES = [token_ids(12, seed=seed) for seed in range(21)]
BLOCK = 32


def round_to_q8_0(heads):
    """Moves each value to the nearest multiple of the scale that the `gguf` package gives its block.

    That package's codes are not used: it picks them before the scale is rounded to float16, so a few are a step off.
    """
    padded = torch.nn.functional.pad(heads, (0, -heads.shape[-1] % BLOCK))
    blocks = padded.reshape(-1, BLOCK).numpy()
    scales = gguf.quants.quantize(blocks, gguf.GGMLQuantizationType.Q8_0)[:, :2].view("<f2").astype(np.float32)
    return torch.from_numpy(np.rint(blocks / scales) * scales).reshape(padded.shape)[..., : heads.shape[-1]]


class RoundingCache(transformers.DynamicCache):
    def update(self, keys, values, *arguments, **keywords):
        return super().update(round_to_q8_0(keys), round_to_q8_0(values), *arguments, **keywords)


@pytest.mark.parametrize(
    ("architecture", "config"),
    [("llama", {"head_dim": 64}), ("qwen3", {"head_dim": 40}), ("mistral", {"sliding_window": 9})],
    ids=["two-blocks", "short-last-block", "half-block-window"],
)
def test_logits_match_transformers_with_rounded_keys_and_values(architecture, config, tmp_path):
    model = make_model(architecture, **config)
    with torch.inference_mode():
        expected = model(torch.tensor(SEQUENCES), cache=RoundingCache()).logits.numpy()
    unrounded = relative_error(reference_logits(model, SEQUENCES[0]), expected[0])
    assert unrounded > 100 * TOLERANCE

    with hs.Generator(save_folder(model, tmp_path), kv_cache="q8_0", prefill_chunk=7) as generator:
        errors = [
            relative_error(generator.logits(ids), logits) for ids, logits in zip(SEQUENCES, expected, strict=True)
        ]
    # In some sequences a value lies within float32's error of halfway between two codes, and may take either.
    assert np.median(errors) < TOLERANCE
    assert max(errors) < unrounded / 4
