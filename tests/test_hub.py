"""Loading by hub id: what is downloaded, the cache that Python shares, refusals, and bad networks."""

import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import hotshoe as hs
import huggingface_hub
import numpy as np
import pytest
from mock_hub import TOKEN, MockHub
from tiny_models import edit_json, make_model, reference_logits, relative_error, save_folder, save_gguf, token_ids

IDS = token_ids(8)
WEIGHTS = "model.safetensors"
TOKENIZER = ["tokenizer.json", "tokenizer_config.json"]
NEEDED = sorted(["config.json", "generation_config.json", WEIGHTS, *TOKENIZER])


@pytest.fixture(scope="module")
def models():
    return [make_model(seed=seed) for seed in range(2)]


@pytest.fixture
def folder(models, byte_tokenizer, tmp_path):
    """The first model's repository, with files that no load needs."""
    folder = save_folder(models[0], tmp_path / "repository")
    byte_tokenizer().save_pretrained(folder)
    (folder / "chat_template.jinja").unlink()
    for name in ["README.md", "pytorch_model.bin", "consolidated.safetensors"]:
        (folder / name).write_text(name)
    return folder


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, and none of the user's own hub or proxy settings."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGINGFACE_", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home é"))
    return tmp_path / "home é" / "hub"


@pytest.fixture
def hub(folder, cache, monkeypatch):
    hub = MockHub()
    hub.commit = hub.publish("owner/tiny", folder)
    monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
    yield hub
    hub.close()


@pytest.fixture
def dead_url():
    """An address of this test's own, at which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


def assert_loads(model, name="owner/tiny", **keywords):
    with hs.Generator(name, kv_cache="float32", **keywords) as generator:
        assert relative_error(generator.logits(IDS), reference_logits(model, IDS)) < 1e-4


def test_only_the_needed_files_are_downloaded_and_only_once(hub, models):
    assert_loads(models[0])
    assert hub.downloaded() == NEEDED
    assert_loads(models[0])
    assert hub.downloaded() == []


def test_a_tokenizer_needs_no_weights(hub):
    tokenizer = hs.Tokenizer.load("owner/tiny")
    assert tokenizer.decode(tokenizer.encode("héllo")) == "héllo"
    assert WEIGHTS not in hub.downloaded()


def test_sentence_modules_are_downloaded_without_other_copies(hub, folder, models):
    wanted = ["1_Pooling/config.json", "2_Dense/config.json", f"2_Dense/{WEIGHTS}", "preprocessor_config.json"]
    wanted += ["config_sentence_transformers.json", "sentence_bert_config.json"]
    unwanted = ["2_Dense/pytorch_model.bin", "onnx/config.json", "onnx/model.onnx", f"old/{WEIGHTS}", "vocab.txt"]
    for name in wanted + unwanted:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps({"name": name}))
    paths = ["", "1_Pooling", "2_Dense", "3_Normalize", "../elsewhere"]
    (folder / "modules.json").write_text(json.dumps([{"path": path} for path in paths]))
    hub.publish("owner/tiny", folder)
    assert_loads(models[0])
    assert hub.downloaded() == sorted([*NEEDED, *wanted, "modules.json"])

    (folder / WEIGHTS).unlink()
    hub.publish("owner/tiny", folder)
    with pytest.raises(ValueError, match="owner/tiny has no model.safetensors, but ONNX"):
        hs.Generator("owner/tiny")


def test_older_vocabulary_files_stand_in_for_tokenizer_json(hub, tmp_path, monkeypatch):
    folder = tmp_path / "bert"
    folder.mkdir()
    (folder / "config.json").write_text('{"model_type": "bert"}')
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\nhi\n")
    hub.publish("owner/bert", folder)
    assert hs.Tokenizer.load("owner/bert").encode("Hi") == [2, 4, 3]
    assert hub.downloaded() == ["config.json", "vocab.txt"]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert hs.Tokenizer.load("owner/bert").encode("Hi") == [2, 4, 3]


def test_a_mirror_that_lags_serves_the_commit_that_it_has(hub, models, cache):
    hub.newest = "ab" * 20
    assert_loads(models[0])
    assert (cache / "models--owner--tiny/refs/main").read_text() == hub.commit
    with pytest.raises(FileNotFoundError, match=hub.newest):
        hs.Generator("owner/tiny", revision=hub.newest)


def test_the_index_decides_which_shards_are_downloaded(hub, models, tmp_path):
    folder = save_folder(models[1], tmp_path / "sharded", max_shard_size="150KB")
    shards = sorted(path.name for path in folder.glob("model-*"))
    (folder / "model-00001-of-00099.safetensors").write_text("stale")
    hub.publish("owner/sharded", folder)
    assert_loads(models[1], "owner/sharded")
    assert len(shards) > 1
    assert [name for name in hub.downloaded() if name.endswith(".safetensors")] == shards

    (folder / shards[1]).unlink()
    hub.publish("owner/sharded", folder)
    with pytest.raises(FileNotFoundError, match=f"owner/sharded has no {shards[1]}"):
        hs.Generator("owner/sharded")


def test_configs_and_the_index_may_have_a_byte_order_mark(hub, models, tmp_path):
    folder = save_folder(models[1], tmp_path / "sharded", max_shard_size="150KB")
    for path in folder.glob("*.json"):
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    hub.publish("owner/sharded", folder)
    assert_loads(models[1], "owner/sharded")


def test_an_unknown_architecture_is_refused_before_any_weights(hub, folder):
    edit_json(folder / "config.json", model_type="mamba", architectures=["MambaForCausalLM"])
    hub.publish("owner/tiny", folder)
    with pytest.raises(ValueError, match="(?is)mamba.*llama"):
        hs.Generator("owner/tiny")
    assert hub.downloaded() == ["config.json"]


def test_a_repository_without_safetensors_says_so(hub, folder):
    (folder / WEIGHTS).unlink()
    hub.publish("owner/tiny", folder)
    with pytest.raises(FileNotFoundError, match=r"owner/tiny has no model.safetensors.*pickle.*refs/pr"):
        hs.Generator("owner/tiny")


def test_a_tag_picks_a_gguf_with_its_splits(hub, models, tmp_path, monkeypatch):
    folder = tmp_path / "ggufs"
    (folder / "big files").mkdir(parents=True)
    save_gguf(models[0], folder / "tiny-Q4_K_M.gguf")
    save_gguf(models[1], folder / "big files" / "tiny-Q8_0.gguf", split_max_tensors=12)
    for name in ["tiny-a-F16.gguf", "tiny-b-F16.gguf"]:
        (folder / name).write_text(name)
    hub.publish("owner/gguf", folder)

    with pytest.raises(ValueError, match="owner/gguf:Q8_0, owner/gguf:Q4_K_M, owner/gguf:a-F16, owner/gguf:b-F16"):
        hs.Generator("owner/gguf")
    with pytest.raises(FileNotFoundError, match="Q2_K.*owner/gguf:Q4_K_M"):
        hs.Generator("owner/gguf:Q2_K")
    with pytest.raises(ValueError, match="several.*tiny-a-F16.*tiny-b-F16"):
        hs.Generator("owner/gguf:F16")
    with pytest.raises(FileNotFoundError, match="no GGUF files"):
        hs.Generator("owner/tiny:Q4_K_M")
    assert hub.downloaded() == []

    assert_loads(models[0], "owner/gguf:q4_k_m")
    assert hub.downloaded() == ["tiny-Q4_K_M.gguf"]
    assert_loads(models[1], "owner/gguf:Q8_0")
    assert hub.downloaded() == [f"big files/tiny-Q8_0-0000{part}-of-00002.gguf" for part in (1, 2)]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert_loads(models[1], "owner/gguf:Q8_0")


def test_revisions(hub, models, folder):
    save_folder(models[1], folder)
    hub.publish("owner/tiny", folder, revision="refs/pr/1")
    assert_loads(models[1], revision="refs/pr/1")
    assert_loads(models[0], revision=hub.commit)
    with pytest.raises(FileNotFoundError, match='owner/tiny has no revision "v9"'):
        hs.Generator("owner/tiny", revision="v9")
    with pytest.raises(ValueError, match="revision"):
        hs.Generator("owner/tiny", revision="../main")

    hub.requests.clear()
    assert_loads(models[0], revision=hub.commit)
    assert hub.requests == []


def test_an_update_is_fetched_and_a_failed_one_keeps_the_old_version(hub, models, folder, monkeypatch):
    assert_loads(models[0])
    hub.downloaded()
    hub.publish("owner/tiny", save_folder(models[1], folder))
    hub.faults[WEIGHTS] = ["flip"]
    with pytest.raises(OSError, match="model.safetensors of owner/tiny arrived damaged"):
        hs.Generator("owner/tiny")
    with monkeypatch.context() as offline:
        offline.setenv("HF_HUB_OFFLINE", "1")
        assert_loads(models[0])
    assert_loads(models[1])
    assert hub.downloaded() == [WEIGHTS]


def test_python_reads_our_cache(hub, cache, folder):
    hs.Generator("owner/tiny").close()
    for name in NEEDED:
        path = huggingface_hub.hf_hub_download("owner/tiny", name, cache_dir=cache, local_files_only=True)
        with open(path, "rb") as file:
            assert file.read() == (folder / name).read_bytes()
    report = huggingface_hub.scan_cache_dir(cache)
    assert report.warnings == []
    assert [(repo.repo_id, repo.nb_files, set(repo.refs)) for repo in report.repos] == [("owner/tiny", 5, {"main"})]

    hub.downloaded()
    huggingface_hub.snapshot_download("owner/tiny", cache_dir=cache, endpoint=hub.url)
    assert hub.downloaded() == ["README.md", "consolidated.safetensors", "pytorch_model.bin"]


@pytest.mark.parametrize("keeps_listing", [True, False])
def test_we_read_pythons_cache(hub, models, tmp_path, monkeypatch, keeps_listing):
    cache = tmp_path / "elsewhere"
    huggingface_hub.snapshot_download("owner/tiny", cache_dir=cache, endpoint=hub.url)
    if not keeps_listing:
        shutil.rmtree(cache / "models--owner--tiny" / "trees", ignore_errors=True)
    hub.downloaded()
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    for offline in ["1", "0"]:
        monkeypatch.setenv("HF_HUB_OFFLINE", offline)
        assert_loads(models[0])
    assert hub.downloaded() == []


def test_a_missing_repository(hub):
    with pytest.raises(FileNotFoundError, match="owner/typo is neither a local path nor a model"):
        hs.Generator("owner/typo")
    hub.requests.clear()
    with pytest.raises(FileNotFoundError, match="models/typo.gguf"):
        hs.Generator("models/typo.gguf")
    assert hub.requests == []


@pytest.mark.parametrize(
    ("access", "error", "message"), [("gated", PermissionError, "is gated"), ("private", FileNotFoundError, "private")]
)
def test_a_closed_repository_needs_a_token(hub, models, cache, monkeypatch, access, error, message):
    hub.access["owner/tiny"] = access
    with pytest.raises(error, match=f"owner/tiny.*{message}.*set HF_TOKEN"):
        hs.Generator("owner/tiny")

    cache.parent.mkdir(exist_ok=True)
    (cache.parent / "token").write_text(TOKEN + "\r\n")
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(error, match="check that your token") as caught:
        hs.Generator("owner/tiny")
    assert "hf_wrong" not in str(caught.value)

    monkeypatch.delenv("HF_TOKEN")
    assert_loads(models[0])
    assert [headers["Authorization"] for _, path, headers in hub.requests if path.startswith("/storage")] == [None]


def test_offline_mode_asks_nothing(hub, models, monkeypatch):
    def go_offline(value):
        monkeypatch.setenv("HF_HUB_OFFLINE", value)
        hub.requests.clear()

    go_offline("true")
    with pytest.raises(RuntimeError, match="owner/tiny is not in.*HF_HUB_OFFLINE"):
        hs.Generator("owner/tiny")
    go_offline("")
    hs.Tokenizer.load("owner/tiny")
    go_offline("1")
    with pytest.raises(RuntimeError, match="of owner/tiny is not in.*HF_HUB_OFFLINE"):
        hs.Generator("owner/tiny")
    go_offline("")
    assert_loads(models[0])
    go_offline("1")
    assert_loads(models[0])
    assert hub.requests == []


def test_without_a_network_only_a_cached_model_loads(hub, models, dead_url, monkeypatch):
    assert_loads(models[0])
    monkeypatch.setenv("HF_ENDPOINT", dead_url)
    assert_loads(models[0])
    with pytest.raises(RuntimeError, match=f"owner/other .* has to be downloaded, but {dead_url} cannot be reached"):
        hs.Generator("owner/other")


@pytest.mark.parametrize("outage", ["stall", 503, 429, 200])
def test_a_cached_model_loads_while_the_hub_misbehaves(hub, models, monkeypatch, outage):
    assert_loads(models[0])
    hub.outage = outage
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "86400")
    assert_loads(models[0])
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    with pytest.raises(hs.UnavailableError, match="owner/other"):
        hs.Generator("owner/other")


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_connection_is_resumed(hub, models, folder, resumes):
    hub.faults[WEIGHTS], hub.resumes = ["cut", 503, "cut"], resumes
    assert_loads(models[0])
    size = (folder / WEIGHTS).stat().st_size
    starts = [start for name, start in hub.downloads if name == WEIGHTS]
    assert starts == ([0, size // 2, size // 2, size * 3 // 4] if resumes else [0] * 4)


def test_a_failed_download_keeps_its_bytes_and_is_not_taken_for_complete(hub, models, folder, monkeypatch):
    half = (folder / WEIGHTS).stat().st_size // 2
    hub.faults[WEIGHTS] = ["cut", 500, 500, 500]
    with pytest.raises(RuntimeError, match=f"model.safetensors of owner/tiny stopped at {half} of"):
        hs.Generator("owner/tiny")
    with monkeypatch.context() as offline:
        offline.setenv("HF_HUB_OFFLINE", "1")
        with pytest.raises(RuntimeError, match="model.safetensors of owner/tiny is not in"):
            hs.Generator("owner/tiny", revision=hub.commit)
    hub.downloaded()
    assert_loads(models[0])
    assert hub.downloads == [(WEIGHTS, half)]


@pytest.mark.parametrize("name", [WEIGHTS, "tokenizer.json"])
def test_damaged_bytes_never_enter_the_cache(hub, models, name):
    hub.faults[name] = ["flip"]
    with pytest.raises(OSError, match=f"{name} of owner/tiny arrived damaged"):
        hs.Generator("owner/tiny")
    assert_loads(models[0])


def test_ctrl_c_ends_a_stalled_download(hub, models, monkeypatch):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "86400")
    hub.faults[WEIGHTS] = ["stall"]
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(lambda: hub.stalled.wait(60) and os.kill(os.getpid(), signal.SIGINT))
        hs.Generator("owner/tiny")
    assert_loads(models[0])


def test_loads_at_the_same_time_download_each_file_once(hub, models):
    def logits(_):
        return np.asarray(hs.Generator("owner/tiny", kv_cache="float32").logits(IDS))

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(logits, range(4)):
            assert relative_error(found, reference_logits(models[0], IDS)) < 1e-4
    assert sorted(name for name, _ in hub.downloads) == NEEDED


def test_deleted_blobs_are_downloaded_again(hub, models, cache):
    assert_loads(models[0])
    shutil.rmtree(cache / "models--owner--tiny" / "blobs")
    assert_loads(models[0])


def test_a_listed_path_cannot_leave_the_cache(hub, cache):
    hub.commits[hub.commit]["../../../../escaped-Q4_0.gguf"] = b"GGUF"
    with pytest.raises(FileNotFoundError, match="no GGUF files"):
        hs.Generator("owner/tiny:Q4_0")
    assert list(cache.parent.rglob("escaped*")) == []


def test_a_cache_that_cannot_be_written(hub, cache):
    cache.parent.write_text("a file is in the way")
    with pytest.raises(OSError, match="cannot write.*HF_HOME"):
        hs.Generator("owner/tiny")


def test_a_proxy_is_used(hub, models, dead_url, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", dead_url)
    monkeypatch.setenv("HTTP_PROXY", hub.url)
    assert_loads(models[0])
    assert hub.requests[0][:2] == ("CONNECT", dead_url.removeprefix("http://"))


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="only Linux takes its certificates from SSL_CERT_FILE")
def test_certificates_come_from_the_system(cache, folder, models, tmp_path, monkeypatch, require_program):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=mock"
    options += " -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE"
    openssl = require_program("openssl", "openssl")
    subprocess.run([openssl, *options.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hub = MockHub(tls)
    try:
        hub.publish("owner/tiny", folder)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        with pytest.raises(RuntimeError, match="certificate"):
            hs.Generator("owner/tiny")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert_loads(models[0])
    finally:
        hub.close()


def test_a_real_model_downloads_into_an_empty_cache_and_then_runs_offline(hotshoe_command, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("HUB_CACHE")}
    environment["HF_HOME"] = str(tmp_path / "home")
    command = [hotshoe_command, "run", "HuggingFaceTB/SmolLM2-135M-Instruct", "What is the capital of France?"]
    for extra in [{}, {"HF_HUB_OFFLINE": "1"}]:
        done = subprocess.run(command, env=environment | extra, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        assert "Paris" in done.stdout
    shutil.rmtree(tmp_path / "home")
