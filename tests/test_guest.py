"""Each class of model leaves the process that hosts it as it found it."""

import subprocess
import sys
import textwrap

import pytest
import transformers
from speech_models import tiny_whisper
from tiny_encoders import make
from tiny_models import make_model, save_folder

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")

# How to use each, with a result that can be compared.
USES = {
    "Generator": "model.generate([5, 6, 7], max_tokens=8).token_ids",
    "Encoder": "model.embed([[5, 6, 7] * 30] * 4).tolist()",
    "Transcriber": "model.transcribe(numpy.sin(numpy.arange(8000.0)), beam_size=1, temperature=0).text",
}


@pytest.fixture(scope="module", params=USES)
def run(request, tmp_path_factory):
    """Runs a script that has `load()` and `use(model)` in a process of its own, and gives what it prints."""
    kind, folder = request.param, tmp_path_factory.mktemp("guest")
    if kind == "Transcriber":
        tiny_whisper(folder)
    else:
        save_folder(make_model() if kind == "Generator" else make("bert", transformers.AutoModel), folder)
    preamble = f"""
        import os, time, hotshoe, numpy, psutil
        load = lambda **settings: hotshoe.{kind}({str(folder)!r}, threads=2, **settings)
        use = lambda model: {USES[kind]}
    """

    def run(script):
        source = textwrap.dedent(preamble) + textwrap.dedent(script)
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", source]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    return run


def test_an_idle_model_takes_no_processor_time_and_works_after_a_fork(run):
    script = """
        model = load()
        expected = use(model)
        time.sleep(0.3)
        before = time.process_time()
        time.sleep(0.5)
        print(time.process_time() - before, flush=True)
        if os.fork() == 0:
            os._exit(use(model) != expected)
        print(os.wait()[1], use(model) == expected)
    """
    spent, *after_fork = run(script)
    assert float(spent) < 0.01
    assert after_fork == ["0", "True"]


def test_a_hundred_loads_leave_no_memory_files_or_threads_behind(run):
    script = """
        process = psutil.Process()
        def cycle(count):
            for index in range(count):
                with load() as model:
                    if index % 10 == 0:
                        use(model)
            time.sleep(0.2)
            return numpy.array([process.memory_info().rss, process.num_fds(), process.num_threads()])
        before = cycle(20)
        print(*(cycle(100) - before))
    """
    memory, files, threads = map(int, run(script))
    assert memory < 4 << 20
    assert files == 0
    assert threads <= 0


def test_weights_over_the_memory_limit_are_refused_before_any_is_packed(run, tmp_path):
    script = f"""
        try:
            load(memory_limit=10_000, cache_dir={str(tmp_path)!r})
        except MemoryError as error:
            print("the weights take" in str(error))
    """
    assert run(script) == ["True"]
    assert not list(tmp_path.iterdir())
