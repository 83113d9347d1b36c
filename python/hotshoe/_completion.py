"""What a request gives back."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Usage:
    """The token counts of a request."""

    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    """The prompt tokens whose keys and values came from earlier requests."""


@dataclass(frozen=True)
class TokenLogprobs:
    """Natural-log probabilities at one position, from the model's logits before any penalty, temperature or filter."""

    token_id: int
    logprob: float
    top: list[tuple[int, float]]
    """The likeliest token ids with their log-probabilities, likeliest first."""


@dataclass(frozen=True)
class Completion:
    """A finished reply."""

    text: str
    """The reply, without the end token or stop string that ended it."""
    token_ids: list[int]
    """Every generated token, including the one that ended the reply."""
    finish_reason: Literal["stop", "length"]
    logprobs: list[TokenLogprobs] | None
    """An entry for each of `token_ids`, if the `logprobs` option was given."""
    usage: Usage
    """The tokens read, and those written for all candidates."""
    score: float | None
    """What beam search ranked it by: its log-probability, divided by its length to the power of `length_penalty`."""
    candidates: list["Completion"] = field(repr=False)
    """All `n` replies, of which this is the first. They have no candidates of their own."""


@dataclass(frozen=True)
class Chunk:
    """What one token adds to a streamed reply."""

    text: str
    """The new text. It is empty while a character is incomplete or a stop string may be starting."""
    token_ids: list[int]
    completion: Completion | None
    """The whole completion, on the last chunk of all."""
    index: int
    """Which of the `n` replies it belongs to."""
    logprobs: list[TokenLogprobs] | None
    finish_reason: Literal["stop", "length"] | None
    """Why its reply ended, on the last chunk of that reply."""
