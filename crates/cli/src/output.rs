//! Results on stdout, as text or as JSON.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use serde::Serialize;
use tpuft_pipeline::{Error, Result};

/// Prints results in the form that the user asked for.
pub(crate) struct Output {
    json: bool,
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        Self { json }
    }

    /// Prints `document` under `--json`, and otherwise `text`.
    pub(crate) fn result(&self, document: &impl Serialize, text: impl Display) -> Result<()> {
        if self.json { self.json_line(document) } else { self.line(text) }
    }

    /// Prints one line of JSON, whether or not `--json` was given.
    pub(crate) fn json_line(&self, document: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(document)
            .map_err(|error| Error::new("cannot write the result as JSON").with_cause(error))?;
        self.line(line)
    }

    fn line(&self, text: impl Display) -> Result<()> {
        match writeln!(io::stdout().lock(), "{text}") {
            Ok(()) => Ok(()),
            // The reader has all that it wants, as in `tpuft inspect --examples | head`.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
            Err(error) => Err(Error::new("cannot write to stdout").with_cause(error)),
        }
    }
}
