//! `hs.Transcriber`.

use hotshoe::{Audio, AudioProgress, Result, TranscribeOptions};
use hotshoe_cli::AudioDisplay;
use pyo3::{prelude::*, types::PyDict};

use crate::{
    arguments::{Argument, Optional, for_each_keyword},
    audio::audio,
    class,
    interrupt::{self, detached},
    loaded::LoadedModel,
    modules::Invocation,
    stream::{Source, Stream},
    transcript::transcript,
};

const KEYWORDS: &[&str] = &[
    "sample_rate",
    "language",
    "task",
    "beam_size",
    "prompt",
    "word_timestamps",
    "timestamps",
    "temperature",
    "best_of",
    "compression_ratio_threshold",
    "logprob_threshold",
    "no_speech_threshold",
    "condition_on_previous_text",
    "seed",
];
const DEFAULT_SAMPLE_RATE: u32 = 16_000;

/// A Whisper model that is ready to turn speech into text. Concurrent calls run together.
///
/// `model` is a hub id or a Hugging Face folder. Any field of `Settings` may be given as a keyword, and wins over
/// `settings`.
#[pyclass(module = "hotshoe", extends = LoadedModel, frozen)]
pub struct Transcriber(hotshoe::Transcriber);

#[pymethods]
impl Transcriber {
    #[new]
    #[pyo3(signature = (model, *, revision=None, settings=None, **keywords))]
    fn new(
        model: &Bound<PyAny>,
        revision: Optional,
        settings: Optional,
        keywords: Option<&Bound<PyDict>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        LoadedModel::open(model, revision, settings, keywords, Self)
    }

    /// The `Transcript` of a path, a file's bytes, a binary file object, or float samples at `sample_rate`.
    ///
    /// `progress` is called with an `AudioProgress` as the work goes on. Without it, a terminal shows a bar.
    #[pyo3(
        signature = (
            audio, sample_rate=None, language=None, task=None, beam_size=None, prompt=None, word_timestamps=None, *,
            progress=None, **options
        ),
        text_signature = "($self, audio, sample_rate=16000, language=None, task='transcribe', beam_size=5, \
            prompt=None, word_timestamps=False, *, progress=None, **options)"
    )]
    #[allow(clippy::too_many_arguments)]
    fn transcribe<'py>(
        &self,
        audio: &Bound<'py, PyAny>,
        sample_rate: Optional<'_, 'py>,
        language: Optional<'_, 'py>,
        task: Optional<'_, 'py>,
        beam_size: Optional<'_, 'py>,
        prompt: Optional<'_, 'py>,
        word_timestamps: Optional<'_, 'py>,
        progress: Optional,
        options: Option<Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = audio.py();
        let keywords = options.unwrap_or_else(|| PyDict::new(py));
        for (name, value) in KEYWORDS.iter().zip([sample_rate, language, task, beam_size, prompt, word_timestamps]) {
            keywords.set_item(name, value)?;
        }
        let (audio, options) = request(audio, Some(&keywords))?;
        transcript(py, reporting(py, progress, |report| self.0.transcribe_with_progress(audio, &options, report))?)
    }

    /// The `Transcript` of each audio, in order. They run together, and all are opened before any runs.
    #[pyo3(signature = (audios, *, progress=None, **options))]
    fn transcribe_batch<'py>(
        &self,
        audios: &Bound<'py, PyAny>,
        progress: Optional,
        options: Option<&Bound<PyDict>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, (options, sample_rate)) = (audios.py(), read_options(options)?);
        let audios = Argument::new("audios", audios).each("a list of audios", |item| audio(item, sample_rate))?;
        let all = reporting(py, progress, |report| self.0.transcribe_batch_with_progress(audios, &options, report))?;
        all.into_iter().map(|whole| transcript(py, whole)).collect()
    }

    /// The `Segment`s of an audio as they are found. Leaving the loop cancels the work.
    #[pyo3(signature = (audio, **options))]
    fn stream(&self, py: Python, audio: &Bound<PyAny>, options: Option<&Bound<PyDict>>) -> PyResult<Stream> {
        let (audio, options) = request(audio, options)?;
        Stream::new(py, Source::Speech(detached(py, || self.0.stream(audio, &options))?))
    }

    /// Starts `transcribe` in the background, and gives an `Invocation` whose result is its transcript.
    #[pyo3(signature = (audio, **options))]
    fn submit(&self, py: Python, audio: &Bound<PyAny>, options: Option<&Bound<PyDict>>) -> PyResult<Invocation> {
        let (audio, options) = request(audio, options)?;
        Ok(Invocation::of_request(detached(py, || self.0.submit(audio, &options))?, "a transcriber", transcript))
    }

    /// The codes of the languages that the model knows.
    #[getter]
    fn languages(&self) -> Vec<&str> {
        self.0.languages()
    }
}

fn request(value: &Bound<PyAny>, keywords: Option<&Bound<PyDict>>) -> PyResult<(Audio, TranscribeOptions)> {
    let (options, sample_rate) = read_options(keywords)?;
    Ok((audio(Argument::new("audio", value), sample_rate)?, options))
}

/// The options, and the rate of samples.
fn read_options(keywords: Option<&Bound<PyDict>>) -> PyResult<(TranscribeOptions, u32)> {
    let (mut options, mut sample_rate) = (TranscribeOptions::default(), DEFAULT_SAMPLE_RATE);
    // As in Whisper's own package, a threshold of `None` is off, where any other `None` is the default.
    for (name, threshold) in [
        ("compression_ratio_threshold", &mut options.compression_ratio_threshold),
        ("logprob_threshold", &mut options.logprob_threshold),
        ("no_speech_threshold", &mut options.no_speech_threshold),
    ] {
        if let Some(value) = keywords.map(|keywords| keywords.get_item(name)).transpose()?.flatten() {
            *threshold = (!value.is_none()).then(|| Argument::new(name, &value).number()).transpose()?;
        }
    }
    for_each_keyword(keywords, "options", KEYWORDS, |option| {
        match option.name {
            "sample_rate" => sample_rate = option.count()?,
            "language" => options.language = Some(option.text()?),
            "task" => options.task = option.choice()?,
            "beam_size" => options.beam_size = option.count()?,
            "prompt" => options.prompt = Some(option.text()?),
            "word_timestamps" => options.word_timestamps = option.flag()?,
            "timestamps" => options.timestamps = option.flag()?,
            "temperature" => {
                let list = |_| option.each("a number or a list of them", |temperature| temperature.number());
                options.temperatures = option.number().map_or_else(list, |only| Ok(vec![only]))?;
            }
            "best_of" => options.best_of = option.count()?,
            "condition_on_previous_text" => options.condition_on_previous_text = option.flag()?,
            "seed" => options.seed = option.count()?,
            _threshold => {}
        }
        Ok(())
    })?;
    Ok((options, sample_rate))
}

/// Runs `work` as a long call. What it reports goes to the caller's `progress`, or else to the terminal.
fn reporting<T: Send>(
    py: Python,
    progress: Optional,
    work: impl FnOnce(&dyn Fn(AudioProgress) -> Result<()>) -> Result<T> + Send,
) -> PyResult<T> {
    if let Some(progress) = progress.filter(|progress| !progress.is_callable()) {
        return Err(Argument::new("progress", progress).is_not("a function or None"));
    }
    let callback = progress.map(Bound::as_unbound);
    detached(py, || {
        let display = AudioDisplay::default();
        work(&|now| {
            let Some(callback) = callback else {
                display.show(now);
                return Ok(());
            };
            interrupt::visit(|py| {
                let now = class(py, "AudioProgress")?.call1((now.index, now.seconds, now.duration))?;
                callback.call1(py, (now,)).map(drop)
            })
        })
    })
}
