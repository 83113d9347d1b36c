//! Transcripts as the dataclasses of `_transcript.py`.

use hotshoe::{Segment, Transcript, Word};
use pyo3::prelude::*;

use crate::class;

pub fn transcript(py: Python, whole: Transcript) -> PyResult<Bound<PyAny>> {
    let Transcript { text, language, language_probability, duration, segments, .. } = whole;
    let segments = segments.into_iter().map(|part| segment(py, part)).collect::<PyResult<Vec<_>>>()?;
    class(py, "Transcript")?.call1((text, language, language_probability, duration, segments))
}

pub fn segment(py: Python, part: Segment) -> PyResult<Bound<PyAny>> {
    let word = |word: Word| class(py, "Word")?.call1((word.start, word.end, word.text, word.probability));
    let words = part.words.into_iter().map(word).collect::<PyResult<Vec<_>>>()?;
    class(py, "Segment")?.call1((
        part.start,
        part.end,
        part.text,
        words,
        part.token_ids,
        part.seek,
        part.temperature,
        part.avg_logprob,
        part.compression_ratio,
        part.no_speech_prob,
    ))
}

/// Each start, end and text as WebVTT, or else as SubRip.
#[pyfunction]
pub fn write_subtitles(cues: Vec<(f64, f64, String)>, as_vtt: bool) -> String {
    let mut transcript = Transcript::default();
    for cue in cues {
        let mut segment = Segment::default();
        (segment.start, segment.end, segment.text) = cue;
        transcript.segments.push(segment);
    }
    if as_vtt { transcript.to_vtt() } else { transcript.to_srt() }
}
