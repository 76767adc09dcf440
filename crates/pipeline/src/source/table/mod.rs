//! TSV and CSV.
//!
//! The row parser is our own because the `csv` crate accepts any quoting: a quote that is never
//! closed would silently swallow the rows after it.

mod header;
mod names;
mod quotes;

use std::borrow::Cow;

pub(super) use header::layout;

use super::frame::{Run, without_line_end};
use super::record::{Visit, utf8};
use super::{At, Found, Record, Wanted, count_newlines};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quoted: bool,
    /// Whether a space follows each delimiter, as when people type `a, b, c`.
    pub spaced: bool,
}

impl Dialect {
    fn separated(&self) -> String {
        match self.delimiter {
            b'\t' => "tab-separated".into(),
            b',' => "comma-separated".into(),
            b';' => "semicolon-separated".into(),
            other => format!("{:?}-separated", other as char),
        }
    }
}

pub(super) struct Table {
    pub dialect: Dialect,
    /// The number of columns. A row may have more only if the others are empty.
    width: usize,
    /// For each column, the slots that it fills.
    slots: Vec<Vec<usize>>,
    /// The header's line, to notice where files were joined end to end.
    header: Option<Vec<u8>>,
}

#[derive(Clone, Copy)]
struct Cell<'a> {
    /// Without the quotes around it.
    bytes: &'a [u8],
    quoted: bool,
    doubled: bool,
}

impl<'a> Cell<'a> {
    fn is_blank(&self) -> bool {
        self.bytes.iter().all(u8::is_ascii_whitespace)
    }

    fn lossy(&self) -> Cow<'a, str> {
        let text = String::from_utf8_lossy(self.bytes);
        if self.doubled { text.replace("\"\"", "\"").into() } else { text }
    }
}

struct Row {
    /// Bytes, with the line end.
    length: usize,
    /// Whether a cell opens with a quote and does not end with one.
    broken: bool,
}

/// Hands over the cells of the row at the start of `bytes`. Gives `None` if it cannot tell where
/// the row ends, which never happens when `ended` says that no more bytes follow.
///
/// A row with broken quoting ends with the line on which the broken cell opens. One stray quote
/// then costs one row, and the row ends at the same byte however much of the file is in view.
fn row<'a>(
    bytes: &'a [u8],
    dialect: Dialect,
    ended: bool,
    mut each: impl FnMut(Cell<'a>),
) -> Option<Row> {
    let line_end = |from: usize| {
        let newline = memchr::memchr(b'\n', &bytes[from..]).map(|at| from + at + 1);
        newline.or(ended.then_some(bytes.len()))
    };
    let mut at = 0;
    loop {
        if dialect.spaced && at > 0 && bytes.get(at) == Some(&b' ') {
            at += 1;
        }
        if !dialect.quoted || bytes.get(at) != Some(&b'"') {
            let found = memchr::memchr2(dialect.delimiter, b'\n', &bytes[at..]).map(|end| at + end);
            let end = found.or(ended.then_some(bytes.len()))?;
            let more = bytes.get(end) == Some(&dialect.delimiter);
            let text = if more { &bytes[at..end] } else { without_line_end(&bytes[at..end]) };
            each(Cell { bytes: text, quoted: false, doubled: false });
            at = bytes.len().min(end + 1);
            if more {
                continue;
            }
            return Some(Row { length: at, broken: false });
        }
        let broken = || Some(Row { length: line_end(at)?, broken: true });
        let (mut close, mut doubled) = (at + 1, false);
        loop {
            match memchr::memchr(b'"', &bytes[close..]) {
                Some(found) => close += found,
                None if ended => return broken(),
                None => return None,
            }
            if bytes.get(close + 1) != Some(&b'"') {
                break;
            }
            (close, doubled) = (close + 2, true);
        }
        let padding = |byte: &&u8| matches!(byte, b'\r' | b' ') && **byte != dialect.delimiter;
        let next = close + 1 + bytes[close + 1..].iter().take_while(padding).count();
        let cell = Cell { bytes: &bytes[at + 1..close], quoted: true, doubled };
        match bytes.get(next) {
            None if !ended => return None,
            None | Some(b'\n') => {
                each(cell);
                return Some(Row { length: bytes.len().min(next + 1), broken: false });
            }
            Some(&byte) if byte == dialect.delimiter => each(cell),
            Some(_) => return broken(),
        }
        at = next + 1;
    }
}

/// The length of the whole rows at the start of `bytes`.
pub(super) fn whole_rows(bytes: &[u8], dialect: Dialect) -> usize {
    let mut at = 0;
    loop {
        // Every line before the next quote is a row.
        let quote = memchr::memchr(b'"', &bytes[at..]).map_or(bytes.len(), |quote| at + quote);
        at += memchr::memrchr(b'\n', &bytes[at..quote]).map_or(0, |newline| newline + 1);
        match row(&bytes[at..], dialect, false, drop) {
            Some(row) => at += row.length,
            None => return at,
        }
    }
}

fn wrong_width(dialect: Dialect, expected: usize, found: usize) -> Error {
    let (separated, s) = (dialect.separated(), if expected == 1 { "" } else { "s" });
    Error::new(format!("expected {expected} {separated} field{s}, found {found}"))
}

pub(super) fn read(run: &Run, table: &Table, wanted: &Wanted, visit: &mut Visit<'_>) -> Result<()> {
    let (mut rest, mut line) = (&run.bytes[..], run.start.lines + 1);
    let mut record = Record::default();
    while !rest.is_empty() {
        record.clear(wanted);
        let (mut cells, mut filled, mut result) = (0, 0, Ok(()));
        let row = row(rest, table.dialect, true, |cell| {
            for &slot in table.slots.get(cells).into_iter().flatten() {
                match utf8(cell.bytes) {
                    Ok(text) if cell.doubled => record.push_with(slot, |out| undouble(text, out)),
                    Ok(text) => record.push_text(slot, text),
                    Err(error) => result = Err(error),
                }
            }
            cells += 1;
            if !cell.is_blank() {
                filled = cells;
            }
        });
        let row = row.expect("a row always ends where the bytes do");
        let (raw, after) = rest.split_at(row.length);
        let text = without_line_end(raw);
        if row.broken {
            result = Err(Error::new("a cell opens with a quote, but does not end with one")
                .with_hint("fix the line, or pass --quotes literal if quotes are ordinary text"));
        } else if cells < table.width || filled > table.width {
            result = Err(wrong_width(table.dialect, table.width, cells).with_hint("fix the line"));
        } else if table.header.as_deref()
            == Some(text.strip_prefix(super::detect::BOM).unwrap_or(text))
        {
            result = Err(Error::new("the header is repeated here").with_hint("delete the line"));
        }
        // Old DOS tools end a file with the byte 0x1a.
        if (filled > 0 || row.broken) && text != b"\x1a" {
            visit(Found { at: At::Line(line), raw: text, record: result.map(|()| &record) })?;
        }
        line += if table.dialect.quoted { count_newlines(raw) } else { 1 };
        rest = after;
    }
    Ok(())
}

fn undouble(text: &str, out: &mut String) {
    // Every quote is one of a pair, so every second piece is the second quote alone.
    text.split_inclusive('"').step_by(2).for_each(|piece| out.push_str(piece));
}
