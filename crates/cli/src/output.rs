//! Results on stdout, as text or as JSON.

use std::fmt::Display;
use std::fs;
use std::io::{self, ErrorKind, Write};

use serde::Serialize;
use tpuft_pipeline::store::Location;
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

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    fn line(&self, text: impl Display) -> Result<()> {
        self.stream(format_args!("{text}\n"))
    }

    /// Prints `text` at once, with no newline.
    pub(crate) fn stream(&self, text: impl Display) -> Result<()> {
        let mut out = io::stdout().lock();
        match write!(out, "{text}").and_then(|()| out.flush()) {
            Ok(()) => Ok(()),
            // The reader has all that it wants, as in `tpuft inspect --examples | head`.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
            Err(error) => Err(Error::new("cannot write to stdout").with_cause(error)),
        }
    }
}

/// Whether `place` is a link, a pipe or a device, which must be written to and not replaced.
fn is_special(place: &Location) -> bool {
    let kind = place.as_local().and_then(|path| fs::symlink_metadata(path).ok());
    kind.is_some_and(|kind| !kind.is_file() && !kind.is_dir())
}

/// Fails now if [`write_file`] would fail after the work is done.
pub(crate) fn check_writable(file: &str) -> Result<()> {
    let place = Location::parse(file)?;
    if is_special(&place) || place.try_open()?.is_some() {
        return Ok(());
    }
    place.create(b"").and_then(|_| place.delete())
}

/// Writes a result to the file that a flag names.
pub(crate) fn write_file(file: &str, bytes: &[u8]) -> Result<()> {
    let place = Location::parse(file)?;
    match place.as_local().filter(|_| is_special(&place)) {
        Some(path) => fs::write(path, bytes).map_err(|cause| {
            Error::new(format!("cannot write {place}"))
                .with_cause(cause)
                .with_hint("name another file")
        }),
        None => place.put(bytes),
    }
}
