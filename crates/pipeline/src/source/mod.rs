//! Files in, records out: every input format, read as a stream in flat memory.
//!
//! Reading has three steps. A survey hashes each file. A plan detects its format and cuts it into
//! [`Unit`]s at record boundaries, by the data alone. Each unit then yields [`Chunk`]s of whole
//! records, which know their own line numbers and so can be parsed on any thread, in any order.

mod blob;
mod detect;
mod example;
mod file;
pub(crate) mod find;
pub(crate) mod folder;
mod frame;
mod json;
pub(crate) mod librispeech;
mod options;
mod parquet;
mod plan;
mod prepared;
mod record;
mod remote;
mod stream;
mod survey;
mod table;
mod tail;
mod text;
mod tfrecord;

use std::fmt;

pub(crate) use blob::Blob;
pub(crate) use detect::{clues, is_binary};
pub use options::{Format, Options, Quotes};
pub use plan::{Chunk, Chunks, Unit};
pub(crate) use plan::{Input, Source};
pub(crate) use record::{BINARY, Found, Need, Record, Value, Wanted, same_name};
pub(crate) use remote::spread;
pub(crate) use survey::Surveyed;

/// The size that chunks aim for: small enough to stay in a core's cache while they are tokenized.
pub(crate) const CHUNK_BYTES: usize = 1 << 20;

/// The largest record, and the most text that one record may expand to.
pub(crate) const MAX_RECORD_BYTES: usize = 64 << 20;

/// Where a record is in its file.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub(crate) file: &'a str,
    pub(crate) at: At,
}

/// A position in the terms of the file's format. Everything but an offset counts from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum At {
    Line(u64),
    Item { line: u64, number: u64 },
    Row(u64),
    Record { number: u64, offset: u64 },
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file;
        match self.at {
            At::Line(line) => write!(f, "{file}:{line}"),
            At::Item { line, number } => write!(f, "{file}:{line}: item {number}"),
            At::Row(row) => write!(f, "{file}: row {row}"),
            At::Record { number, offset } => {
                write!(f, "{file}: record {number} at offset {offset}")
            }
        }
    }
}

/// Reads a yes or a no.
pub(crate) fn truth(text: &str) -> Option<bool> {
    let any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    match () {
        () if any(&["true", "1", "yes", "t", "y", "1.0"]) => Some(true),
        () if any(&["false", "0", "no", "f", "n", "0.0"]) => Some(false),
        () => None,
    }
}

fn count_newlines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

/// `count` and `noun`, the noun in the plural unless there is one.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The start of some text from a user's file, safe to print.
pub(crate) fn excerpt(text: &str) -> String {
    let mut shown = String::new();
    for (index, character) in text.chars().enumerate() {
        match character {
            _ if index == 60 => return shown + "...",
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

/// Names for a message, the first twenty in full.
pub(crate) fn listed<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(20).map(|name| format!("`{}`", excerpt(name.as_ref())));
    let shown = shown.collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
