"""Seeded inputs for encoders, translators and transcribers. None needs a download."""

import random
import subprocess
import wave
from pathlib import Path
from pydoc_data.topics import topics

PEOPLE = ["The old farmer", "My sister", "A young doctor", "Our teacher", "The captain", "His neighbour", "The driver"]
DEEDS = ["carried", "bought", "found", "painted", "borrowed", "dropped", "repaired", "sold", "ordered"]
THINGS = ["a basket of apples", "two wooden chairs", "a heavy box", "the yellow bicycle", "a small boat", "some books"]
PLACES = ["near the river", "at the market", "behind the school", "in the city", "outside the station", "in the garden"]
TIMES = ["on Monday morning", "before the rain began", "last summer", "after dinner", "while the children were asleep"]


def passages(count: int) -> list[str]:
    """Stretches of Python's manual, of 3 to 180 words. Half have under 30."""
    words, generator = " ".join(topics.values()).split(), random.Random(0)
    starts = [generator.randrange(len(words) - 180) for _ in range(count)]
    lengths = [min(max(round(generator.lognormvariate(3.4, 0.8)), 3), 180) for _ in range(count)]
    return [" ".join(words[start : start + length]) for start, length in zip(starts, lengths, strict=True)]


def sentences(count: int, seed: int = 0) -> list[str]:
    """Plain English, of about 13 words each."""
    generator = random.Random(seed)
    return [" ".join(map(generator.choice, [PEOPLE, DEEDS, THINGS, PLACES, TIMES])) + "." for _ in range(count)]


def speech(seconds: int, folder: Path) -> Path:
    """A WAV file of this length, in which espeak-ng reads `sentences`."""
    path, text = folder / f"{seconds}.wav", " ".join(sentences(seconds // 3 + 1))
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", path, "--stdin"], input=text.encode(), check=True)
    with wave.open(str(path)) as spoken:
        layout, frames = spoken.getparams(), spoken.readframes(seconds * spoken.getframerate())
    with wave.open(str(path), "wb") as cut:
        cut.setparams(layout)
        cut.writeframes(frames)
    return path
