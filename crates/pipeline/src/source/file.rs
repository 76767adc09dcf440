//! One file of a split: its layout, and where it can be cut.

use std::ops::Range;
use std::sync::OnceLock;

use super::detect::{self, Kind, Layout};
use super::frame::{self, Framer, Framing, Position};
use super::plan::Extent;
use super::{At, Input, MAX_RECORD_BYTES, Options, Place, Surveyed, Wanted};
use crate::{Error, Result};

/// Extents with their sizes in bytes, and the number of records if they were counted.
pub(super) type Cut = (Vec<(Extent, u64)>, Option<u64>);

/// One input, whose format is detected when it is first needed.
pub(super) struct File {
    pub input: Input,
    layouts: OnceLock<Result<Layouts>>,
}

/// That of the file, and of the one beside it.
pub(super) type Layouts = (Layout, Option<Layout>);

impl File {
    pub(super) fn new(input: &Input) -> Self {
        Self { input: input.clone(), layouts: OnceLock::new() }
    }

    pub(super) fn layouts(&self, wanted: &Wanted, options: &Options) -> Result<&Layouts> {
        let detect = || match &self.input.beside {
            None => Ok((detect::layout(&self.input.file, wanted, options)?, None)),
            Some(other) => {
                let [left, right] = detect::pair([&self.input.file, other], wanted, options)?;
                Ok((left, Some(right)))
            }
        };
        self.layouts.get_or_init(detect).as_ref().map_err(Error::clone)
    }

    pub(super) fn cut(&self, layout: &Layout) -> Result<Cut> {
        let file = &self.input.file;
        let range = |start: Position, end: u64| {
            // The first unit answers for the header too, so that the sizes add up to the file's.
            let from = if start == layout.start { 0 } else { start.offset };
            (Extent::Range { start, end }, end - from)
        };
        match &layout.kind {
            Kind::Empty => Ok((Vec::new(), Some(0))),
            Kind::Parquet(columns) => {
                let groups = columns.row_groups(file.blob.size).into_iter().enumerate();
                let extent =
                    |index, rows: Range<u64>| Extent::RowGroup { index, rows_before: rows.start };
                Ok((groups.map(|(at, (rows, bytes))| (extent(at, rows), bytes)).collect(), None))
            }
            _ if !layout.wrapping.is_plain() || self.input.beside.is_some() => {
                let other = self.input.beside.as_ref().map_or(0, |other| other.blob.size);
                Ok((vec![(Extent::Whole, file.blob.size + other)], None))
            }
            _ if layout.framing(file) == Framing::Lines => {
                let (mut extents, mut start, mut lines) = (Vec::new(), layout.start, 0);
                for (index, block) in file.blocks.iter().enumerate() {
                    lines += block.newlines;
                    let reach = ((index + 1) * file.block_bytes) as u64;
                    let end = if reach < file.blob.size {
                        block.last_line_end
                    } else {
                        Some(file.blob.size)
                    };
                    if (index * file.block_bytes) as u64 > start.offset + MAX_RECORD_BYTES as u64 {
                        let at = At::Line(start.lines + 1);
                        return Err(frame::too_long().at(Place { file: &file.blob.name, at }));
                    }
                    if let Some(end) = end.filter(|&end| end > start.offset) {
                        extents.push(range(start, end));
                        start = Position { offset: end, lines, records: 0 };
                    }
                }
                Ok((extents, None))
            }
            _ => {
                let (mut framer, mut extents) = (layout.framer(file)?, Vec::new());
                while let Some(run) = framer.next() {
                    let (start, end) = (run?.start, framer.position().offset);
                    // Any range that reaches the end counts as the last, so only one may.
                    if end > start.offset || extents.is_empty() {
                        extents.push(range(start, end));
                    }
                }
                Ok((extents, Some(framer.position().records)))
            }
        }
    }
}

impl Layout {
    fn framing(&self, file: &Surveyed) -> Framing {
        match &self.kind {
            Kind::Table(table) if table.dialect.quoted && file.may_hold_quotes(self.wrapping) => {
                Framing::Quoted(table.dialect)
            }
            Kind::Json(_) => Framing::Json,
            Kind::TfRecord => Framing::TfRecord,
            Kind::Documents(_) => Framing::Documents,
            _ => Framing::Lines,
        }
    }

    pub(super) fn framer(&self, file: &Surveyed) -> Result<Framer> {
        Framer::open(&file.blob, self.wrapping, self.framing(file), self.start, file.block_bytes)
    }
}
