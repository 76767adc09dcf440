//! Where libraries send notes, warnings and progress. They never print.

use std::sync::Mutex;

/// What a progress bar counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Bytes read, written or downloaded.
    Bytes,
    /// Steps, rows or examples.
    Count,
}

/// Receives what a long operation has to say. Every method does nothing by default.
pub trait Sink: Send + Sync {
    /// Something the user should know, such as a detected format or the chosen device.
    fn note(&self, _message: &str) {}

    /// Something that may make the result other than the user expects.
    fn warn(&self, _message: &str) {}

    /// Starts a bar, which ends when it is dropped.
    fn bar(&self, _label: &str, _unit: Unit, _total: Option<u64>) -> Box<dyn Bar> {
        Box::new(Silent)
    }
}

/// One running progress bar.
pub trait Bar: Send + Sync {
    /// Counts `amount` more as done.
    fn advance(&self, _amount: u64) {}

    /// Counts `amount` as done earlier, so that it does not enter the rate or the time left.
    fn skip(&self, _amount: u64) {}

    /// Replaces the text beside the bar.
    fn status(&self, _text: &str) {}
}

/// A sink that drops everything.
#[derive(Clone, Copy, Debug, Default)]
pub struct Silent;

impl Sink for Silent {}

impl Bar for Silent {}

/// A sink that keeps notes and warnings, for callers that show or check them later.
#[derive(Debug, Default)]
pub struct Recorder {
    lines: Mutex<Vec<String>>,
}

impl Recorder {
    /// Everything said so far, a line each. Warnings start with `warning: `.
    pub fn text(&self) -> String {
        self.lines.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).join("\n")
    }
}

impl Sink for Recorder {
    fn note(&self, message: &str) {
        self.lines.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).push(message.into());
    }

    fn warn(&self, message: &str) {
        self.note(&format!("warning: {message}"));
    }
}
