//! Progress bars. They draw on stderr, and only if it is a terminal.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::HashMap,
};

use hotshoe::{AudioProgress, Progress, Result, Stage};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Shows a model being downloaded, loaded or converted, a part at a time. Dropping it leaves nothing on the screen.
#[derive(Default)]
pub struct ProgressDisplay(RefCell<Option<ProgressBar>>);

impl ProgressDisplay {
    /// Draws `progress` in place of the last.
    pub fn show(&self, progress: Progress) {
        let (label, template) = match (progress.stage, progress.total) {
            (Stage::Download, 0) => (format!("Looking up {}", progress.name), "{msg}"),
            (Stage::Load, 0) => (format!("Reading {}", progress.name), "{msg}"),
            (Stage::Download | Stage::Write, _) => (
                progress.name.into(),
                "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes} {decimal_bytes_per_sec} {eta}",
            ),
            _ => ("Loading".into(), "{msg} {wide_bar} {percent}%"),
        };
        let mut shown = self.0.borrow_mut();
        shown.take_if(|bar| bar.message() != label);
        let bar = shown.get_or_insert_with(|| {
            let bar = bar(template).with_position(progress.done).with_message(label);
            // The bytes that a resumed download starts with do not count towards its speed.
            bar.reset_eta();
            bar
        });
        bar.update(|state| {
            state.set_len(progress.total);
            state.set_pos(progress.done);
        });
    }

    /// Removes what is shown.
    pub fn clear(&self) {
        self.0.take();
    }
}

/// Gives `work` a callback that draws on a [`ProgressDisplay`].
pub fn showing_progress<T>(work: impl FnOnce(&dyn Fn(Progress) -> Result<()>) -> T) -> T {
    let display = ProgressDisplay::default();
    work(&|progress| {
        display.show(progress);
        Ok(())
    })
}

/// Shows the seconds that are transcribed, of all audios that have begun. Dropping it leaves nothing on the screen.
#[derive(Default)]
pub struct AudioDisplay {
    bar: OnceCell<ProgressBar>,
    latest: RefCell<HashMap<usize, AudioProgress>>,
    /// The seconds done and in all, summed over `latest`.
    sums: Cell<(f64, f64)>,
}

impl AudioDisplay {
    /// A single window has no progress to show.
    const LEAST_SECONDS: f64 = 30.0;

    /// Draws the sums, with `now` in place of that audio's last report.
    pub fn show(&self, now: AudioProgress) {
        let (before, (done, total)) =
            (self.latest.borrow_mut().insert(now.index, now).unwrap_or_default(), self.sums.get());
        let (done, total) = (done + now.seconds - before.seconds, total + now.duration - before.duration);
        self.sums.set((done, total));
        if total > Self::LEAST_SECONDS {
            self.bar.get_or_init(|| bar("Transcribing {wide_bar} {pos}/{len} s {eta}")).update(|state| {
                state.set_len(total as u64);
                state.set_pos(done as u64);
            });
        }
    }
}

/// A bar that clears itself when it is dropped.
pub fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}
