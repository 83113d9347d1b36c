//! Checks transcriptions, starts them on the transcriber's threads, and waits for them.

use std::{
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use hotshoe_engine::Caller;
use hotshoe_tensor::{Result, ensure};
use hotshoe_text::EncodeOptions;

use super::{
    AudioProgress, TranscribeOptions, Transcriber, Transcript,
    job::{Job, Listener},
};
use crate::{Audio, Error, Invocation};

/// How often a caller that waits asks its interrupt whether to give up.
pub(super) const POLL: Duration = Duration::from_millis(50);
/// The most recordings that are worked on at once. Each has a thread, and holds its features.
pub(super) const MOST_AT_ONCE: usize = 16;

enum News {
    Progress(AudioProgress),
    Ended(usize),
}

impl Transcriber {
    /// Refuses options that the model cannot follow.
    pub(super) fn prepare(&self, options: &TranscribeOptions) -> Result<Job> {
        let (model, tokenizer) = (self.model.clone(), self.tokenizer()?.0);
        model.check_open().and_then(|()| options.validate())?;
        let language = model.vocabulary.known_language(options)?;
        let prompt = match options.prompt.as_deref().map_or("", str::trim) {
            "" => Vec::new(),
            text => {
                let plain = EncodeOptions::default().add_special_tokens(false).parse_special(false);
                tokenizer.encode(&format!(" {text}"), plain)?
            }
        };
        let (count, most) = (prompt.len(), model.longest_prompt());
        ensure!(
            count <= most,
            InvalidArgument,
            "prompt has {count} tokens, but must have at most {most}; drop its start"
        );
        Ok(Job { model, tokenizer, options: options.clone(), language, prompt, caller: self.caller.clone() })
    }

    /// Runs `job` on each of `audios`, and gives the transcripts in order. The first failure, which `blame` is given
    /// with its index, cancels the rest.
    ///
    /// Only enough are queued at a time to keep the threads busy, so that other callers do not wait for them all.
    pub(super) fn run_all(
        &self,
        job: &Job,
        audios: Vec<Audio>,
        progress: &dyn Fn(AudioProgress) -> Result<()>,
        blame: fn(Error, usize) -> Error,
    ) -> Result<Vec<Transcript>> {
        let check = |(index, audio)| {
            (self.caller.interrupt)()?;
            hotshoe_audio::check(audio).map_err(|error| blame(error, index))
        };
        let audios = audios.into_iter().enumerate().map(check).collect::<Result<Vec<_>>>()?;
        let (count, (tell, news)) = (audios.len(), mpsc::channel());
        let (mut audios, mut started, mut ended) = (audios.into_iter(), Vec::new(), 0);
        let mut run = || {
            while ended < count {
                for audio in audios.by_ref().take(ended + MOST_AT_ONCE - started.len()) {
                    let (index, tell_progress, tell_end) = (started.len(), tell.clone(), tell.clone());
                    let mut job = job.clone();
                    // A batch is refused whole, or not at all.
                    job.caller.waits_for_room |= index > 0;
                    let listener =
                        move |_: &[_], at| _ = tell_progress.send(News::Progress(AudioProgress { index, ..at }));
                    let invocation = job.start(audio, Box::new(listener))?;
                    invocation.on_done(move || _ = tell_end.send(News::Ended(index)));
                    started.push(invocation);
                }
                (self.caller.interrupt)()?;
                match news.recv_timeout(POLL) {
                    Ok(News::Progress(at)) => progress(at)?,
                    Ok(News::Ended(index)) => {
                        started[index].query_status().map_err(|error| blame(error, index))?;
                        ended += 1;
                    }
                    Err(_) => {}
                }
            }
            started.iter().map(Invocation::result).collect::<Result<Vec<_>>>()
        };
        run().inspect_err(|_| cancel(&started))
    }
}

impl Job {
    /// Queues the job for audio that has been checked.
    pub fn start(self, audio: Audio, listener: Listener) -> Result<Invocation<Transcript>> {
        let (model, Caller { interrupt, waits_for_room }) = (self.model.clone(), self.caller);
        interrupt()?;
        let when_full = || {
            ensure!(waits_for_room, Busy, "the transcriber has as many recordings as max_queued allows");
            model.check_open().and_then(|()| interrupt())
        };
        // The caller's interrupt stays on the caller's thread.
        let job = Self { caller: Caller::default(), ..self };
        model.workers.submit(&when_full, move |aborted| {
            let (model, watched) = (job.model.clone(), job.model.clone());
            let interrupt = Arc::new(move || aborted().and_then(|()| watched.check_open()));
            let transcript = Self { caller: Caller { interrupt, waits_for_room: true }, ..job }.run(&audio, &listener);
            transcript.or_else(|error| model.check_open().and(Err(error)))
        })
    }
}

/// Aborts transcriptions, and gives them a moment to end, so that the caller may then fork.
pub(super) fn cancel(invocations: &[Invocation<Transcript>]) {
    invocations.iter().for_each(Invocation::abort);
    let deadline = Instant::now() + 6 * POLL;
    for invocation in invocations {
        drop(invocation.wait_optional(Some(deadline.saturating_duration_since(Instant::now()))));
    }
}
