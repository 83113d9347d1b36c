"""The weight cache's size bound, `hotshoe cache`, and the cache's flags."""

import fcntl
import json
import shutil
import subprocess

import pytest
from cache_cases import entry_of, flip, load, logits, state, uncached
from tiny_models import make_model, save_folder


@pytest.fixture(scope="module")
def model(tmp_path_factory, byte_tokenizer):
    folder = save_folder(make_model(), tmp_path_factory.mktemp("tiny"))
    byte_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTSHOE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def hotshoe(hotshoe_command):
    def run(*arguments, status=0, errors=""):
        done = subprocess.run([hotshoe_command, *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == status and done.stderr.startswith(errors) and bool(done.stderr) == bool(errors)
        return done.stdout

    return run


def add_strangers(entry):
    """Puts files that only look like ours beside `entry`, and gives them."""
    folder = entry.parent
    copies = [folder / name for name in (f"my-{entry.name}", f"{entry.name}.bak", "a.hotshoe", "a.hotshoe.b.part")]
    for copy in copies:
        shutil.copy(entry, copy)
    (folder / "below").mkdir()
    shutil.copy(entry, folder / "below")
    return {*copies, folder / "below"}


def add_leftover(entry, letters):
    return shutil.copy(entry, entry.with_name(f"{entry.name}.{letters}.part"))


def test_the_least_recently_used_entry_is_evicted(model, cache, monkeypatch, hotshoe):
    a, b, c = (entry_of(model, "built", cache_suffix=suffix) for suffix in "abc")
    strangers = add_strangers(a)
    monkeypatch.setenv("HOTSHOE_CACHE_LIMIT", f"{3.5 * a.stat().st_size / 1000} kB")
    with load(model, "hit", cache_suffix="b") as evicted:
        entry_of(model, "hit", cache_suffix="c")
        entry_of(model, "hit", cache_suffix="a")
        assert [entry["path"] for entry in json.loads(hotshoe("cache", "list", "--json"))] == [str(a), str(c), str(b)]
        d = entry_of(model, "built", cache_suffix="d")
        assert set(cache.iterdir()) == {a, c, d, *strangers}
        assert logits(evicted) == uncached(model)
    entry_of(model, "built", cache_suffix="b")
    assert set(cache.iterdir()) == {a, b, d, *strangers}
    flip(b, 100)
    entry_of(model, "built", cache_suffix="b")
    assert set(cache.iterdir()) == {a, b, d, *strangers}


@pytest.mark.parametrize(("limit", "cause"), [("0.1MB", "allows 100000"), ("lots", "must be a size"), ("-1", "a size")])
def test_an_entry_over_the_bound_evicts_nothing(model, cache, monkeypatch, limit, cause):
    entry_of(model, "built", weights="q8_0")
    before = state(cache)
    monkeypatch.setenv("HOTSHOE_CACHE_LIMIT", limit)
    load(model, "off", warning=cause)
    assert state(cache) == before


def test_a_write_removes_the_leftovers_of_killed_writers_only(model, cache):
    entry = entry_of(model, "built")
    add_leftover(entry, "killed")
    with open(live := add_leftover(entry, "living"), "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert {entry, live, entry_of(model, "built", weights="q8_0")} == set(cache.iterdir())


def test_list_and_clear(model, cache, hotshoe, tmp_path):
    assert hotshoe("cache", "list") == f"0 entries (0 B) in {cache}\n"
    assert hotshoe("cache", "clear", "--json") == "[]\n" and not cache.exists()
    damaged, entry = entry_of(model, "built"), entry_of(model, "built", weights="q8_0")
    flip(damaged, 0)
    leftover, strangers = add_leftover(entry, "killed"), add_strangers(entry)

    listed = {item["path"]: item for item in json.loads(hotshoe("cache", "list", "--json"))}
    assert listed.keys() == {str(entry), str(damaged), str(leftover)} and listed[str(damaged)]["model"] is None
    item = listed[str(entry)]
    assert (item["model"], item["size"]) == (str(model), entry.stat().st_size) and "weights=q8_0" in item["settings"]
    text = hotshoe("cache", "list")
    assert str(model) in text and entry.name in text and text.splitlines()[-1].startswith("3 entries")
    assert hotshoe("cache", "clear", "--cache-dir", tmp_path).startswith("Removed 0 entries")

    with load(model, "hit", weights="q8_0") as generator:
        assert hotshoe("cache", "clear").startswith("Removed 3 entries")
        assert logits(generator) == uncached(model, weights="q8_0")
    assert set(cache.iterdir()) == strangers and (cache / "below" / entry.name).exists()
    hotshoe("cache", "list", "--cache-dir", ":nocache", status=1, errors="error: cache_dir is")
    hotshoe("cache", "clear", "--cache-dir", entry.with_name("a.hotshoe"), status=1, errors="error: ")


def test_the_flags(model, cache, hotshoe, tmp_path):
    def run(*flags, **expected):
        return hotshoe("run", own, "Hi", "-n", 8, "--json", *flags, **expected)

    own = shutil.copytree(model, tmp_path / "own")
    expected = run("--cache-dir", ":nocache", "--weight-cache-file", tmp_path / "file")
    assert not cache.exists() and not (tmp_path / "file").exists()
    for flags, settings in [
        (["--weight-cache-file", tmp_path / "file"], None),
        (["--cache-dir", tmp_path / "other"], {"cache_dir": tmp_path / "other"}),
        (["--cache-dir", ""], {"cache_dir": ""}),
        (["--cache-suffix", "-a"], {"cache_suffix": "-a"}),
    ]:
        assert run(*flags) == run(*flags) == expected
        with open(tmp_path / "file", "rb") as file:
            load(own, "hit", **settings or {"weight_cache_file": file})
    for flag in "--cache-dir", "--weight-cache-file":
        assert run(flag, tmp_path / "file" / "below", errors="warning: the weight cache cannot be used") == expected
