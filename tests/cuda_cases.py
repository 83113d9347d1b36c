"""Values and layouts that the CUDA tests share between the driver's double and real hardware."""

import hotshoe as hs
import ml_dtypes
import numpy as np

INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", "")]
PLAIN_TYPES = ["bool", *INTEGERS, "float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"]


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def hard_values(name):
    """Every bit pattern of a type of up to 16 bits. Of a wider one: ties and their neighbours, limits, and noise."""
    dtype = numpy_dtype(name)
    bits, width = np.dtype(f"u{dtype.itemsize}"), 8 * dtype.itemsize
    if width <= 16:
        return np.arange(1 << width).astype(bits).view(dtype)
    if dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            # Half of a last place further lies a tie. Those of the 8-bit floats are values of float16.
            halves = np.arange(1 << 15, dtype="u2").view("f2").astype(dtype)
            brains = (np.arange(0, 1 << 16, dtype="u4") << 15).view("f4").astype(dtype)
            centres = np.concatenate([halves, halves[:-1] / 2 + halves[1:] / 2, brains]).view(bits)
        singles = (np.arange(1, 255, dtype="u4") << 23).view("f4").astype(dtype).view(bits)
        centres = np.concatenate([centres, singles - bits.type(1 << 28)]) if width == 64 else centres
    else:
        pairs = [(1 << high) + odd * (1 << low) for high in range(width) for low in range(high) for odd in (1, 3)]
        centres = np.array([value % (1 << width) for value in [0, 1 << width - 1, *pairs]], bits)
        centres = np.concatenate([centres, -centres])
    noise = np.random.default_rng(0).integers(0, 1 << width, 50_000, bits)
    values = np.concatenate([centres - 1, centres, centres + 1, noise])
    return np.concatenate([values, values[::7] ^ bits.type(1 << width - 1)]).view(dtype)


def assert_casts_as_on_the_cpu(source, device):
    values = hard_values(source)
    on_cpu = hs.Tensor.from_array(values)
    on_device = on_cpu.to_device(device)
    for target in PLAIN_TYPES:
        result = on_device.to(target)
        assert (result.dtype, f"{result.device}:{result.device_index}") == (target, device)
        bits = f"u{numpy_dtype(target).itemsize}"
        found, wanted = (np.frombuffer(tensor.tobytes(), bits) for tensor in (result, on_cpu.to(target)))
        wrong = np.flatnonzero(found != wanted)[:5]
        assert not len(wrong), f"{source} {values[wrong]} to {target} has bits {found[wrong]}, not {wanted[wrong]}"


def random_view(random, base):
    """Any transposition, slicing and broadcast of `base`."""
    steps = random.choice([1, 1, 1, 2, 3, -1, -2], base.ndim)
    starts = [random.integers(size) if random.random() < 0.3 else None for size in base.shape]
    view = base[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
    view = np.broadcast_to(view, (2, *view.shape)) if random.random() < 0.3 else view
    return view.transpose(random.permutation(view.ndim)) if random.random() < 0.6 else view


def fetch(tensor):
    return np.asarray(tensor.to_device("cpu"))
