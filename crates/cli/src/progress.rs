//! Progress bars. They draw on stderr, and only if it is a terminal.

use std::cell::RefCell;

use hotshoe::{Progress, Stage};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Shows a model being downloaded, loaded or converted, a part at a time. Dropping it leaves nothing on the screen.
#[derive(Default)]
pub struct ProgressDisplay(RefCell<Option<ProgressBar>>);

impl ProgressDisplay {
    /// Draws `progress` in place of the last.
    pub fn show(&self, progress: Progress) {
        let (label, template) = match (progress.stage, progress.total) {
            (Stage::Download, 0) => (format!("Looking up {}", progress.name), "{msg}"),
            (Stage::Download | Stage::Convert, _) => (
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

/// A bar that clears itself when it is dropped.
pub fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}
