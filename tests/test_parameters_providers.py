"""Providers, against NumPy's indexing."""

from concurrent.futures import ThreadPoolExecutor

import hotshoe as hs
import numpy as np
import pytest
import safetensors.numpy


def test_a_provider_sees_what_is_added_later():
    index = hs.ParameterIndex()
    provider = index.create_provider("model", max_concurrent_operations=2)
    assert (provider.scope, provider.max_concurrent_operations, provider.keys()) == ("model", 2, [])
    with pytest.raises(KeyError, match=r'scope "model".*"w"'):
        provider.load("w")
    index.add_buffer("w", np.int16([[1, 2]]))
    assert (provider.keys(), np.asarray(provider.load("w")).tolist()) == (["w"], [[1, 2]])


@pytest.mark.parametrize("mapped", [True, False])
@pytest.mark.parametrize("limit", [1, 3, None])
def test_rows_of_a_large_table(tmp_path, limit, mapped):
    rng, path = np.random.default_rng(0), tmp_path / "m.safetensors"
    table = rng.random((3000, 1001), "f4")
    safetensors.numpy.save_file({"table": table}, path)
    index = hs.ParameterIndex()
    index.load(path, writable=True, mmap=mapped)
    provider, rows, size = index.create_provider(max_concurrent_operations=limit), rng.permutation(3000)[:2000], 4004
    spans = [("table", row * size, place * size, size) for place, row in enumerate(rows)]

    found = np.empty((2000, 1001), "f4")
    provider.gather(iter(spans), found)
    assert np.array_equal(found, table[rows])
    provider.scatter(-found, spans)
    table[rows] *= -1
    provider.read("table", found, offset=7 * size)
    assert np.array_equal(found, table[7:2007])
    assert np.array_equal(safetensors.numpy.load_file(path)["table"], table)


@pytest.mark.parametrize(
    ("span", "error", "words"),
    [
        (("absent", 0, 0, 1), KeyError, r'spans\[1\].*"absent"'),
        (("locked", 0, 0, 1), PermissionError, r'spans\[1\].*"locked"'),
        (("w", 7, 0, 2), ValueError, r'spans\[1\].*"w".*2 bytes at offset 7.* 8'),
        (("w", 9, 0, 0), ValueError, "offset 9"),
        (("w", 0, 3, 2), ValueError, "buffer's end, at 4"),
        (("w", 2**64 - 1, 0, 2), ValueError, "past"),
        (("w", 0, 2**64 - 1, 2), ValueError, "past"),
        (("w", -1, 0, 1), ValueError, r"parameter_offset of spans\[1\] is -1"),
        (("w", 0, 0, 1.0), TypeError, r"length of spans\[1\]"),
        (("w", 0, 0), ValueError, r"spans\[1\] has 3 items"),
        ("w", TypeError, r"spans\[1\] has type str"),
    ],
)
def test_every_span_is_checked_before_any_byte_moves(span, error, words):
    parameter, buffer, index = bytearray(b"abcdefgh"), bytearray(b"1234"), hs.ParameterIndex()
    index.add_buffer("w", parameter, writable=True)
    index.add_buffer("locked", bytearray(8), readable=False)
    provider, spans = index.create_provider(), [("w", 0, 0, 2), span]
    for call in [lambda: provider.gather(spans, buffer), lambda: provider.scatter(buffer, spans)]:
        with pytest.raises(error, match=words) as caught:
            call()
        assert isinstance(caught.value, hs.Error)
        assert (parameter, buffer) == (b"abcdefgh", b"1234")


@pytest.mark.parametrize("source", ["buffer", "file", "range"])
def test_a_parameter_may_be_shifted_within_itself(tmp_path, source):
    values, path, index = (
        np.random.default_rng(0).integers(0, 256, 5 << 20, "u1"),
        tmp_path / "w.npy",
        hs.ParameterIndex(),
    )
    np.save(path, values)
    if source == "buffer":
        index.add_buffer("w", values.copy(), writable=True)
    elif source == "file":
        index.load(path, writable=True)
    else:
        handle = hs.FileHandle.open(path, writable=True)
        index.add_from_file_handle("w", handle, len(values), handle.length - len(values))
    provider, view = index.create_provider(), np.asarray(index.tensor("w"))
    provider.write("w", view[:-1], offset=1)
    provider.read("w", view[1:])
    assert np.array_equal(view[2:], values[:-2])


def test_buffers_must_be_contiguous_and_targets_writable():
    index = hs.ParameterIndex()
    index.add_buffer("w", bytearray(8), writable=True)
    provider, strided = index.create_provider(), np.zeros(8, "u1")[::2]
    with pytest.raises(ValueError, match=r"target .* contiguous"):
        provider.read("w", strided)
    with pytest.raises(ValueError, match=r"source .* contiguous"):
        provider.write("w", strided)
    with pytest.raises(PermissionError, match="target is not writable"):
        provider.read("w", b"1234")


def test_threads_share_an_index_and_a_provider():
    index = hs.ParameterIndex()
    provider = index.create_provider(max_concurrent_operations=2)

    def round_trip(number):
        key, values, found = str(number), np.full(100_000, number), np.empty(100_000, int)
        index.add_buffer(key, np.zeros_like(values), writable=True)
        provider.write(key, values)
        provider.read(key, found)
        return np.array_equal(found, values)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(round_trip, range(32)))
    assert len(index) == 32
