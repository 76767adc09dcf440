//! A decoded block: some rows of one shard.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_buffer::{ArrowNativeType, Buffer, ScalarBuffer};
use bytes::Bytes;
use zstd::bulk::Decompressor;

use super::columns::{self, GROUP, INDEX, LOSS_START, NO_GROUP, OFFSET, REFERENCES, level, text};
use super::ipc::Message;
use crate::schema::{Element, Feature, Values};

/// Packed rows, each a run of segments: whole examples, or pieces of documents.
///
/// Rows and segments count from 0 within the block. Decoding has checked that every offset is in
/// range and that no row is longer than its feature allows.
#[derive(Clone, Debug)]
pub struct Block {
    rows: ScalarBuffer<u32>,
    index: ScalarBuffer<u64>,
    features: Vec<Column>,
    loss_start: Option<ScalarBuffer<u32>>,
    offset: Option<ScalarBuffer<u64>>,
    references: Option<(ScalarBuffer<u32>, Strings)>,
    group: Option<ScalarBuffer<u64>>,
}

/// One feature of all the segments of a block.
#[derive(Clone, Debug)]
pub struct Column {
    element: Element,
    stride: usize,
    offsets: ScalarBuffer<u32>,
    values: Buffer,
}

#[derive(Clone, Debug)]
struct Strings {
    offsets: ScalarBuffer<u32>,
    text: String,
}

impl Block {
    /// How many rows it has.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows.len() - 1
    }

    /// The segments of a row.
    #[inline]
    pub fn segments(&self, row: usize) -> Range<usize> {
        span(&self.rows, row..row + 1)
    }

    /// A feature, by its position among the cache's features.
    #[inline]
    pub fn feature(&self, position: usize) -> &Column {
        &self.features[position]
    }

    /// The place of a segment's example in its split's source, counting from 0.
    #[inline]
    pub fn index(&self, segment: usize) -> u64 {
        self.index[segment]
    }

    /// The first position of a segment's targets that counts toward the loss.
    #[inline]
    pub fn loss_start(&self, segment: usize) -> usize {
        self.loss_start.as_ref().map_or(0, |starts| starts[segment] as usize)
    }

    /// Where a segment starts in the document that it was cut from. Zero for a whole example.
    pub fn offset(&self, segment: usize) -> u64 {
        self.offset.as_ref().map_or(0, |offsets| offsets[segment])
    }

    /// The right answers of a segment. Only evaluation splits keep any.
    pub fn references(&self, segment: usize) -> impl Iterator<Item = &str> {
        self.references.iter().flat_map(move |(lists, strings)| {
            span(lists, segment..segment + 1).map(|item| strings.get(item))
        })
    }

    /// What ties a segment to others that are scored with it, if anything does.
    pub fn group(&self, segment: usize) -> Option<u64> {
        self.group.as_ref().map(|groups| groups[segment]).filter(|&group| group != NO_GROUP)
    }
}

impl Column {
    /// Where each segment starts, and last where the final one ends, in positions.
    #[inline]
    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// The values of consecutive segments, such as those of a row, end to end.
    #[inline]
    pub fn values(&self, segments: Range<usize>) -> Values<'_> {
        Values::cast(self.element, self.bytes(segments))
    }

    /// The memory of [`Self::values`].
    #[inline]
    pub(crate) fn bytes(&self, segments: Range<usize>) -> &[u8] {
        let Range { start, end } = span(&self.offsets, segments);
        &self.values[start * self.stride..end * self.stride]
    }
}

impl Strings {
    fn get(&self, item: usize) -> &str {
        &self.text[span(&self.offsets, item..item + 1)]
    }
}

#[inline]
fn span(offsets: &[u32], items: Range<usize>) -> Range<usize> {
    offsets[items.start] as usize..offsets[items.end] as usize
}

fn end(offsets: &[u32]) -> usize {
    offsets[offsets.len() - 1] as usize
}

/// What the manifest says that a block is like.
pub(super) struct Expected<'a> {
    pub rows: usize,
    pub features: &'a [Feature],
    pub lengths: &'a [usize],
    pub columns: &'a BTreeMap<String, usize>,
}

/// Decodes a record batch, or gives `None` if it is not what the manifest describes.
pub(super) fn decode(
    bytes: &Bytes,
    expected: &Expected,
    decompressor: &mut Decompressor<'static>,
) -> Option<Block> {
    let mut batch = Unpacker { message: Message::parse(bytes)?, decompressor };
    let position = |name: &str| expected.columns.get(name).copied();
    // Every column divides its segments into rows in the same way, so one is enough to read.
    let rows = batch.offsets(position(INDEX)?.checked_add(level(0))?, expected.rows)?;
    let segments = end(&rows);
    let index = batch.numbers(position(INDEX)? + level(1), segments)?;

    let mut features = Vec::with_capacity(expected.features.len());
    for (feature, &length) in expected.features.iter().zip(expected.lengths) {
        let column = batch.feature(position(&feature.name)?, feature, segments)?;
        let row_length = |row: &[u32]| span(&column.offsets, span(row, 0..1)).len();
        if rows.windows(2).any(|row| row_length(row) > length) {
            return None;
        }
        features.push(column);
    }

    let mut block = Block {
        rows,
        index,
        features,
        loss_start: None,
        offset: None,
        references: None,
        group: None,
    };
    if let Some(first) = position(LOSS_START) {
        block.loss_start = Some(batch.numbers(first.checked_add(level(1))?, segments)?);
    }
    if let Some(first) = position(OFFSET) {
        block.offset = Some(batch.numbers(first.checked_add(level(1))?, segments)?);
    }
    if let Some(first) = position(REFERENCES) {
        let lists = batch.offsets(first.checked_add(level(1))?, segments)?;
        let strings = batch.strings(first, 2, end(&lists))?;
        block.references = Some((lists, strings));
    }
    if let Some(first) = position(GROUP) {
        block.group = Some(batch.numbers(first.checked_add(level(1))?, segments)?);
    }
    Some(block)
}

struct Unpacker<'a> {
    message: Message<'a>,
    decompressor: &'a mut Decompressor<'static>,
}

impl Unpacker<'_> {
    fn buffer(&mut self, position: usize, size: usize, items: usize) -> Option<Buffer> {
        let buffer = self.message.buffer(position, size, self.decompressor)?;
        (buffer.len() / size == items).then_some(buffer)
    }

    fn numbers<T: ArrowNativeType>(&mut self, at: usize, items: usize) -> Option<ScalarBuffer<T>> {
        self.buffer(at, size_of::<T>(), items).map(ScalarBuffer::from)
    }

    fn offsets(&mut self, position: usize, items: usize) -> Option<ScalarBuffer<u32>> {
        let offsets = self.numbers::<u32>(position, items + 1)?;
        (offsets[0] == 0 && offsets.is_sorted()).then_some(offsets)
    }

    fn feature(&mut self, first: usize, feature: &Feature, segments: usize) -> Option<Column> {
        let offsets = self.offsets(first.checked_add(level(1))?, segments)?;
        let (element, items) = (feature.element, end(&offsets) * feature.width());
        let values = self.buffer(first + columns::values(feature), element.size(), items)?;
        Some(Column { element, stride: feature.stride(), offsets, values })
    }

    fn strings(&mut self, first: usize, depth: usize, items: usize) -> Option<Strings> {
        let offsets = self.offsets(first.checked_add(level(depth))?, items)?;
        let bytes = self.buffer(first + text(depth), 1, end(&offsets))?;
        let text = String::from_utf8(bytes.to_vec()).ok()?;
        let whole = offsets.iter().all(|&offset| text.is_char_boundary(offset as usize));
        whole.then_some(Strings { offsets, text })
    }
}
