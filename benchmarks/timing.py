"""Times rivals in turns."""

import time
from collections.abc import Callable

ROUNDS = 9


def best_times(runners: list[Callable[[], object]], repeats: int = 1, rounds: int = ROUNDS) -> list[float]:
    """The seconds that one call of each runner takes, in its best round of `repeats` calls."""
    best = [float("inf")] * len(runners)
    for _ in range(rounds):
        for place, runner in enumerate(runners):
            time.sleep(0.2)  # The other side's threads stop spinning.
            start = time.perf_counter()
            for _ in range(repeats):
                runner()
            best[place] = min(best[place], (time.perf_counter() - start) / repeats)
    return best


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.2f} µs" if seconds < 1e-4 else f"{seconds * 1e3:.{2 if seconds < 0.01 else 1}f} ms"
