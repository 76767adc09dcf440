//! Cuts a stream into runs of whole records, without parsing their fields.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::stream::{Stream, Wrapping};
use super::{At, Blob, MAX_RECORD_BYTES, Place, count_newlines, json, table, text, tfrecord};
use crate::{Error, Result};

/// How the end of a record is found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Framing {
    Lines,
    Quoted(table::Dialect),
    Documents,
    Json,
    TfRecord,
}

/// How much of a stream lies before some point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    pub offset: u64,
    pub lines: u64,
    /// Counted only in formats whose places name a record.
    pub records: u64,
}

impl Position {
    /// The point after `bytes` more, which hold `records`.
    pub(super) fn after(self, bytes: &[u8], records: u64) -> Self {
        Self {
            offset: self.offset + bytes.len() as u64,
            lines: self.lines + count_newlines(bytes),
            records: self.records + records,
        }
    }
}

/// Whole records, and where they start.
#[derive(Debug)]
pub(super) struct Run {
    pub bytes: Bytes,
    pub start: Position,
    /// Whether the stream ends here. Every stream has such a run, though it may be empty.
    pub last: bool,
}

pub(super) fn too_long() -> Error {
    Error::new(format!("the record is longer than the limit of {} MiB", MAX_RECORD_BYTES >> 20))
        .with_hint("check the format, and look for a quote or bracket that is never closed")
}

pub(super) struct Framer {
    stream: Stream,
    framing: Framing,
    file: String,
    promised: Option<u64>,
    target: usize,
    buffer: Vec<u8>,
    /// Where the buffer starts.
    position: Position,
    done: bool,
}

impl Framer {
    /// Opens `blob` at `start`, which lies within its head. Runs are about `target` bytes long.
    pub(super) fn open(
        blob: &Blob,
        wrapping: Wrapping,
        framing: Framing,
        start: Position,
        target: usize,
    ) -> Result<Self> {
        let mut stream = Stream::open(blob, wrapping)?;
        stream
            .fill(&mut Vec::new(), start.offset as usize)
            .map_err(|error| error.at(&blob.name))?;
        let (file, promised, buffer) = (blob.name.clone(), blob.records, Vec::new());
        Ok(Self { stream, framing, file, promised, target, buffer, position: start, done: false })
    }

    pub(super) fn consumed(&self) -> u64 {
        self.stream.consumed()
    }

    /// Where the next run starts.
    pub(super) fn position(&self) -> Position {
        self.position
    }

    /// The length and the count of the whole records at the start of the buffer.
    fn whole(&self) -> (usize, u64) {
        let buffer = &self.buffer;
        match self.framing {
            Framing::Lines => (memchr::memrchr(b'\n', buffer).map_or(0, |at| at + 1), 0),
            Framing::Quoted(dialect) => (table::whole_rows(buffer, dialect), 0),
            Framing::Documents => (text::piece_end(buffer, self.target), 0),
            Framing::Json => json::whole_items(buffer),
            Framing::TfRecord => tfrecord::whole_records(buffer),
        }
    }

    /// Places an error at the first record that is not whole.
    fn fail(&self, error: Error) -> Error {
        let (length, records) = self.whole();
        let Position { offset, lines, records } =
            self.position.after(&self.buffer[..length], records);
        let at = match self.framing {
            Framing::TfRecord => At::Record { number: records + 1, offset },
            _ => At::Line(lines + 1),
        };
        error.at(Place { file: &self.file, at })
    }

    fn advance(&mut self) -> Result<Run> {
        let mut length = self.target;
        loop {
            let ended = self.stream.fill(&mut self.buffer, length).map_err(|e| self.fail(e))?;
            let (whole, records) = self.whole();
            if self.framing == Framing::TfRecord {
                tfrecord::check_rest(&self.buffer[whole..], ended).map_err(|e| self.fail(e))?;
                if ended {
                    let found = self.position.records + records;
                    tfrecord::check_count(found, self.promised).map_err(|e| self.fail(e))?;
                }
            }
            // A document is cut at a fixed length, so its last piece may not be the only one left.
            let last = ended && (whole == 0 || self.framing != Framing::Documents);
            if last || whole > 0 {
                let rest = self.buffer.split_off(if last { self.buffer.len() } else { whole });
                let bytes = Bytes::from(std::mem::replace(&mut self.buffer, rest));
                let start = self.position;
                self.position = start.after(&bytes, records);
                return Ok(Run { bytes, start, last });
            }
            if self.buffer.len() > MAX_RECORD_BYTES {
                return Err(self.fail(too_long()));
            }
            length = (self.buffer.len() * 2).min(MAX_RECORD_BYTES + 1);
        }
    }
}

impl Iterator for Framer {
    type Item = Result<Run>;

    fn next(&mut self) -> Option<Result<Run>> {
        if self.done {
            return None;
        }
        let run = self.advance();
        self.done = !run.as_ref().is_ok_and(|run| !run.last);
        Some(run)
    }
}

/// Each line with its number, without its line end.
pub(super) fn lines(bytes: &[u8], before: u64) -> impl Iterator<Item = (u64, &[u8])> {
    let mut rest = bytes;
    let lines = std::iter::from_fn(move || {
        let end = memchr::memchr(b'\n', rest).map_or(rest.len(), |at| at + 1);
        rest.split_off(..end).filter(|line| !line.is_empty()).map(without_line_end)
    });
    (before + 1..).zip(lines)
}

/// Drops `\n` and the carriage returns before it. Python's `csv` on Windows often writes two.
pub(super) fn without_line_end(mut line: &[u8]) -> &[u8] {
    line = line.strip_suffix(b"\n").unwrap_or(line);
    while let Some(shorter) = line.strip_suffix(b"\r") {
        line = shorter;
    }
    line
}
