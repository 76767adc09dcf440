//! Progress, warnings and errors on stderr: bars on a terminal, plain lines elsewhere.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanDuration, MultiProgress, ProgressBar, ProgressStyle};
use tpuft_pipeline::Error;
use tpuft_pipeline::progress::{Bar, Sink, Unit};

/// How often a bar becomes a line when stderr is a file or a pipe.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Terminal {
    bars: MultiProgress,
    interactive: bool,
}

impl Terminal {
    pub(crate) fn new() -> Self {
        Self { bars: MultiProgress::new(), interactive: io::stderr().is_terminal() }
    }

    pub(crate) fn fail(&self, error: &Error) {
        self.note(&format!("error: {error}"));
        if let Some(hint) = error.hint() {
            self.note(&format!("hint: {hint}"));
        }
    }
}

/// A closed stderr is no reason to stop a run.
fn say(line: &str) {
    let _ = writeln!(io::stderr().lock(), "{line}");
}

impl Sink for Terminal {
    fn note(&self, message: &str) {
        self.bars.suspend(|| say(message));
    }

    fn warn(&self, message: &str) {
        self.note(&format!("warning: {message}"));
    }

    fn bar(&self, label: &str, unit: Unit, total: Option<u64>) -> Box<dyn Bar> {
        let bar = ProgressBar::with_draw_target(total, indicatif::ProgressDrawTarget::hidden());
        let bar = bar.with_prefix(label.to_owned());
        if !self.interactive {
            return Box::new(Progress { bar, unit, last_line: Some(Mutex::new(Instant::now())) });
        }
        let template = match (unit, total) {
            (Unit::Bytes, Some(_)) => "{prefix} [{bar:24}] {bytes}/{total_bytes} {msg} {eta} left",
            (Unit::Bytes, None) => "{prefix} {spinner} {bytes} {msg}",
            (_, Some(_)) => "{prefix} [{bar:24}] {pos}/{len} {msg} {eta} left",
            (_, None) => "{prefix} {spinner} {elapsed} {msg}",
        };
        let style = ProgressStyle::with_template(template).expect("the templates are constants");
        let bar = self.bars.add(bar.with_style(style.progress_chars("=> ")));
        bar.enable_steady_tick(Duration::from_millis(200));
        Box::new(Progress { bar, unit, last_line: None })
    }
}

struct Progress {
    bar: ProgressBar,
    unit: Unit,
    /// When the last plain line was printed; `None` on a terminal.
    last_line: Option<Mutex<Instant>>,
}

impl Progress {
    fn line(&self) -> String {
        let amount = |value: u64| match self.unit {
            Unit::Bytes => HumanBytes(value).to_string(),
            _ => value.to_string(),
        };
        let mut parts = vec![self.bar.prefix(), amount(self.bar.position()), self.bar.message()];
        if let Some(total) = self.bar.length() {
            parts[1] += &format!("/{}", amount(total));
            parts.push(format!("{} left", HumanDuration(self.bar.eta())));
        }
        parts.retain(|part| !part.is_empty());
        parts.join(" ")
    }
}

impl Bar for Progress {
    fn advance(&self, amount: u64) {
        self.bar.inc(amount);
        if let Some(Ok(mut last)) = self.last_line.as_ref().map(Mutex::try_lock)
            && last.elapsed() >= LINE_INTERVAL
        {
            *last = Instant::now();
            say(&self.line());
        }
    }

    fn skip(&self, amount: u64) {
        self.bar.inc(amount);
        self.bar.reset_eta();
    }

    fn status(&self, text: &str) {
        self.bar.set_message(text.to_owned());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
