"""What a transcriber gives back. Times are seconds from the start of the audio."""

from dataclasses import dataclass, field

from . import _hotshoe


@dataclass(frozen=True)
class Word:
    """A word, and when it was said."""

    start: float
    end: float
    text: str
    """With the space before it, if any."""
    probability: float


@dataclass(frozen=True)
class Segment:
    """A phrase or a sentence. The figures from `seek` on are those of the window that it was found in."""

    start: float
    end: float
    text: str
    """With the space before it, so that the texts of segments can be joined as they are."""
    words: list[Word]
    """Empty without `word_timestamps`."""
    token_ids: list[int] = field(repr=False)
    """With those of its timestamps."""
    seek: int = field(repr=False)
    """Where the window starts, in frames of 10 ms."""
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float


@dataclass(frozen=True)
class Transcript:
    """All that was said in an audio."""

    text: str
    language: str
    """The code of the spoken language, such as `en`."""
    language_probability: float
    """1 if the language was given."""
    duration: float
    segments: list[Segment] = field(repr=False)

    def to_srt(self) -> str:
        """The segments as SubRip subtitles."""
        return self._subtitles(as_vtt=False)

    def to_vtt(self) -> str:
        """The segments as WebVTT subtitles."""
        return self._subtitles(as_vtt=True)

    def _subtitles(self, as_vtt: bool) -> str:
        return _hotshoe.write_subtitles([(part.start, part.end, part.text) for part in self.segments], as_vtt)


@dataclass(frozen=True)
class AudioProgress:
    """How far the work on one audio has come."""

    index: int
    """The audio's place in its batch."""
    seconds: float
    """What is done of the `duration`."""
    duration: float
