"""What a request gives back."""

from dataclasses import dataclass, field
from typing import Any, Literal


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
class ToolCall:
    """A model's request to run one of the tools that it was given."""

    id: str
    """Nine letters and digits, for the `tool_call_id` of the result."""
    name: str
    arguments: str
    """A JSON object, as the model wrote it."""
    index: int
    """Its place among the calls of the reply, from 0."""

    def to_dict(self) -> dict[str, Any]:
        """The call in OpenAI's shape, for the `tool_calls` of an assistant's message."""
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": self.arguments}}


@dataclass(frozen=True)
class Completion:
    """A finished reply."""

    text: str
    """The reply, without its reasoning and tool calls, or the end token or stop string that ended it."""
    token_ids: list[int]
    """Every generated token, including the one that ended the reply."""
    finish_reason: Literal["stop", "length", "tool_calls"]
    logprobs: list[TokenLogprobs] | None
    """An entry for each of `token_ids`, if the `logprobs` option was given."""
    usage: Usage
    """The tokens read, and those written for all candidates."""
    score: float | None
    """What beam search ranked it by: its log-probability, divided by its length to the power of `length_penalty`."""
    candidates: list["Completion"] = field(repr=False)
    """All `n` replies, of which this is the first. They have no candidates of their own."""
    reasoning: str | None
    """The reasoning that a chat reply began with, if any."""
    tool_calls: list[ToolCall]


@dataclass(frozen=True)
class Chunk:
    """What one token adds to a streamed reply."""

    text: str
    """The new text. It is empty while a character is incomplete or a stop string, marker or call may be starting."""
    token_ids: list[int]
    completion: Completion | None
    """The whole completion, on the last chunk of all."""
    index: int
    """Which of the `n` replies it belongs to."""
    logprobs: list[TokenLogprobs] | None
    finish_reason: Literal["stop", "length", "tool_calls"] | None
    """Why its reply ended, on the last chunk of that reply."""
    reasoning: str
    """The new reasoning."""
    tool_calls: list[ToolCall]
    """The calls that are now complete. Each comes once, whole."""
