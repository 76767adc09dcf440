//! The files of one split, cut into units that can be read independently.

use std::ops::Range;

use arrow_array::RecordBatch;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::detect::{Kind, Layout};
use super::file::{File, Layouts};
use super::frame::{Position, Run};
use super::record::Visit;
use super::{At, Blob, Options, Place, Record, Surveyed, Wanted, counted};
use super::{json, librispeech, table, tail, text, tfrecord};
use crate::progress::Sink;
use crate::{Error, Result};

/// One file of a split, or two whose lines correspond.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// The offsets that count, of running text whose end is held out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stretch: Option<Range<u64>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Extent {
    Range { start: Position, end: u64 },
    Whole,
    RowGroup { index: usize, rows_before: u64 },
}

impl Unit {
    /// How many bytes of its file it covers, and about how many of the audio files that it names.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether it may hold any of a file's stream within `offsets`.
    pub(super) fn overlaps(&self, file: usize, offsets: &Range<u64>) -> bool {
        let own = match self.extent {
            Extent::Range { start, end } => start.offset..end,
            _ => 0..u64::MAX,
        };
        self.file == file && own.start.max(offsets.start) < own.end.min(offsets.end)
    }
}

/// About a megabyte of whole records, not yet parsed.
#[derive(Debug)]
pub struct Chunk {
    pub(crate) file: usize,
    bytes: u64,
    pub(super) payload: Payload,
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

/// The files of a split, and how to read them.
pub(crate) struct Source {
    pub(super) files: Vec<File>,
    units: Vec<Unit>,
    wanted: Wanted,
    options: Options,
}

impl Source {
    /// Reads nothing, and has no units until [`Self::cut`].
    pub(crate) fn new(inputs: &[Input], wanted: Wanted, options: Options) -> Self {
        Self { files: inputs.iter().map(File::new).collect(), units: Vec::new(), wanted, options }
    }

    pub(super) fn layouts(&self, file: usize) -> Result<&Layouts> {
        self.files.get(file).ok_or_else(foreign)?.layouts(&self.wanted, &self.options)
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.files.iter().any(|file| file.input.file.blob.is_remote())
    }

    /// Cuts the files into units, and gives the number of their records if each is an uncompressed
    /// TFRecord file.
    pub(crate) fn cut(&mut self) -> Result<Option<u64>> {
        let cuts =
            self.files.par_iter().enumerate().map(|(at, file)| file.cut(&self.layouts(at)?.0));
        // Collected whole, so that the error is the first file's and not the fastest thread's.
        let cuts: Vec<Result<_>> = cuts.collect();
        let (mut records, mut is_empty) = (Some(0), true);
        for (file, cut) in cuts.into_iter().enumerate() {
            let ((extents, counted), weight) = (cut?, self.files[file].input.file.weight);
            records = records.zip(counted).map(|(sum, more)| sum + more);
            is_empty &= matches!(self.layouts(file)?.0.kind, Kind::Empty);
            let unit =
                |(extent, bytes)| Unit { file, bytes: weight * bytes, extent, stretch: None };
            self.units.extend(extents.into_iter().map(unit));
        }
        if is_empty {
            let name = self.files.first().map_or("the data", |file| &file.input.file.blob.name);
            return Err(Error::new(format!("{name}: the file is empty"))
                .with_hint("name a file that holds at least one example"));
        }
        Ok(records)
    }

    /// Says what was detected, once for all the files that are alike.
    pub(crate) fn report(&self, sink: &dyn Sink) -> Result<()> {
        let mut groups: Vec<(usize, &Layout, u64)> = Vec::new();
        for file in 0..self.files.len() {
            let layout = &self.layouts(file)?.0;
            let is_alike = |other: &Layout| {
                other.summary == layout.summary && other.doubt.is_some() == layout.doubt.is_some()
            };
            match groups.iter_mut().find(|(_, first, _)| is_alike(first)) {
                Some((.., others)) => *others += 1,
                None => groups.push((file, layout, 0)),
            }
        }
        for (file, layout, others) in groups {
            let mut name = self.blob(file).name.clone();
            if others > 0 {
                name += &format!(" and {}", counted(others, "more file"));
            }
            sink.note(&format!("{name}: {}", layout.summary));
            if let Some(doubt) = &layout.doubt {
                sink.warn(&format!("{name}: {doubt}"));
            }
        }
        Ok(())
    }

    /// Leaves of one file only a stretch of its running text.
    pub(super) fn keep_only(&mut self, file: usize, stretch: Range<u64>) {
        let start = self.units.partition_point(|unit| unit.file < file);
        let end = self.units.partition_point(|unit| unit.file <= file);
        let kept = self.units[start..end].iter().filter(|unit| unit.overlaps(file, &stretch));
        let kept = kept.map(|unit| Unit { stretch: Some(stretch.clone()), ..unit.clone() });
        self.units.splice(start..end, kept.collect::<Vec<_>>());
    }

    pub(crate) fn blob(&self, file: usize) -> &Blob {
        &self.files[file].input.file.blob
    }

    pub(crate) fn units(&self) -> &[Unit] {
        &self.units
    }

    pub(crate) fn place(&self, file: usize, at: At) -> Place<'_> {
        Place { file: &self.blob(file).name, at }
    }

    /// The slots that are read from a record, a bit for each.
    pub(crate) fn choice(&self, record: &Record) -> u128 {
        self.wanted.choice(record)
    }

    pub(crate) fn chunks(&self, unit: &Unit) -> Result<Chunks> {
        let ((layout, beside), file) = (self.layouts(unit.file)?, &self.files[unit.file]);
        let (surveyed, total) = (&file.input.file, unit.bytes);
        let mut payloads: Payloads = match (&unit.extent, &layout.kind) {
            (&Extent::Range { start, end }, _) => {
                let bytes = surveyed.blob.read(start.offset..end)?;
                let run = Run { bytes, start, last: end == surveyed.blob.size };
                Box::new(std::iter::once(Ok((Payload::Run(run), total))))
            }
            (&Extent::RowGroup { index, rows_before }, Kind::Parquet(columns)) => {
                columns.batches(&surveyed.blob, index, rows_before, total)?
            }
            (Extent::RowGroup { .. }, _) => return Err(foreign()),
            (Extent::Whole, _) => match file.input.beside.as_ref().zip(beside.as_ref()) {
                Some((other, beside)) => Box::new(text::Pairs::new(
                    (surveyed.blob.name.clone(), layout.framer(surveyed)?),
                    (other.blob.name.clone(), beside.framer(other)?),
                )),
                None => {
                    let (mut framer, weight) = (layout.framer(surveyed)?, surveyed.weight);
                    Box::new(std::iter::from_fn(move || {
                        Some(
                            framer
                                .next()?
                                .map(|run| (Payload::Run(run), weight * framer.consumed())),
                        )
                    }))
                }
            },
        };
        if let Some(stretch) = &unit.stretch {
            payloads = tail::within(payloads, stretch.clone());
        }
        Ok(Chunks { file: unit.file, payloads: Some(payloads), consumed: 0 })
    }

    /// Parses a chunk, and hands over each record in turn.
    pub(crate) fn read(&self, chunk: &Chunk, visit: &mut Visit<'_>) -> Result<()> {
        let (layout, _) = self.layouts(chunk.file)?;
        let (name, wanted) = (&self.blob(chunk.file).name, &self.wanted);
        match (&chunk.payload, &layout.kind) {
            (Payload::Run(run), Kind::Transcripts(slots)) => {
                librispeech::read(run, slots, wanted, visit)
            }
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
