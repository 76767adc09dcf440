//! Decides whether the quotes in a TSV are text, as T5 has them, or a spreadsheet's.
//!
//! Each row that holds a quote is read both ways, and counts for the reading that some program
//! could have written. The whole file is examined unless the answer is clear sooner, because the
//! first quote may come on the last line.

use super::super::frame::{Position, without_line_end};
use super::super::stream::{Stream, Wrapping};
use super::super::{At, Blob, Place, count_newlines};
use super::{Cell, Dialect, row};
use crate::{Error, Result};

/// How far ahead a quoted cell may close. A spreadsheet's cell holds 32,767 characters.
const LOOKAHEAD: usize = 4 << 20;

/// Rows for one reading, against at most a quarter as many for the other, that end the search.
const ENOUGH: u64 = 200;

/// Rows that must have just their commas quoted before that is taken for a rule.
const NO_COINCIDENCE: u64 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Literal,
    Spreadsheet,
    /// Every cell but numbers is in quotes, as R and `QUOTE_ALL` write them.
    AllQuoted,
    /// Just the cells with a comma are in quotes. Excel does that even between tabs, and so does
    /// anyone who cites a sentence.
    CommasQuoted,
    /// Both readings are possible, and they differ.
    Either,
    /// Both readings agree, or both fail.
    Nothing,
}

#[derive(Default)]
struct Tally {
    literal: u64,
    spreadsheet: u64,
    all_quoted: u64,
    commas_quoted: u64,
    either: u64,
    /// Whether some row has no quote at all.
    bare: bool,
    /// Whether such a row has a comma.
    bare_comma: bool,
    /// The first line that a spreadsheet may have quoted.
    first: Option<u64>,
}

/// Whether the rows from `start`, which have `width` cells, are quoted as by a spreadsheet.
pub(super) fn are_a_spreadsheets(
    blob: &Blob,
    wrapping: Wrapping,
    start: Position,
    dialect: Dialect,
    width: usize,
) -> Result<bool> {
    let (mut stream, mut buffer) = (Stream::open(blob, wrapping)?, Vec::new());
    let (mut tally, mut lines) = (Tally::default(), start.lines);
    let (mut used, mut length) = (start.offset as usize, LOOKAHEAD / 16);
    // Damage is left for the reader, which can name its line.
    while let Ok(ended) = stream.fill(&mut buffer, used + length) {
        buffer.drain(..used);
        used = tally.add(&buffer, ended || buffer.len() >= LOOKAHEAD, lines, dialect, width);
        lines += count_newlines(&buffer[..used]);
        length = if used == 0 { LOOKAHEAD } else { LOOKAHEAD / 16 };
        let (literal, spreadsheet) = tally.votes();
        let (more, fewer) = (literal.max(spreadsheet), literal.min(spreadsheet));
        if ended || more >= ENOUGH.max(4 * fewer) {
            break;
        }
    }
    tally.decide().ok_or_else(|| {
        Error::new("cannot tell whether the quotes in this file are text or a spreadsheet's")
            .at(Place { file: &blob.name, at: At::Line(tally.first.unwrap_or(1)) })
            .with_hint("pass --quotes literal to keep them, or --quotes spreadsheet to remove them")
    })
}

impl Tally {
    /// Judges the whole rows in `bytes`, and gives their length.
    fn add(
        &mut self,
        bytes: &[u8],
        ended: bool,
        lines: u64,
        dialect: Dialect,
        width: usize,
    ) -> usize {
        let mut at = 0;
        loop {
            let quote = memchr::memchr(b'"', &bytes[at..]).map(|quote| at + quote);
            let plain = &bytes[at..quote.unwrap_or(bytes.len())];
            let skip = match quote {
                None if ended => plain.len(),
                _ => memchr::memrchr(b'\n', plain).map_or(0, |newline| newline + 1),
            };
            self.bare |= !plain[..skip].trim_ascii().is_empty();
            self.bare_comma |= memchr::memchr(b',', &plain[..skip]).is_some();
            at += skip;
            let Some((verdict, length)) =
                quote.and_then(|_| judge(&bytes[at..], ended, dialect, width))
            else {
                return at;
            };
            match verdict {
                Verdict::Literal => self.literal += 1,
                Verdict::Spreadsheet => self.spreadsheet += 1,
                Verdict::AllQuoted => self.all_quoted += 1,
                Verdict::CommasQuoted => self.commas_quoted += 1,
                Verdict::Either => self.either += 1,
                Verdict::Nothing => {}
            }
            if !matches!(verdict, Verdict::Literal | Verdict::Nothing) {
                self.first.get_or_insert_with(|| lines + count_newlines(&bytes[..at]) + 1);
            }
            at += length;
        }
    }

    /// The rows that speak for literal quotes, and for a spreadsheet's.
    fn votes(&self) -> (u64, u64) {
        // A program that quotes every cell, or every comma, does so in every row.
        let all = if self.bare { 0 } else { self.all_quoted };
        let by_rule = !self.bare_comma && self.literal == 0 && self.commas_quoted >= NO_COINCIDENCE;
        (self.literal, self.spreadsheet + all + if by_rule { self.commas_quoted } else { 0 })
    }

    fn decide(&self) -> Option<bool> {
        let (literal, spreadsheet) = self.votes();
        match (literal, spreadsheet) {
            (0, 0) if self.either > 0 || self.commas_quoted > 0 && !self.bare_comma => None,
            (_, 0) => Some(false),
            _ if spreadsheet >= 4 * literal => Some(true),
            _ if literal >= 4 * spreadsheet => Some(false),
            _ => None,
        }
    }
}

/// What the row at the start of `bytes` shows, and how many bytes that accounts for.
fn judge(bytes: &[u8], ended: bool, dialect: Dialect, width: usize) -> Option<(Verdict, usize)> {
    let fits =
        |cells: &[Cell<'_>]| cells.len() >= width && cells[width..].iter().all(Cell::is_blank);
    let fits_literally = |line: &[u8]| {
        let mut cells = Vec::new();
        row(line, Dialect { quoted: false, ..dialect }, true, |cell| cells.push(cell));
        fits(&cells)
    };
    let mut cells = Vec::new();
    let quoted = row(bytes, Dialect { quoted: true, ..dialect }, ended, |cell| cells.push(cell))?;
    let mut lines = bytes[..quoted.length].split_inclusive(|&byte| byte == b'\n');
    if quoted.broken || !fits(&cells) {
        let verdict = if lines.next().is_some_and(fits_literally) {
            Verdict::Literal
        } else {
            Verdict::Nothing
        };
        return Some((verdict, quoted.length));
    }
    let spans_lines = without_line_end(&bytes[..quoted.length]).contains(&b'\n');
    let is_number = |cell: &Cell<'_>| cell.lossy().trim().parse::<f64>().is_ok();
    let has = |cell: &Cell<'_>, byte: u8| cell.bytes.contains(&byte);
    let verdict = if !lines.all(fits_literally) {
        Verdict::Spreadsheet
    } else if cells.iter().any(|cell| !cell.quoted && has(cell, b'"')) {
        Verdict::Literal
    } else if cells.iter().any(|cell| cell.doubled) {
        Verdict::Spreadsheet
    } else if spans_lines {
        Verdict::Either
    } else if cells.iter().all(|cell| cell.quoted == has(cell, b',')) {
        Verdict::CommasQuoted
    } else if cells.iter().all(|cell| cell.quoted || cell.is_blank() || is_number(cell)) {
        Verdict::AllQuoted
    } else {
        Verdict::Literal
    };
    Some((verdict, quoted.length))
}
