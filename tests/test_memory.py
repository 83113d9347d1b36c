"""A load holds one copy of the weights, and closing gives it back. Each case has an interpreter of its own."""

import copy
import shutil

import pytest
from cache_cases import PATIENCE, linux_only, start_script
from test_models import unalign
from tiny_models import make_model, save_folder

pytestmark = linux_only

MEASURE = """
    def memory(name):
        return 1024 * int(open("/proc/self/status").read().split(name + ":")[1].split()[0])
"""


def run(source, *arguments):
    process = start_script(MEASURE + source, *arguments)
    output, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, errors) == (0, "")
    return [int(word) for word in output.split()]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Its weights take 130 MB and lie unaligned, which must cost no copy of them all."""
    model = make_model(hidden_size=512, intermediate_size=2048, num_hidden_layers=1)
    model.model.layers.extend(copy.deepcopy(model.model.layers[0]) for _ in range(7))
    model.config.num_hidden_layers = 8
    folder = save_folder(model, tmp_path_factory.mktemp("large"))
    unalign(folder / "model.safetensors")
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("settings", [{}, {"cache_dir": ":nocache"}], ids=str)
def test_packing_makes_no_second_copy_and_closing_frees_the_first(large, settings):
    source = f"""
    before = memory("VmRSS")
    generator = hs.Generator(sys.argv[1], threads=2, **{settings})
    stream, session = generator.stream([1, 2], max_tokens=2), generator.session()
    session.prefill([3])
    loaded = memory("VmRSS")
    generator.close()
    print(loaded - before, memory("VmHWM") - before, memory("VmRSS") - before)
    """
    loaded, peak, closed = (size / (large / "model.safetensors").stat().st_size for size in run(source, large))
    assert loaded > 0.95 and peak < 1.4
    assert closed < 0.25


def test_capsules_that_nobody_takes_leave_nothing_behind():
    source = """
    def drop(count):
        for index in range(count):
            hs.Tensor.from_array(bytearray(8)).__dlpack__(max_version=[None, (1, 0)][index % 2])
        return memory("RssAnon")
    before = drop(1000)
    print(drop(30_000) - before)
    """
    # The smallest allocation takes 32 bytes.
    assert run(source)[0] < 8 * 30_000
