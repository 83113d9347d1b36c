"""What a generator is doing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stats:
    """A generator's requests and KV pages at one moment, and its counts since it was loaded."""

    running: int
    """The requests that have a sequence in the current step."""
    waiting: int
    """The other requests that have not ended."""
    used_pages: int
    """The KV pages that requests and sessions hold."""
    cached_pages: int
    """The pages that hold only prefixes for reuse, and can be taken back."""
    total_pages: int
    steps: int
    step_tokens: int
    """The tokens that those steps ran, guesses included."""
    preemptions: int
    """How often a sequence gave up its pages to an earlier one."""
