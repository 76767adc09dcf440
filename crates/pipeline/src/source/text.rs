//! Plain text: running documents, a record on each line, and two files line for line.

use bytes::Bytes;

use super::frame::{Framer, Position, Run, lines};
use super::plan::Payload;
use super::record::{Visit, utf8};
use super::{At, Found, Place, Record, Wanted, count_newlines, counted};
use crate::{Error, Result};

pub(super) const BOUNDARY: &str = "<|endoftext|>";

/// How far to look for a space before cutting text that has none.
const LONGEST_WORD: usize = 64 << 10;

/// Where to end a piece of about `target` bytes, or 0 if `text` is too short to tell.
///
/// The cut falls before the last whitespace ahead of a word. There, neither SentencePiece nor
/// GPT-2's splitting rule can tell two pieces from the whole. Carriage returns are not counted, so
/// that the pieces are the same whatever the line ends.
pub(super) fn piece_end(text: &[u8], target: usize) -> usize {
    let (mut counted, mut from) = (0, target);
    while counted < from {
        let Some(part) = text.get(counted..from) else { return 0 };
        (counted, from) = (from, from + memchr::memchr_iter(b'\r', part).count());
    }
    let window = &text[from..text.len().min(from + LONGEST_WORD)];
    let before_word =
        |pair: &[u8]| matches!(pair[0], b' ' | b'\n') && !pair[1].is_ascii_whitespace();
    if let Some(at) = window.windows(2).position(before_word) {
        return from + at - usize::from(text[from + at - 1] == b'\r');
    }
    if window.len() < LONGEST_WORD {
        return 0;
    }
    // Any character will do that is not inside the boundary marker or a line end.
    let can_start = |byte: &u8| byte & 0xc0 != 0x80 && !b"|endoftext>\n".contains(byte);
    from + window.iter().position(can_start).unwrap_or(0)
}

/// The slots that one side of a line fills.
pub(super) fn filled(slots: &[Option<usize>], side: usize) -> impl Iterator<Item = usize> {
    (0..slots.len()).filter(move |&slot| slots[slot] == Some(side))
}

pub(super) fn read_documents(
    run: &Run,
    slots: &[Option<usize>],
    file: &str,
    wanted: &Wanted,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let mut line = run.start.lines + 1;
    // Not a bad record: skipping a megabyte for one byte is not what `skip` promises.
    let text = utf8(&run.bytes).map_err(|error| {
        let bad = lines(&run.bytes, run.start.lines).find(|(_, text)| utf8(text).is_err());
        error.at(Place { file, at: At::Line(bad.map_or(line, |(number, _)| number)) })
    })?;
    // Whether an editor ends the file with a line break is no part of the text.
    let text = if run.last && !wanted.verbatim { text.trim_end() } else { text };
    let mut record = Record::default();
    let mut pieces = text.split(BOUNDARY).enumerate().peekable();
    while let Some((index, piece)) = pieces.next() {
        let continues = pieces.peek().is_none() && !run.last;
        let begins = index > 0 || run.start.offset <= super::detect::BOM.len() as u64;
        if continues || !begins || !piece.trim().is_empty() {
            record.clear(wanted);
            (record.is_piece, record.continues) = (true, continues);
            for slot in filled(slots, 0) {
                record.push_with(slot, |out| {
                    let mut from = 0;
                    let returns = memchr::memmem::find_iter(piece.as_bytes(), b"\r\n");
                    for at in returns.take(if wanted.verbatim { 0 } else { usize::MAX }) {
                        out.push_str(&piece[from..at]);
                        from = at + 1;
                    }
                    out.push_str(&piece[from..]);
                });
            }
            visit(Found { at: At::Line(line), raw: piece.as_bytes(), record: Ok(&record) })?;
        }
        line += count_newlines(piece.as_bytes());
    }
    Ok(())
}

fn read_sides(
    number: u64,
    sides: &[&[u8]],
    (slots, wanted): (&[Option<usize>], &Wanted),
    record: &mut Record,
    visit: &mut Visit<'_>,
) -> Result<()> {
    if sides.iter().all(|line| line.trim_ascii().is_empty()) {
        return Ok(());
    }
    record.clear(wanted);
    let mut raw = sides[0];
    let result = sides.iter().enumerate().try_for_each(|(side, &line)| {
        let text = utf8(line).map_err(|error| {
            raw = line;
            if side == 0 { error } else { error.at("the same line of the second file") }
        })?;
        filled(slots, side).for_each(|slot| record.push_text(slot, text));
        Ok(())
    });
    visit(Found { at: At::Line(number), raw, record: result.map(|()| &*record) })
}

pub(super) fn read_lines(
    run: &Run,
    slots: &[Option<usize>],
    wanted: &Wanted,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let mut record = Record::default();
    lines(&run.bytes, run.start.lines)
        .try_for_each(|(at, line)| read_sides(at, &[line], (slots, wanted), &mut record, visit))
}

pub(super) fn read_pairs(
    runs: [&Run; 2],
    slots: &[Option<usize>],
    wanted: &Wanted,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let mut record = Record::default();
    let [left, right] = runs.map(|run| lines(&run.bytes, run.start.lines));
    left.zip(right).try_for_each(|((at, left), (_, right))| {
        read_sides(at, &[left, right], (slots, wanted), &mut record, visit)
    })
}

/// Reads two files in step, giving runs with the same lines of each.
pub(super) struct Pairs {
    sides: [Side; 2],
    lines: u64,
}

struct Side {
    name: String,
    framer: Framer,
    pending: Bytes,
}

impl Side {
    /// The number of lines at hand, which is 0 only at the end of the file.
    fn ready(&mut self) -> Result<usize> {
        while self.pending.is_empty() {
            let Some(run) = self.framer.next() else { break };
            self.pending = run?.bytes;
        }
        Ok(lines(&self.pending, 0).count())
    }

    fn take(&mut self, count: usize) -> Bytes {
        let end = memchr::memchr_iter(b'\n', &self.pending).nth(count - 1);
        self.pending.split_to(end.map_or(self.pending.len(), |at| at + 1))
    }

    /// Reads to the end, and gives the number of the last line that is not blank.
    fn last_line(&mut self, mut before: u64) -> Result<u64> {
        let mut last = before;
        while let count @ 1.. = self.ready()? {
            let text = self.take(count);
            let with_text = lines(&text, before).filter(|(_, line)| !line.trim_ascii().is_empty());
            last = with_text.last().map_or(last, |(number, _)| number);
            before += count as u64;
        }
        Ok(last)
    }
}

impl Pairs {
    pub(super) fn new(left: (String, Framer), right: (String, Framer)) -> Self {
        let side = |(name, framer)| Side { name, framer, pending: Bytes::new() };
        Self { sides: [side(left), side(right)], lines: 0 }
    }

    fn advance(&mut self) -> Result<Option<(Payload, u64)>> {
        let [left, right] = &mut self.sides;
        let count = left.ready()?.min(right.ready()?);
        if count == 0 {
            let lengths = (left.last_line(self.lines)?, right.last_line(self.lines)?);
            if lengths.0 == lengths.1 {
                return Ok(None);
            }
            let (first, second, length) = (&left.name, &right.name, counted(lengths.0, "line"));
            return Err(Error::new(format!(
                "{first} has {length}, but {second} has {}",
                lengths.1
            ))
            .with_hint("parallel files must correspond line for line"));
        }
        let start = Position { lines: self.lines, ..Position::default() };
        self.lines += count as u64;
        let run = |side: &mut Side| Run { bytes: side.take(count), start, last: false };
        let pair = Payload::Pair(run(left), run(right));
        Ok(Some((pair, left.framer.consumed() + right.framer.consumed())))
    }
}

impl Iterator for Pairs {
    type Item = Result<(Payload, u64)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}
