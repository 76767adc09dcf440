//! The files of one split, cut into units that can be read independently.

use std::ops::Range;

use arrow_array::RecordBatch;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::detect::{self, Kind, Layout};
use super::frame::{self, Framer, Framing, Position, Run};
use super::record::Visit;
use super::{At, MAX_RECORD_BYTES, Options, Place, Record, Surveyed, Wanted, counted};
use super::{json, table, text, tfrecord};
use crate::progress::Sink;
use crate::{Error, Result};

/// One file of a split, or two whose lines correspond.
#[derive(Clone, Debug)]
pub(crate) struct Input<F = Surveyed> {
    pub file: F,
    pub beside: Option<F>,
}

/// A part of a split that can be read on its own: a range of about a megabyte, a Parquet row group,
/// or the whole of a file that can be decoded only from its start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unit {
    file: usize,
    bytes: u64,
    extent: Extent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Extent {
    Range { start: Position, end: u64 },
    Whole,
    RowGroup { index: usize, rows_before: u64 },
}

impl Unit {
    /// How many bytes of its file it covers.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

/// About a megabyte of whole records, not yet parsed.
#[derive(Debug)]
pub struct Chunk {
    pub(crate) file: usize,
    bytes: u64,
    payload: Payload,
}

#[derive(Debug)]
pub(super) enum Payload {
    Run(Run),
    Pair(Run, Run),
    Rows { batch: RecordBatch, rows_before: u64 },
}

impl Chunk {
    /// How many bytes of its file were read for it. Those of a unit add up to [`Unit::bytes`].
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

/// Payloads, each with how many of the unit's bytes have been read so far.
pub(super) type Payloads = Box<dyn Iterator<Item = Result<(Payload, u64)>> + Send>;

/// The chunks of one unit, in order. It ends after its first error.
pub struct Chunks {
    file: usize,
    payloads: Option<Payloads>,
    consumed: u64,
}

impl Iterator for Chunks {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        let next = self.payloads.as_mut()?.next()?.inspect_err(|_| self.payloads = None);
        Some(next.map(|(payload, consumed)| {
            let bytes = consumed - std::mem::replace(&mut self.consumed, consumed);
            Chunk { file: self.file, bytes, payload }
        }))
    }
}

/// A split whose formats are known.
pub(crate) struct Source {
    files: Vec<File>,
    units: Vec<Unit>,
    wanted: Wanted,
    /// How many records the TFRecord files hold, if none of them is compressed.
    pub records: Option<u64>,
}

struct File {
    input: Input,
    layout: Layout,
    beside: Option<Layout>,
}

impl Source {
    pub(crate) fn plan(
        inputs: &[Input],
        wanted: &Wanted,
        options: &Options,
        sink: &dyn Sink,
    ) -> Result<Self> {
        let planned = inputs.par_iter().map(|input| {
            let file = File::detect(input, wanted, options)?;
            file.cut().map(|cut| (file, cut))
        });
        // Collected whole, so that the error is the first file's and not the fastest thread's.
        let planned: Vec<Result<_>> = planned.collect();
        let mut source =
            Self { files: Vec::new(), units: Vec::new(), wanted: wanted.clone(), records: Some(0) };
        for (index, result) in planned.into_iter().enumerate() {
            let (file, (extents, records)) = result?;
            source.files.push(file);
            source.records = source.records.zip(records).map(|(sum, more)| sum + more);
            let units =
                extents.into_iter().map(|(extent, bytes)| Unit { file: index, bytes, extent });
            source.units.extend(units);
        }
        if source.files.iter().all(|file| matches!(file.layout.kind, Kind::Empty)) {
            let name = source.files.first().map_or("the data", |file| &file.input.file.blob.name);
            return Err(Error::new(format!("{name}: the file is empty"))
                .with_hint("name a file that holds at least one example"));
        }
        source.report(sink);
        Ok(source)
    }

    /// Says what was detected, once for all the files that are alike.
    fn report(&self, sink: &dyn Sink) {
        let mut groups: Vec<(&File, u64)> = Vec::new();
        for file in &self.files {
            match groups.iter_mut().find(|(first, _)| first.layout.summary == file.layout.summary) {
                Some((_, others)) => *others += 1,
                None => groups.push((file, 0)),
            }
        }
        for (file, others) in groups {
            let mut name = file.input.file.blob.name.clone();
            if others > 0 {
                name += &format!(" and {}", counted(others, "more file"));
            }
            sink.note(&format!("{name}: {}", file.layout.summary));
            if let Some(doubt) = &file.layout.doubt {
                sink.warn(&format!("{name}: {doubt}"));
            }
        }
    }

    pub(crate) fn units(&self) -> &[Unit] {
        &self.units
    }

    pub(crate) fn place(&self, file: usize, at: At) -> Place<'_> {
        Place { file: &self.files[file].input.file.blob.name, at }
    }

    /// The slots that are read from a record, a bit for each.
    pub(crate) fn choice(&self, record: &Record) -> u128 {
        self.wanted.choice(record)
    }

    pub(crate) fn chunks(&self, unit: &Unit) -> Result<Chunks> {
        let file = self.files.get(unit.file).ok_or_else(foreign)?;
        let (surveyed, total) = (&file.input.file, unit.bytes);
        let payloads: Payloads = match (&unit.extent, &file.layout.kind) {
            (&Extent::Range { start, end }, _) => {
                let bytes = surveyed.blob.read(start.offset..end)?;
                let run = Run { bytes, start, last: end == surveyed.blob.size };
                Box::new(std::iter::once(Ok((Payload::Run(run), total))))
            }
            (&Extent::RowGroup { index, rows_before }, Kind::Parquet(columns)) => {
                columns.batches(&surveyed.blob, index, rows_before, total)?
            }
            (Extent::RowGroup { .. }, _) => return Err(foreign()),
            (Extent::Whole, _) => match file.input.beside.as_ref().zip(file.beside.as_ref()) {
                Some((other, layout)) => Box::new(text::Pairs::new(
                    (surveyed.blob.name.clone(), file.layout.framer(surveyed)?),
                    (other.blob.name.clone(), layout.framer(other)?),
                )),
                None => {
                    let mut framer = file.layout.framer(surveyed)?;
                    Box::new(std::iter::from_fn(move || {
                        Some(framer.next()?.map(|run| (Payload::Run(run), framer.consumed())))
                    }))
                }
            },
        };
        Ok(Chunks { file: unit.file, payloads: Some(payloads), consumed: 0 })
    }

    /// Parses a chunk, and hands over each record in turn.
    pub(crate) fn read(&self, chunk: &Chunk, visit: &mut Visit<'_>) -> Result<()> {
        let file = self.files.get(chunk.file).ok_or_else(foreign)?;
        let (name, wanted) = (&file.input.file.blob.name, &self.wanted);
        match (&chunk.payload, &file.layout.kind) {
            (Payload::Run(run), Kind::Table(table)) => table::read(run, table, wanted, visit),
            (Payload::Run(run), Kind::JsonLines) => json::read_lines(run, wanted, visit),
            (Payload::Run(run), Kind::Json(outer)) => json::read(run, *outer, name, wanted, visit),
            (Payload::Run(run), Kind::TfRecord) => tfrecord::read(run, wanted, visit),
            (Payload::Run(run), Kind::Lines(slots)) => text::read_lines(run, slots, wanted, visit),
            (Payload::Run(run), Kind::Documents(slots)) => {
                text::read_documents(run, slots, name, wanted, visit)
            }
            (Payload::Pair(left, right), Kind::Lines(slots)) => {
                text::read_pairs([left, right], slots, wanted, visit)
            }
            (Payload::Rows { batch, rows_before }, Kind::Parquet(columns)) => {
                columns.read(batch, *rows_before, wanted, visit)
            }
            _ => Err(foreign()),
        }
    }
}

fn foreign() -> Error {
    Error::new("the unit belongs to another split").with_hint("plan the build again")
}

/// Extents with their sizes in bytes, and the number of records if they were counted.
type Cut = (Vec<(Extent, u64)>, Option<u64>);

impl File {
    fn detect(input: &Input, wanted: &Wanted, options: &Options) -> Result<Self> {
        let (layout, beside) = match &input.beside {
            None => (detect::layout(&input.file, wanted, options)?, None),
            Some(other) => {
                let [left, right] = detect::pair([&input.file, other], wanted, options)?;
                (left, Some(right))
            }
        };
        Ok(Self { input: input.clone(), layout, beside })
    }

    fn cut(&self) -> Result<Cut> {
        let (file, layout) = (&self.input.file, &self.layout);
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
            _ if !layout.wrapping.is_plain() || self.beside.is_some() => {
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

    fn framer(&self, file: &Surveyed) -> Result<Framer> {
        Framer::open(&file.blob, self.wrapping, self.framing(file), self.start, file.block_bytes)
    }
}
