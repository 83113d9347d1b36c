"""What keeps `hotshoe serve` up: its key, its limits, cancelling, draining, logs and metrics."""

import json
import select
import signal
import socket
import subprocess

import openai
import pytest
from serving import PATIENCE, read_response, serving, wait_for
from tiny_models import make_model, save_folder

# The client marks text completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

SHORT = {"model": "m", "prompt": "Hi", "max_tokens": 3}
ENDLESS = SHORT | {"max_tokens": 1_000_000}


@pytest.fixture(scope="module")
def folder(byte_tokenizer, tmp_path_factory):
    folder = save_folder(make_model(max_position_embeddings=1 << 20), tmp_path_factory.mktemp("model"))
    byte_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def serve(hotshoe_command, folder):
    return lambda *flags, **keywords: serving(hotshoe_command, folder, "--alias=m", "-t1", *flags, **keywords)


@pytest.fixture(scope="module")
def server(serve):
    with serve("--max-sequences=2", "--max-queued=1", "--max-body-bytes=100000", "--client-timeout=1") as server:
        yield server


def wait_until_idle(server):
    wait_for(lambda: server.metric("requests") == server.metric("kv_pages", state="used") == 0)


def test_a_key_guards_every_route_but_health_and_no_secret_is_logged(serve):
    with serve(key="secret-key") as server:
        assert server.client.completions.create(**SHORT | {"prompt": "secret prompt"}).choices
        for wrong in ["Bearer secret-ke", "Bearer secret-key2", "Basic secret-key", "secret-key", "Bearer ", ""]:
            for path, body in [("/v1/completions", SHORT), ("/v1/models", None), ("/metrics", None), ("/x", None)]:
                assert server.fetch(path, body, Authorization=wrong)[0] == 401
        with pytest.raises(openai.AuthenticationError, match="wrong or missing"):
            server.client.copy(api_key="secret-guess").models.list()
        assert server.fetch("/health", Authorization="")[0] == 200
        assert server.fetch("/v1/models", Authorization="bearer secret-key")[0] == 200
        assert server.fetch("/v1/models/secret?key=secret")[0] == server.fetch("/secret")[0] == 404
        assert server.fetch("/v1/completions", SHORT | {"secret": 1})[0] == 400
        assert "/v1/completions 400" in server.log
        assert "secret" not in server.log + server.fetch("/metrics")[1]


def test_it_is_on_loopback_unless_told_and_then_warns_without_a_key(server, serve):
    assert "listening on http://127.0.0.1:" in server.log
    assert "warning" not in server.log
    for flags in [[], ["--api-key=k"]]:
        with serve("--host=0.0.0.0", *flags) as exposed:
            assert ("warning: anyone who can reach" in exposed.log) == (not flags)
            assert exposed.fetch("/v1/models")[0] == (401 if flags else 200)


def test_wrong_flags_are_found_before_a_model_is_loaded(hotshoe_command, server):
    for flags, words in [
        (["--api-key="], "--api-key must be"),
        (["--port", str(server.port)], f"cannot listen on 127.0.0.1 port {server.port}"),
        (["absent"], 'two models have the id "absent"'),
        (["--alias=a=b"], '--alias a is for "b"'),
        (["other", "--revision=main"], "--revision is for one model"),
    ]:
        result = subprocess.run([hotshoe_command, "serve", "absent", *flags], capture_output=True, text=True)
        assert (result.returncode, result.stderr[:7]) == (1, "error: ")
        assert words in result.stderr


def test_a_request_opens_no_path_and_fetches_no_url(server, folder):
    assert server.fetch("/v1/completions", SHORT | {"model": f"{folder}/."})[0] == 404
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/x"
        (folder / "schema.json").write_text('{"type": "integer"}')
        for reference in [url, f"file://{folder}/schema.json"]:
            shape = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"$ref": reference}}}
            assert server.fetch("/v1/completions", SHORT | {"response_format": shape})[0] == 400
        messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
        assert server.fetch("/v1/chat/completions", {"model": "m", "messages": messages})[0] == 400
        assert select.select([bait], [], [], 0)[0] == []


def test_a_large_body_is_a_413_however_it_comes(server):
    with server.connect(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 100001\r\n\r\n") as unsent:
        assert read_response(unsent)[0] == 413
    assert server.fetch("/v1/completions", b" " * (20 << 20))[0] == 413
    assert server.fetch("/v1/completions", iter([b" " * 60_000] * 2))[0] == 413
    assert server.fetch("/v1/completions", json.dumps(SHORT).ljust(100_000))[0] == 200


def test_a_body_is_json_of_bounded_depth(server):
    def nested(depth):
        return json.dumps(SHORT)[:-1] + ', "metadata": ' + "[" * depth + "]" * depth + "}"

    assert server.fetch("/v1/completions", b"\xef\xbb\xbf" + nested(63).encode() + b"\r\n")[0] == 200
    for body, words in [(nested(64), "64 deep"), (nested(40_000), "64 deep"), ("[]", "object"), (b"\xff", "not valid")]:
        status, text = server.fetch("/v1/completions", body)
        assert (status, words in json.loads(text)["error"]["message"]) == (400, True)
    assert server.fetch("/v1/completions")[0] == 405


def test_a_slow_request_is_a_408_and_an_idle_connection_is_closed(server):
    head = b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n"
    with server.connect(head) as headers, server.connect(head + b"\r\n{") as body, server.connect() as idle:
        for connection, part in [(headers, "headers"), (body, "body")]:
            status, reply = read_response(connection)
            assert (status, f"{part} did not arrive" in reply["error"]["message"]) == (408, True)
        assert idle.recv(1) == b""


def test_a_client_that_stops_reading_is_dropped(server):
    with server.begin(**ENDLESS, stream=True, logprobs=20, n=2):
        wait_for(lambda: server.metric("requests"))
        wait_until_idle(server)


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_is_a_429_and_leaving_makes_room(serve, stream):
    # These clients never read, so the shared server would drop them.
    with serve("--max-sequences=2", "--max-queued=1") as server:
        connections = [server.begin(**ENDLESS, stream=stream) for _ in range(3)]
        wait_for(lambda: [server.metric("requests", state=state) for state in ["running", "waiting"]] == [2, 1])
        wait_for(lambda: server.metric("kv_pages", state="used") > 0)
        with pytest.raises(openai.RateLimitError, match="max_queued") as caught:
            server.client.completions.create(**SHORT, stream=stream)
        assert caught.value.response.headers["retry-after"] == "1"
        for connection in connections:
            connection.close()
        wait_until_idle(server)
        assert server.client.completions.create(**SHORT).usage.completion_tokens == 3


def test_one_connection_too_many_is_a_429(serve):
    with serve("--max-connections=2") as server:
        with server.connect(), server.connect():
            assert server.fetch("/health")[0] == 429
        wait_for(lambda: server.fetch("/health")[0] == 200)


def test_metrics_count_tokens_and_times(serve):
    with serve() as server:
        for _ in range(2):
            server.client.completions.create(model="m", prompt="Hello", max_tokens=7)
        assert [server.metric("tokens_total", kind=kind) for kind in ["prompt", "cached", "generated"]] == [10, 4, 14]
        assert server.metric("time_to_first_token_seconds_count") == 2
        assert server.metric("time_per_output_token_seconds_count") == 12
        assert server.metric("responses_total", route="/v1/completions", status="200") == 2
        assert server.metric("kv_pages", state="cached") > 0 == server.metric("preemptions_total")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_requests_finish_and_takes_no_more(serve, ending):
    with serve() as server, server.connect() as idle, server.begin(**ENDLESS) as endless:
        wait_for(lambda: server.metric("requests"))
        # Its body is incomplete, so it is certain to be in flight when the signal comes.
        body = json.dumps(SHORT).encode()
        head = b"POST /v1/completions HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body)
        with server.connect(head) as late:
            assert late.recv(100).startswith(b"HTTP/1.1 100")
            server.process.send_signal(ending)
            assert idle.recv(1) == b""
            with pytest.raises(ConnectionRefusedError):
                server.connect()
            late.sendall(body)
            assert read_response(late)[1]["usage"]["completion_tokens"] == 3
        assert server.process.poll() is None
        server.process.send_signal(ending)
        assert read_response(endless)[0] == 503
        assert server.process.wait(PATIENCE) == 0


def test_a_stream_that_outlasts_the_drain_ends_with_an_error(serve):
    with serve("--drain-timeout=0.2") as server:
        lenient = server.client.copy(_extra_kwargs={"_strict_response_validation": False})
        stream = lenient.completions.create(**ENDLESS, stream=True)
        server.process.terminate()
        with pytest.raises(openai.APIError, match="closed"):
            list(stream)
        assert server.process.wait(PATIENCE) == 0
