//! Holds out the end of running text, which may be one document and so has no records to choose from.

use std::ops::Range;

use super::detect::Kind;
use super::frame::Run;
use super::plan::{Payload, Payloads, Source};
use super::text::BOUNDARY;
use crate::Result;

/// The cut moves on by at most this share of what is held out, to reach a natural break.
const SLACK: f64 = 0.1;

impl Source {
    /// Of the running text of all the files in order, keeps the last `share`, or all before that.
    /// Files of records stay whole.
    pub(crate) fn divide_text(&mut self, share: f64, keep_tail: bool) -> Result<()> {
        let mut texts = Vec::new();
        for (index, file) in self.files.iter().enumerate() {
            let (layout, _) = self.layouts(index)?;
            if matches!(layout.kind, Kind::Documents(_)) {
                let length = match layout.wrapping.is_plain() {
                    true => file.input.file.blob.size,
                    false => self.find_in_runs(index, 0, |run| run.last.then(|| span(run).end))?,
                };
                texts.push((index, length));
            }
        }
        let total: u64 = texts.iter().map(|(_, length)| length).sum();
        let held = (total as f64 * share).round();
        let mut before = total.saturating_sub(held as u64);
        for (index, length) in texts {
            let cut = match before {
                0 => 0,
                _ if before >= length => length,
                _ => self.find_in_runs(index, before, |run| {
                    let at = (before - run.start.offset.min(before)) as usize;
                    let cut = || run.start.offset + break_after(run, at, held * SLACK) as u64;
                    (at < run.bytes.len()).then(cut)
                })?,
            };
            before = before.saturating_sub(length);
            self.keep_only(index, if keep_tail { cut..length } else { 0..cut });
        }
        Ok(())
    }

    /// The first offset that `find` gives for a run of a file, skipping units that end by `from`.
    fn find_in_runs(
        &self,
        file: usize,
        from: u64,
        find: impl Fn(&Run) -> Option<u64>,
    ) -> Result<u64> {
        for unit in self.units().iter().filter(|unit| unit.overlaps(file, &(from..u64::MAX))) {
            for chunk in self.chunks(unit)? {
                if let Payload::Run(run) = chunk?.payload
                    && let Some(found) = find(&run)
                {
                    return Ok(found);
                }
            }
        }
        Ok(from)
    }
}

fn span(run: &Run) -> Range<u64> {
    run.start.offset..run.start.offset + run.bytes.len() as u64
}

/// The best place to cut within `slack` bytes from `at`: between documents, paragraphs, lines, words
/// or at worst characters.
fn break_after(run: &Run, at: usize, slack: f64) -> usize {
    let (text, find) = (&run.bytes[..], memchr::memmem::find);
    let end = text.len().min(at + (slack as usize).max(BOUNDARY.len()));
    let after = |from: usize, mark: &str| {
        find(&text[from..end], mark.as_bytes()).map(|found| from + found + mark.len())
    };
    after(at.saturating_sub(BOUNDARY.len()), BOUNDARY)
        .or((run.last && text.len() - at <= slack as usize).then_some(text.len()))
        .or_else(|| ["\n\n", "\n\r\n", "\n"].into_iter().find_map(|mark| after(at, mark)))
        .or_else(|| find(&text[at..end], b" ").map(|found| at + found))
        .or_else(|| (at..text.len()).find(|&at| text[at] & 0xc0 != 0x80))
        .unwrap_or(text.len())
}

/// The runs of a stream within `stretch`, which then ends where that does.
pub(super) fn within(payloads: Payloads, stretch: Range<u64>) -> Payloads {
    let is_past = move |item: &Result<(Payload, u64)>| matches!(item, Ok((Payload::Run(run), _)) if run.start.offset >= stretch.end);
    let clip = move |(payload, consumed)| {
        let Payload::Run(run) = payload else { return Some((payload, consumed)) };
        let span = span(&run);
        let offset = |at: u64| (at.clamp(span.start, span.end) - span.start) as usize;
        let (from, to) = (offset(stretch.start), offset(stretch.end));
        let (start, last) = (run.start.after(&run.bytes[..from], 0), span.end >= stretch.end);
        (from < to).then(|| {
            (Payload::Run(Run { bytes: run.bytes.slice(from..to), start, last }), consumed)
        })
    };
    let wanted = payloads.take_while(move |item| !is_past(item));
    Box::new(wanted.filter_map(move |item| item.map(clip).transpose()))
}
