"""The weight cache in a folder: hits, keys, damage, faults and other processes."""

import os
import pickle
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import hotshoe as hs
import numpy as np
import pytest
from cache_cases import (
    IDS,
    PATIENCE,
    entry_of,
    finish,
    flip,
    linux_only,
    load,
    load_at_once,
    logits,
    overwrite_unnoticed,
    resident,
    start_script,
    state,
    uncached,
)
from module_models import context_with, index_of
from tiny_models import edit_json, edit_weights, make_model, save_folder, save_gguf

LARGE = {"hidden_size": 512, "intermediate_size": 2048, "vocab_size": 9001}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_folder(make_model(), tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Its largest tensors span several checksums and several writes, and quantizing it takes a while."""
    return save_folder(make_model(**LARGE), tmp_path_factory.mktemp("large"))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTSHOE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("settings", [{}, {"weights": "q4_k"}, {"mmap": False}, {"threads": 1}], ids=str)
def test_a_hit_writes_nothing(large, cache, settings):
    entry = entry_of(large, "built", **settings)
    before = state(cache)
    with load(large, "hit", **settings) as generator:
        assert (generator.info["cache_path"], generator.info["cache_reason"]) == (str(entry), None)
    assert state(cache) == before and list(cache.iterdir()) == [entry]


@linux_only
def test_an_entry_is_mapped_unless_mmap_is_off(large):
    entry = entry_of(large, "built")
    with load(large, "hit"):
        assert resident(entry) > 0.99 * entry.stat().st_size
    with load(large, "hit", mmap=False) as generator:
        assert resident(entry) is None
        os.truncate(entry, 0)
        assert logits(generator) == uncached(large)


@linux_only
def test_a_hit_reads_no_weight_of_the_source_not_even_a_copied_head(tmp_path):
    folder = save_folder(make_model(tie_word_embeddings=True, vocab_size=1 << 17), tmp_path / "tied")
    edit_weights(folder, lambda weights: weights | {"lm_head.weight": weights["model.embed_tokens.weight"]})
    source = folder / "model.safetensors"
    assert entry_of(folder, "built").stat().st_size < 0.6 * source.stat().st_size
    entry_of(folder, "hit")
    # Once the source has left the page cache, whatever touches it must read from the disk.
    with open(source, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    assert hs.Generator(folder).info["cache"] == "hit"
    assert 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - blocks) < source.stat().st_size / 2

    edit_weights(folder, lambda weights: weights | {"lm_head.weight": -weights["lm_head.weight"]})
    entry_of(folder, "built")
    entry_of(folder, "hit")


def test_only_the_settings_that_change_the_bytes_get_another_entry(model, cache, monkeypatch):
    variants = [{}, {"weights": "q8_0"}, {"weights": "int8"}, {"cache_suffix": "encoder"}, {"cache_suffix": "decoder"}]
    entries = [entry_of(model, "built", **settings) for settings in variants]
    assert [entry_of(model, "hit", **settings) for settings in variants] == entries
    assert len(set(entries)) == len(variants) and "encoder" in entries[3].name
    for settings in {"threads": 3}, {"context": 32}, {"kv_cache": "float32"}, {"quantize_activations": False}:
        assert entry_of(model, "hit", **settings) == entries[0]
    if hs.Settings().resolve(model).isa != "portable":
        monkeypatch.setenv("HOTSHOE_ISA", "portable")
        assert entry_of(model, "built") not in entries


def test_an_entry_of_other_settings_is_not_misread(model):
    entry = entry_of(model, "built", weights="float16")
    shutil.copy(entry_of(model, "built", weights="bfloat16"), entry)
    entry_of(model, "built", weights="float16")


def save_as(kind, seed, folder):
    """Gives the path to load."""
    folder.mkdir()
    if "gguf" in kind:
        return save_gguf(make_model(seed=seed), folder / "m.gguf", split_max_tensors=8 if "shards" in kind else 0)
    return save_folder(make_model(seed=seed), folder, max_shard_size="100KB" if "shards" in kind else "1GB")


@pytest.mark.parametrize("kind", ["folder", "folder of shards", "gguf", "gguf shards"])
def test_other_weights_of_the_same_size_and_mtime_replace_the_entry(kind, tmp_path, cache):
    path, _ = save_as(kind, 0, tmp_path / "first"), save_as(kind, 1, tmp_path / "second")
    entry, answers = entry_of(path, "built"), {uncached(path)}
    files = [file for file in (tmp_path / "first").iterdir() if file.suffix != ".json"]
    assert (len(files) > 1) == ("shards" in kind)
    for file in files:
        overwrite_unnoticed(file, (tmp_path / "second" / file.name).read_bytes())
        assert entry_of(path, "built") == entry_of(path, "hit") == entry
        answers.add(uncached(path))
    assert len(answers) == len(files) + 1 and list(cache.iterdir()) == [entry]


def test_every_name_of_a_model_finds_one_entry(tmp_path, monkeypatch):
    entry = entry_of(save_as("gguf shards", 0, tmp_path / "real"), "built")
    (tmp_path / "link").symlink_to("real")
    monkeypatch.chdir(tmp_path)
    for shard in Path("link").iterdir():
        assert entry_of(shard, "hit") == entry


def test_a_changed_config_is_heeded(tmp_path):
    folder = save_folder(make_model(), tmp_path / "model")
    entry_of(folder, "built")
    before = uncached(folder)
    edit_json(folder / "config.json", rms_norm_eps=0.5)
    entry_of(folder, "hit")
    assert uncached(folder) != before


def test_damage_anywhere_is_repaired(model):
    entry = entry_of(model, "built")
    sound = entry.read_bytes()
    table = sound.rindex(b'{"model"')
    header, data = range(0, 64, 4), range(64, table, table // 23)
    for offset in [*header, *data, table - 1, table, table + 50, -200, -1]:
        flip(entry, offset)
        with load(model, "built") as generator:
            assert generator.info["cache_reason"].startswith("the entry")
        assert entry.read_bytes() == sound


@pytest.mark.parametrize("mmap", [True, False])
def test_a_zeroed_truncated_or_lengthened_entry_is_repaired(large, mmap):
    entry = entry_of(large, "built", mmap=mmap)
    sound = entry.read_bytes()
    half, piece = len(sound) // 2, 9 << 20
    zeroed = [sound[:half].ljust(len(sound), b"\0"), sound[:piece] + bytes(4096) + sound[piece + 4096 :]]
    for damaged in *zeroed, b"", sound[:10], sound[:half], sound[:-1], sound + b"\0":
        entry.write_bytes(damaged)
        entry_of(large, "built", mmap=mmap)
        assert entry.read_bytes() == sound


def test_an_entry_of_another_format_is_rebuilt(model):
    flip(entry_of(model, "built"), 9)
    assert "format 257, not 1" in load(model, "built").info["cache_reason"]


def test_an_open_model_outlives_its_entry(tmp_path, cache):
    path, other = save_as("gguf", 0, tmp_path / "first"), save_as("gguf", 1, tmp_path / "second")
    generator, expected = load(path, "built"), uncached(path)
    other.replace(path)
    entry_of(path, "built")
    shutil.rmtree(cache)
    assert logits(generator) == expected != uncached(path)


def test_processes_that_load_at_once(large, cache):
    reports = load_at_once(3, "report(hs.Generator(sys.argv[1], weights='q4_k'))", large)
    assert {report[1:] for report in reports} == {(uncached(large, weights="q4_k"), "")}
    assert {"built"} <= {report[0] for report in reports} <= {"built", "hit"}
    assert list(cache.iterdir()) == [entry_of(large, "hit", weights="q4_k")]


def stop_while_writing(process, folder):
    """Lets the process run in short steps, until it has written some of a file in `folder`."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        process.send_signal(signal.SIGSTOP)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]), "it ended first"
        links = Path(f"/proc/{process.pid}/fd").iterdir()
        if any(os.readlink(link).startswith(f"{folder}/") and link.stat().st_size for link in links):
            return
        process.send_signal(signal.SIGCONT)
        time.sleep(0.002)
    pytest.fail("it never wrote")


@linux_only
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_kill_or_ctrl_c_during_the_write_leaves_nothing(large, cache, ending):
    process = start_script("hs.Generator(sys.argv[1], weights='q4_k', threads=1)", large)
    stop_while_writing(process, cache)
    # Python looks for signals only ten times a second.
    time.sleep(0.2)
    process.send_signal(ending)
    process.send_signal(signal.SIGCONT)
    _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == -ending and ("KeyboardInterrupt" in errors) == (ending == signal.SIGINT)
    # Where a file system has no unnamed files, the leftover of a kill stays until the next write.
    assert [file.suffix for file in cache.iterdir()] in ([], [".part"] * (ending == signal.SIGKILL))
    assert [entry_of(large, "built", weights="q4_k")] == list(cache.iterdir())


@linux_only
def test_a_write_that_fails_halfway_gives_an_uncached_run(large, cache):
    process = start_script("report(hs.Generator(sys.argv[1], weights='q4_k', threads=1))", large)
    stop_while_writing(process, cache)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    process.send_signal(signal.SIGCONT)
    outcome, answer, errors = finish(process)
    assert (outcome, answer) == ("off", uncached(large, weights="q4_k"))
    assert "CacheWarning" in errors and "File too large" in errors and not list(cache.iterdir())


def test_a_limit_on_file_size_does_not_kill(model, cache):
    source = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        report(hs.Generator(sys.argv[1]))
    """
    outcome, answer, errors = finish(start_script(source, model))
    assert (outcome, answer) == ("off", uncached(model)) and "only 50000" in errors and not list(cache.iterdir())


@linux_only
@pytest.mark.parametrize(("options", "cause"), [("size=100k", "the disk has only"), ("ro", "Read-only file system")])
def test_a_full_or_read_only_disk(model, cache, options, cause):
    """The small file system exists only for the one process, in a namespace of its own."""
    cache.mkdir()
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'mount -t tmpfs -o {options} none "$0" && exec "$@"']
    if not shutil.which("unshare") or subprocess.run([*mount, cache, "true"], capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    outcome, answer, errors = finish(start_script("report(hs.Generator(sys.argv[1]))", model, within=[*mount, cache]))
    assert (outcome, answer) == ("off", uncached(model)) and cause in errors


def test_a_folder_that_cannot_be_made_or_written(model, tmp_path):
    (tmp_path / "file").write_text("mine")
    load(model, "off", warning=str(tmp_path / "file"), cache_dir=tmp_path / "file")
    load(model, "off", warning="Not a directory", cache_dir=tmp_path / "file" / "below")
    assert (tmp_path / "file").read_text() == "mine"
    Path(hs.Settings().resolve(model).cache_path).mkdir(parents=True)
    assert load(model, "off", warning="Is a directory").info["cache_path"] is None
    assert len(list((tmp_path / "cache").iterdir())) == 1


def test_an_entry_is_no_more_readable_than_its_model(tmp_path):
    path = save_as("gguf", 0, tmp_path / "model")
    path.chmod(0o600)
    assert entry_of(path, "built").stat().st_mode & 0o777 == 0o600


def test_nocache_turns_everything_off(model, cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open("supplied", "w+b") as file:
        info = load(model, "off", cache_dir=":nocache", weight_cache_file=file).info
    assert info["cache_path"] is None and ":nocache" in info["cache_reason"]
    monkeypatch.setenv("HOTSHOE_CACHE", ":nocache")
    load(model, "off")
    assert [(file.name, file.stat().st_size) for file in tmp_path.iterdir()] == [("supplied", 0)]
    assert entry_of(model, "built", cache_dir="relative").parent == tmp_path / "relative"


@linux_only
def test_the_default_folder_is_the_users(model, tmp_path, monkeypatch):
    monkeypatch.delenv("HOTSHOE_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert entry_of(model, "built").parent == tmp_path / ".cache" / "hotshoe"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert entry_of(model, "built").parent == tmp_path / "xdg" / "hotshoe"


@pytest.mark.parametrize("kind", ["folder", "gguf"])
def test_an_empty_cache_dir_is_the_models_own_folder_and_has_no_bound(kind, tmp_path, cache, monkeypatch):
    monkeypatch.setenv("HOTSHOE_CACHE_LIMIT", "1")
    path, folder = save_as(kind, 0, tmp_path / "model"), tmp_path / "model"
    own = list(folder.iterdir())
    entries = [entry_of(path, "built", cache_dir="", weights=weights) for weights in (None, "q8_0")]
    assert entry_of(path, "hit", cache_dir="") == entries[0]
    assert set(folder.iterdir()) == {*own, *entries} and not cache.exists()
    moved = folder.rename(tmp_path / "moved")
    assert entry_of(moved / path.relative_to(folder), "hit", cache_dir="") == moved / entries[0].name


def test_a_model_with_no_path(tmp_path, cache):
    with open(save_as("gguf", 0, tmp_path / "model"), "rb") as file:
        assert "no path" in load(file, "off").info["cache_reason"] and not cache.exists()
        for attempt in lambda: hs.Generator(file, cache_dir=""), lambda: hs.Settings(cache_dir="").resolve(file):
            with pytest.raises(ValueError, match=r"cache_dir .* has no path"):
                attempt()


def test_weights_from_a_provider_bypass_the_cache(model, cache):
    ids, ones = np.array(IDS, "i4"), index_of(**{"model.norm.weight": np.ones(64, "f4")})

    def answer(**arguments):
        return np.asarray(hs.Module.load(model, **arguments)(ids)[0]).tobytes()

    replaced = answer(parameters=ones, cache_dir=":nocache")
    assert answer(parameters=ones) == replaced and not cache.exists()
    assert answer() == uncached(model) != replaced
    before = state(cache)
    assert answer(parameters=ones) == replaced
    context = context_with(hs.Module.load(model, name="m"), providers=[ones.create_provider()])
    assert np.asarray(context.lookup_module_by_name("m")(ids)[0]).tobytes() == replaced
    entry_of(model, "hit")
    assert state(cache) == before


def test_resolve_names_the_entry_and_writes_nothing(model, cache):
    options = hs.Settings(weights="q8_0", threads=3).resolve(model)
    assert not cache.exists()
    assert (options.weights, options.threads, options.context, options.cache_dir) == ("q8_0", 3, 256, str(cache))
    assert f"cache_key: {options.cache_key}\ncache_path: {options.cache_path}" in str(options)
    entry = entry_of(model, "built", weights="q8_0")
    assert options.cache_path == str(entry)
    assert int.from_bytes(entry.read_bytes()[16:32], "little") == int(options.cache_key, 16)

    stored, off = hs.Settings().resolve(model), hs.Settings(cache_dir=":nocache").resolve(model)
    assert stored.weights == "float32" and stored.cache_key != options.cache_key
    assert (off.cache_key, off.cache_path) == (None, None) and ":nocache" in off.cache_reason
    with pytest.raises(ValueError, match="context is 257"):
        hs.Settings(context=257).resolve(model)


def test_the_cache_settings_are_values_and_are_checked(tmp_path):
    settings = hs.Settings(cache_dir=tmp_path, cache_suffix="a")
    assert settings == hs.Settings(cache_dir=str(tmp_path), cache_suffix="a") == pickle.loads(pickle.dumps(settings))
    for suffix in "../up", "a\\b", "a\0", "x" * 101:
        with pytest.raises(ValueError, match="cache_suffix is"):
            hs.Settings(cache_suffix=suffix)
    for name, value in ("cache_dir", 3), ("cache_suffix", 3), ("weight_cache_file", "a path"):
        with pytest.raises(TypeError, match=name):
            hs.Settings(**{name: value})
    with pytest.raises(ValueError, match="not an open file"):
        hs.Settings(weight_cache_file=-1)
