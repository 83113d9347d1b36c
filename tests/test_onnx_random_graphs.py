"""Random graphs give ONNX Runtime's results, fused or not, while the shapes and contents of their arguments change."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_cases import assert_same, function, session
from onnx_random import RandomGraph

# Each batch and its tokens. A shape that returns has other contents.
SHAPES = [(2, 3), (3, 2), (2, 3), (1, 1), (4, 4), (2, 3)]


@pytest.mark.parametrize("seed", range(80))
def test_like_onnx_runtime(seed):
    graph = RandomGraph(seed)
    peer, calls = session(graph.model), {fuse: function(graph.model, fuse=fuse) for fuse in [True, False]}
    for shape in SHAPES:
        arguments = graph.arguments(*shape)
        wanted = peer.run(None, arguments)
        for fuse, call in calls.items():
            for ours, theirs in zip(call(arguments), wanted, strict=True):
                largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
                assert_same([ours], [theirs], 0, 2e-5 * largest, f"for {shape} with fuse={fuse},")


@pytest.mark.parametrize("seed", range(6))
def test_overlapping_calls_with_more_shapes_than_are_kept(seed):
    graph = RandomGraph(seed)
    calls = [graph.arguments(batch, tokens) for batch in range(1, 7) for tokens in range(1, 7)]
    wanted = list(map(function(graph.model), calls))
    with ThreadPoolExecutor(3) as pool:
        for ours, alone in zip(pool.map(function(graph.model), calls * 2), wanted * 2, strict=True):
            assert_same(ours, alone, 0, 0)
