//! A progress bar on standard error, for work that takes long enough to need one.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::time::Duration;

/// The bar appears only after this long, so that quick work shows none.
const QUIET_FOR: Duration = Duration::from_millis(400);

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(stages: u64) -> Self {
        let style = ProgressStyle::with_template("{spinner} [{bar:24}] {msg} ({elapsed})")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::with_draw_target(Some(stages + 1), ProgressDrawTarget::hidden())
            .with_style(style.progress_chars("=> "));
        let later = bar.downgrade();
        std::thread::spawn(move || {
            std::thread::sleep(QUIET_FOR);
            if let Some(bar) = later.upgrade().filter(|bar| !bar.is_finished()) {
                // Anything but a terminal gets no bar from this target.
                bar.set_draw_target(ProgressDrawTarget::stderr());
                bar.enable_steady_tick(Duration::from_millis(120));
            }
        });
        Self(bar)
    }

    pub fn stage(&self, what: &'static str) {
        self.0.inc(1);
        self.0.set_message(what);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
