"""Runs `hotshoe serve` on a free port of loopback."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import openai
from prometheus_client.parser import text_string_to_metric_families

PATIENCE = 60


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


class Server:
    def __init__(self, process, log_path, key):
        self.process, self.log_path, self.key = process, log_path, key
        wait_for(lambda: "listening on" in self.log or process.poll() is not None)
        assert process.poll() is None, self.log
        self.port = int(re.search(r"listening on http://\S+:(\d+)/v1", self.log)[1])
        # With strict validation, the client checks each reply against its own types.
        self.client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1",
            api_key=key or "none",
            max_retries=0,
            timeout=PATIENCE,
            http_client=openai.DefaultHttpxClient(trust_env=False),
            _strict_response_validation=True,
        )

    @property
    def log(self):
        return self.log_path.read_text()

    def fetch(self, path, body=None, **headers):
        """The status and the text of the response. A `body` makes it a POST."""
        headers = {"Authorization": f"Bearer {self.key}"} | headers
        body = json.dumps(body) if isinstance(body, dict) else body
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def connect(self, sent=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)
        connection.sendall(sent)
        return connection

    def begin(self, **fields):
        """A socket on which a text completion has been asked for, and nothing read."""
        body = json.dumps(fields)
        return self.connect(f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())

    def metric(self, name, **labels):
        """The sum of the samples with these labels."""
        families = text_string_to_metric_families(self.fetch("/metrics")[1])
        samples = [sample for family in families for sample in family.samples if sample.name == f"hotshoe_{name}"]
        assert samples, name
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@contextlib.contextmanager
def serving(command, *arguments, key=None):
    environment = {name: value for name, value in os.environ.items() if name != "HOTSHOE_API_KEY"}
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            [command, "serve", *map(str, arguments), "--port", "0"],
            stderr=log,
            env=environment | ({"HOTSHOE_API_KEY": key} if key else {}),
        )
        try:
            yield Server(process, Path(log.name), key)
        finally:
            process.kill()
            process.wait()


def read_response(connection):
    """The status and the JSON of the next response on a socket."""
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.load(response)
