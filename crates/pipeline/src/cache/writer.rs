//! Writes packed rows as a shard.

use std::collections::BTreeMap;

use arrow_schema::{DataType, Field, Schema};
use bytemuck::cast_slice;
use serde::{Deserialize, Serialize};

use super::columns::{self, GROUP, INDEX, LOSS_START, NO_GROUP, OFFSET, REFERENCES, list};
use super::ipc::{Batch, FileWriter};
use super::manifest::{BlockEntry, Checksum, Compression, ShardEntry};
use crate::schema::Feature;

/// A block ends with the row that takes it past this many bytes, before compression. The infeed
/// holds a few blocks for each of up to 64 lanes, and must decode them before the first batch.
const BLOCK_BYTES: usize = 64 << 10;

/// Which of the optional columns a split has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extras {
    pub loss_start: bool,
    pub offset: bool,
    /// References and group.
    pub answers: bool,
}

/// An example, or a piece of a document. Fields that the split has no column for are ignored.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Segment<'a> {
    pub index: u64,
    /// For each feature, its values as stored.
    pub values: &'a [&'a [u8]],
    pub loss_start: u32,
    pub offset: u64,
    pub references: &'a [&'a str],
    pub group: Option<u64>,
}

/// Where each item of a list ends, after a leading zero.
struct Offsets(Vec<u32>);

impl Default for Offsets {
    fn default() -> Self {
        Self(vec![0])
    }
}

impl Offsets {
    fn push(&mut self, end: usize) {
        self.0.push(end as u32);
    }

    fn items(&self) -> usize {
        self.0.len() - 1
    }

    fn add_list<'a>(&'a self, batch: &mut Batch<'a>) {
        batch.array(self.items(), &[cast_slice(&self.0)]);
    }
}

/// Items of varying length: the segments of a feature, or strings.
#[derive(Default)]
struct Ragged {
    offsets: Offsets,
    bytes: Vec<u8>,
}

impl Ragged {
    fn push(&mut self, item: &[u8], stride: usize) {
        self.bytes.extend_from_slice(item);
        self.offsets.push(self.bytes.len() / stride);
    }

    fn add_strings<'a>(&'a self, batch: &mut Batch<'a>) {
        batch.array(self.offsets.items(), &[cast_slice(&self.offsets.0), &self.bytes]);
    }
}

/// The block that is being filled.
#[derive(Default)]
struct Pending {
    bytes: usize,
    rows: Offsets,
    index: Vec<u64>,
    features: Vec<Ragged>,
    loss_start: Vec<u32>,
    offset: Vec<u64>,
    reference_lists: Offsets,
    references: Ragged,
    group: Vec<u64>,
}

/// A column's field, and the position of its first buffer.
type Column = (Field, usize);

impl Pending {
    fn new(features: &[Feature]) -> Self {
        Self { features: features.iter().map(|_| Ragged::default()).collect(), ..Self::default() }
    }

    /// The one place that says which columns there are, and in what order.
    fn lay_out(&self, features: &[Feature], extras: Extras) -> (Batch<'_>, Vec<Column>) {
        let (mut batch, mut fields) = (Batch::default(), Vec::new());
        let mut column = |batch: &mut _, name: &str, item: DataType| {
            fields.push((Field::new(name, list(item), false), Batch::buffer_count(batch)));
            self.rows.add_list(batch);
        };
        let segments = self.index.len();
        column(&mut batch, INDEX, DataType::UInt64);
        batch.array(segments, &[cast_slice(&self.index)]);
        for (feature, data) in features.iter().zip(&self.features) {
            column(&mut batch, &feature.name, columns::segment_type(feature));
            data.offsets.add_list(&mut batch);
            if !feature.shape.is_empty() {
                batch.array(data.bytes.len() / feature.stride(), &[]);
            }
            batch.array(data.bytes.len() / feature.element.size(), &[&data.bytes]);
        }
        if extras.loss_start {
            column(&mut batch, LOSS_START, DataType::UInt32);
            batch.array(segments, &[cast_slice(&self.loss_start)]);
        }
        if extras.offset {
            column(&mut batch, OFFSET, DataType::UInt64);
            batch.array(segments, &[cast_slice(&self.offset)]);
        }
        if extras.answers {
            column(&mut batch, REFERENCES, list(DataType::Utf8));
            self.reference_lists.add_list(&mut batch);
            self.references.add_strings(&mut batch);
            column(&mut batch, GROUP, DataType::UInt64);
            batch.array(segments, &[cast_slice(&self.group)]);
        }
        (batch, fields)
    }
}

/// The manifest's table of columns for shards written with these settings.
pub(crate) fn column_positions(features: &[Feature], extras: Extras) -> BTreeMap<String, usize> {
    let (_, columns) = Pending::new(features).lay_out(features, extras);
    columns.into_iter().map(|(field, position)| (field.name().clone(), position)).collect()
}

/// Builds one shard in memory. Its bytes depend only on what is pushed.
pub(crate) struct ShardWriter<'a> {
    features: &'a [Feature],
    extras: Extras,
    file: FileWriter,
    start: usize,
    blocks: Vec<BlockEntry>,
    pending: Pending,
}

impl<'a> ShardWriter<'a> {
    pub(crate) fn new(features: &'a [Feature], extras: Extras, compression: Compression) -> Self {
        let pending = Pending::new(features);
        let fields: Vec<_> = pending.lay_out(features, extras).1.into_iter().map(|c| c.0).collect();
        let file = FileWriter::new(Schema::new(fields), compression);
        Self { features, extras, start: file.len(), file, blocks: Vec::new(), pending }
    }

    /// Adds a segment to the current row.
    pub(crate) fn push(&mut self, segment: &Segment) {
        let pending = &mut self.pending;
        pending.index.push(segment.index);
        for (number, feature) in self.features.iter().enumerate() {
            pending.features[number].push(segment.values[number], feature.stride());
            pending.bytes += segment.values[number].len() + size_of::<u32>();
        }
        if self.extras.loss_start {
            pending.loss_start.push(segment.loss_start);
        }
        if self.extras.offset {
            pending.offset.push(segment.offset);
        }
        if self.extras.answers {
            for reference in segment.references {
                pending.references.push(reference.as_bytes(), 1);
                pending.bytes += reference.len();
            }
            pending.reference_lists.push(pending.references.offsets.items());
            pending.group.push(segment.group.unwrap_or(NO_GROUP));
        }
    }

    pub(crate) fn end_row(&mut self) {
        self.pending.rows.push(self.pending.index.len());
        if self.pending.bytes >= BLOCK_BYTES {
            self.end_block();
        }
    }

    /// Ends the current block early. The last row must have been ended.
    pub(crate) fn end_block(&mut self) {
        let rows = self.pending.rows.items();
        if rows > 0 {
            let full = std::mem::replace(&mut self.pending, Pending::new(self.features));
            let bytes = self.file.write(rows, &full.lay_out(self.features, self.extras).0);
            self.blocks.push(BlockEntry(rows as u32, bytes.len() as u32, Checksum::of(bytes)));
        }
    }

    /// Gives the shard's bytes, and its entry in the manifest under the name `file`.
    pub(crate) fn finish(mut self, file: String) -> (Vec<u8>, ShardEntry) {
        self.end_block();
        let bytes = self.file.finish();
        let (size, start) = (bytes.len() as u64, self.start as u64);
        (bytes, ShardEntry { file, bytes: size, bucket: 0, start, blocks: self.blocks })
    }
}
