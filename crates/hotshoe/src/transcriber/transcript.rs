//! What a transcription gives back.

use super::languages;

/// The text of a recording. Times are in seconds from its start.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Transcript {
    /// The text of all segments, with no space at its ends.
    pub text: String,
    /// The code of the language that was spoken.
    pub language: String,
    /// How likely that language is, or 1 if it was not detected but known.
    pub language_probability: f32,
    /// The length of the recording.
    pub duration: f64,
    /// In order. Silence has none.
    pub segments: Vec<Segment>,
}

/// A phrase or sentence. The fields from `seek` on describe the window that it was found in.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Segment {
    /// When it starts.
    pub start: f64,
    /// When it ends.
    pub end: f64,
    /// With its leading space, if it has one, so that segments can be joined.
    pub text: String,
    /// Empty unless `word_timestamps` was set.
    pub words: Vec<Word>,
    /// The tokens of its text and its timestamps.
    pub token_ids: Vec<u32>,
    /// Where the window starts, in frames of 10 ms.
    pub seek: usize,
    /// The temperature that the window was decoded at.
    pub temperature: f32,
    /// The mean log-probability of the window's tokens.
    pub avg_logprob: f32,
    /// By how much zlib compresses the window's text.
    pub compression_ratio: f32,
    /// How likely the window is to have no speech.
    pub no_speech_prob: f32,
}

/// A word with its punctuation, or a character or two in a language that is written without spaces.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Word {
    /// When it starts.
    pub start: f64,
    /// When it ends.
    pub end: f64,
    /// With its leading space, if it has one.
    pub text: String,
    /// The mean probability of its tokens.
    pub probability: f32,
}

/// How far a transcription has come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct AudioProgress {
    /// The recording's place in its batch.
    pub index: usize,
    /// The seconds that are done.
    pub seconds: f64,
    /// The seconds in all.
    pub duration: f64,
}

impl Transcript {
    /// The language in lower-case English, such as `german`.
    pub fn language_name(&self) -> &str {
        languages::name(&self.language)
    }

    /// SubRip subtitles, with a cue for each segment.
    pub fn to_srt(&self) -> String {
        let cue = |(segment, number): (&Segment, usize)| {
            // The format has no escapes, and an arrow would be read as a line of times.
            format!("{number}\n{}\n{}\n\n", segment.times(','), segment.line().replace("-->", "→"))
        };
        self.segments.iter().zip(1..).map(cue).collect()
    }

    /// WebVTT subtitles, with a cue for each segment.
    pub fn to_vtt(&self) -> String {
        let cue = |segment: &Segment| {
            let line = segment.line().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            format!("{}\n{line}\n\n", segment.times('.'))
        };
        ["WEBVTT\n\n".to_owned()].into_iter().chain(self.segments.iter().map(cue)).collect()
    }
}

impl Segment {
    fn times(&self, decimal_mark: char) -> String {
        let [start, end] = [self.start, self.end].map(|seconds| {
            let all = (seconds * 1000.0).round() as u64;
            let (hours, minutes, seconds) = (all / 3_600_000, all / 60_000 % 60, all / 1000 % 60);
            format!("{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{:03}", all % 1000)
        });
        format!("{start} --> {end}")
    }

    /// A blank line would end its cue.
    fn line(&self) -> String {
        Vec::from_iter(self.text.lines().map(str::trim).filter(|line| !line.is_empty())).join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subtitles_round_their_times_and_escape_their_text() {
        let segment = |start, end, text: &str| Segment { start, end, text: text.into(), ..Segment::default() };
        let segments = vec![segment(0.0, 59.9996, " Q&A <b>"), segment(3661.02, 360_000.5, " a -->\n\nb")];
        let transcript = Transcript { segments, ..Transcript::default() };
        assert_eq!(
            transcript.to_srt(),
            "1\n00:00:00,000 --> 00:01:00,000\nQ&A <b>\n\n2\n01:01:01,020 --> 100:00:00,500\na → b\n\n"
        );
        assert_eq!(
            transcript.to_vtt(),
            "WEBVTT\n\n00:00:00.000 --> 00:01:00.000\nQ&amp;A &lt;b&gt;\n\n01:01:01.020 --> 100:00:00.500\na --&gt; b\n\n"
        );
    }
}
