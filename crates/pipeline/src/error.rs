//! The one error type: what happened and where, its cause, and what to do about it.

use std::fmt;
use std::sync::Arc;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure that a user can act on.
///
/// It displays as the message followed by its cause. The hint is kept apart, so that a front end
/// can print it on a line of its own.
#[derive(Clone, Debug)]
pub struct Error(Box<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    message: String,
    hint: Option<String>,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
    usage: bool,
}

impl Error {
    /// A failure of the work itself: bad data, a missing file, a full disk.
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Inner { message: message.into(), hint: None, cause: None, usage: false }))
    }

    /// A wrong call: settings that contradict each other or name something unknown.
    pub fn usage(message: impl Into<String>) -> Self {
        let mut error = Self::new(message);
        error.0.usage = true;
        error
    }

    /// Says what to do about it, replacing any earlier hint.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Records the lower-level failure behind this one.
    #[must_use]
    pub fn with_cause(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.cause = Some(Arc::new(cause));
        self
    }

    /// Puts a place, such as `qa.tsv:700`, in front of the message.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// What to do about it, if anything is known to help.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// Whether the call was wrong, rather than the data or the machine.
    pub fn is_usage(&self) -> bool {
        self.0.usage
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.cause {
            Some(cause) => write!(f, "{}: {cause}", self.0.message),
            None => f.write_str(&self.0.message),
        }
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_as_place_message_cause() {
        let error = Error::new("cannot read")
            .with_cause(std::io::Error::other("disk gone"))
            .with_hint("plug it in")
            .at("qa.tsv:7");
        assert_eq!(error.to_string(), "qa.tsv:7: cannot read: disk gone");
        assert_eq!(error.hint(), Some("plug it in"));
        assert!(!error.is_usage());
    }
}
