"""Loads `hotshoe serve` with many clients, of which some leave midway, and compares it with `generate_batch`.

It fails if a reply is wrong or lost, or if a page is not returned. The clients share the server's cores.
"""

import argparse
import asyncio
import json
import random
import re
import shutil
import sysconfig
import tempfile
import time
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hotshoe as hs
import psutil
from gguf_files import hub_folder

PROMPT, REPLY, DROPPED_AFTER = 8, 24, 12
# The weights and some 5,600 positions, so that prefixes for reuse stop growing early.
SETTINGS: dict[str, Any] = {"weights": "q8_0", "threads": 2, "context": 256, "memory_limit": 272_000_000}
OPTIONS: dict[str, Any] = {"max_tokens": REPLY, "temperature": 0, "ignore_eos": True}
# The two sides take turns with this many parts of the requests.
LAPS = 4


@dataclass
class Load:
    port: int
    process: psutil.Process
    replies: dict[int, str] = field(default_factory=dict)
    memory: list[int] = field(default_factory=list)

    def metric(self, name: str, label: str) -> int:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        text = opener.open(f"http://127.0.0.1:{self.port}/metrics").read().decode()
        return int(re.findall(rf'hotshoe_{name}{{.*"{label}".*}} (\d+)', text)[0])

    async def ask(self, number: int, prompt: list[int]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        body = json.dumps({"model": "m", "prompt": prompt, "stream": True} | OPTIONS)
        writer.write(f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        pieces: list[str] = []
        async for line in reader:
            if line.startswith(b"data: {"):
                pieces.append(json.loads(line[6:])["choices"][0]["text"])
            if line.startswith(b"data: [DONE]") or (is_dropped(number) and len(pieces) == DROPPED_AFTER):
                self.replies[number] = "".join(pieces)
                break
        writer.close()
        self.memory.append(self.process.memory_info().rss)

    async def run(self, requests: list[tuple[int, list[int]]], clients: int) -> None:
        left = iter(requests)

        async def client() -> None:
            for number, prompt in left:
                await self.ask(number, prompt)

        await asyncio.gather(*(client() for _ in range(clients)))


def is_dropped(number: int) -> bool:
    return number % 10 == 9


def compare(load: Load, generator: hs.Generator, count: int, clients: int) -> None:
    requests = [(number, random.choices(range(100, 49000), k=PROMPT)) for number in range(count)]
    wanted: list[hs.Completion] = []
    served = batched = 0.0
    for lap in range(LAPS):
        part = requests[count * lap // LAPS : count * (lap + 1) // LAPS]
        start = time.perf_counter()
        asyncio.run(load.run(part, clients))
        middle = time.perf_counter()
        wanted += generator.generate_batch([prompt for _, prompt in part], **OPTIONS)
        served, batched = served + middle - start, batched + time.perf_counter() - middle

    def is_right(number: int, text: str) -> bool:
        return wanted[number].text.startswith(text) if is_dropped(number) else wanted[number].text == text

    wrong, lost = sum(not is_right(*reply) for reply in load.replies.items()), count - len(load.replies)
    used, quarter = load.metric("kv_pages", "used"), len(load.memory) // 4
    # Each side is credited with the prompts that it read and the tokens that it made.
    ours = (count * PROMPT + load.metric("tokens_total", "generated")) / served
    theirs = count * (PROMPT + REPLY) / batched
    peaks = [max(load.memory[quarter * place :][:quarter]) // 10**6 for place in range(4)]
    print("| Wrong | Lost | Pages in use after | Peak memory by quarter | Server | `generate_batch` | Ratio |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    memory = f"{', '.join(map(str, peaks))} MB"
    print(f"| {wrong} | {lost} | {used} | {memory} | {ours:.0f}/s | {theirs:.0f}/s | **{ours / theirs:.2f}** |")
    if wrong or lost or used:
        raise SystemExit("the server failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=64)
    arguments, folder = parser.parse_args(), hub_folder("135M")
    random.seed(0)
    generator = hs.Generator(folder, **SETTINGS)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
    command = shutil.which("hotshoe", path=sysconfig.get_path("scripts")) or "hotshoe"
    with tempfile.NamedTemporaryFile() as log:
        process = psutil.Popen([command, "serve", folder, "--alias=m", "--port=0", *flags], stderr=log)
        try:
            while not (address := re.search(r":(\d+)/v1", text := Path(log.name).read_text())):
                if process.poll() is not None:
                    raise SystemExit(text)
                time.sleep(0.1)
            compare(Load(int(address[1]), process), generator, arguments.requests, arguments.clients)
        finally:
            process.terminate()


if __name__ == "__main__":
    main()
