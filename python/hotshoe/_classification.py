"""What a classifier gives back."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Classification:
    """A classifier's verdict on one text or pair of texts."""

    label: str
    """The label with the highest score."""
    score: float
    scores: list[float]
    """The probability of each of `Encoder.labels`, in that order."""
    logits: list[float]
