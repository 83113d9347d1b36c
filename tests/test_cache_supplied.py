"""The weight cache in a file that the caller has opened."""

import dataclasses
import fcntl
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import hotshoe as hs
import pytest
from cache_cases import entry_of, flip, linux_only, load, load_at_once, logits, resident, state, uncached
from tiny_models import make_model, save_gguf


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return [save_gguf(make_model(seed=seed), folder / f"{seed}.gguf") for seed in range(2)]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "entry").touch()
    return tmp_path / "entry"


@pytest.fixture
def file(path):
    with open(path, "r+b", buffering=0) as file:
        yield file


@pytest.mark.parametrize("mmap", [True, False])
def test_it_is_filled_once_in_place_of_the_folder_and_its_offset_stays(models, path, file, tmp_path, mmap):
    file.seek(7)
    settings = {"cache_dir": tmp_path / "unused", "mmap": mmap}
    assert load(models[0], "built", weight_cache_file=file, **settings).info["cache_path"] is None
    before = state(path)
    load(models[0], "hit", weight_cache_file=file.fileno(), **settings)
    assert state(path) == before and file.tell() == 7 and not (tmp_path / "unused").exists()


def test_it_is_duplicated(models, path):
    with open(path, "r+b") as file:
        settings = hs.Settings(weight_cache_file=file)
        assert {settings} == {hs.Settings(weight_cache_file=file.fileno())} != {hs.Settings()}
    load(models[0], "built", settings=settings)
    load(models[0], "hit", settings=dataclasses.replace(settings, threads=1))
    options = settings.resolve(models[0])
    assert options.cache_key and options.cache_path is None


def test_a_model_with_no_path_in_a_file_with_no_name(models):
    with open(models[0], "rb") as model, tempfile.TemporaryFile() as file:
        load(model, "built", weight_cache_file=file)
        load(model, "hit", weight_cache_file=file, cache_dir="")


@linux_only
def test_memory_and_a_file_that_is_open_for_appending(models, path):
    with open(os.memfd_create("entry"), "r+b") as memory, open(path, "a+b") as appending:
        for file in memory, appending:
            load(models[0], "built", weight_cache_file=file)
            load(models[0], "hit", weight_cache_file=file)


def test_what_else_it_holds_is_replaced(models, path, file):
    path.write_bytes(b"junk" * 1_000_000)
    for model, settings in (0, {}), (1, {}), (1, {"weights": "q8_0"}), (1, {"cache_suffix": "a"}), (0, {}):
        load(models[model], "built", weight_cache_file=file, **settings).close()
        load(models[model], "hit", weight_cache_file=file, **settings).close()


def test_a_half_written_or_damaged_one_is_repaired(models, path, file):
    load(models[0], "built", weight_cache_file=file).close()
    sound = path.read_bytes()
    unmarked = bytes(64) + sound[64:]
    for contents in unmarked, unmarked[: len(sound) // 2], sound[: len(sound) // 2], sound[:-4096] + bytes(4096):
        path.write_bytes(contents)
        load(models[0], "built", weight_cache_file=file).close()
        assert path.read_bytes() == sound
    flip(path, len(sound) // 2)
    load(models[0], "built", weight_cache_file=file)


def test_a_read_only_one_serves_but_is_never_written(models, path):
    with open(path, "rb") as file:
        load(models[0], "off", warning="not open for writing", weight_cache_file=file)
        assert path.read_bytes() == b""
        path.write_bytes(entry_of(models[0], "built", cache_dir=path.parent / "folder").read_bytes())
        before = state(path)
        load(models[0], "hit", weight_cache_file=file)
        load(models[1], "off", warning="not open for writing", weight_cache_file=file)
        assert state(path) == before


def test_one_that_cannot_hold_an_entry(models, path):
    reader, writer = os.pipe()
    with open(reader, "rb") as pipe, open(writer, "wb"), open(path, "wb") as blind, open(models[0], "r+b") as own:
        before = state(models[0])
        for file, cause in (pipe, "not a regular file"), (blind, "not open for reading"), (own, "model's own files"):
            load(models[0], "off", warning=cause, weight_cache_file=file)
        assert state(models[0]) == before


@linux_only
@pytest.mark.parametrize("outcome", ["built", "hit"])
def test_it_is_never_rewritten_while_it_is_mapped(models, path, file, outcome):
    if outcome == "hit":
        load(models[0], "built", weight_cache_file=file).close()
    first, before = load(models[0], outcome, weight_cache_file=file), state(path)
    assert resident(path)
    load(models[0], "hit", weight_cache_file=file).close()
    load(models[1], "off", warning="still uses", weight_cache_file=file)
    source = "report(hs.Generator(sys.argv[1], weight_cache_file=int(sys.argv[2])))"
    [child] = load_at_once(1, source, models[1], file.fileno(), pass_fds=[file.fileno()])
    assert child[:2] == ("off", uncached(models[1]))
    assert state(path) == before and logits(first) == uncached(models[0])
    first.close()
    load(models[1], "built", weight_cache_file=file)


@linux_only
def test_a_lock_that_is_never_released_does_not_hang_the_load(models, file):
    fcntl.flock(file, fcntl.LOCK_EX)
    load(models[0], "off", warning="is locked", weight_cache_file=file)


@linux_only
def test_processes_and_threads_that_share_one_descriptor_fill_it_once(models, file):
    source = "report(hs.Generator(sys.argv[1], weight_cache_file=int(sys.argv[2])))"
    reports = load_at_once(3, source, models[0], file.fileno(), pass_fds=[file.fileno()])
    assert {report[1:] for report in reports} == {(uncached(models[0]), "")}
    assert {"built"} <= {report[0] for report in reports} <= {"built", "hit"}

    with ThreadPoolExecutor(4) as pool:
        generators = list(pool.map(lambda _: hs.Generator(models[1], weight_cache_file=file), range(4)))
    assert sorted(generator.info["cache"] for generator in generators) == ["built", "hit", "hit", "hit"]
    assert {logits(generator) for generator in generators} == {uncached(models[1])}
