//! The second pass: each partition of a split's records is packed into a shard.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::part::{OpenDocument, Part, SLOTS};
use super::record::Record;
use super::settings::Sizes;
use super::work::Work;
use crate::Result;
use crate::cache::Compression;
use crate::cache::manifest::{Checksum, ShardEntry, to_json};
use crate::cache::writer::{Extras, Segment, ShardWriter};
use crate::pack::pack;
use crate::random::Random;
use crate::schema::Feature;
use crate::store::Location;

/// A split of middling size is cut this many ways, so that it can be packed on as many cores.
const WAYS: u64 = 16;

/// How the parts of a split make up its shards. It follows from their receipts alone.
pub(super) struct Layout {
    parts: Vec<Placed>,
    /// Every partition reading every part would take time quadratic in the size. So the parts of a
    /// huge split are dealt into this many groups, each spread evenly over the source, and a
    /// partition draws on one group.
    groups: usize,
    partitions: Vec<Partition>,
    pub examples: u64,
    /// Documents whose unknown characters all lie in parts before the one where they end.
    pub unknown_earlier: u64,
}

/// A part, and what comes before it in its split.
struct Placed {
    part: Part,
    records: u64,
    examples: u64,
    /// Tokens of the document that its first record continues.
    tokens: u64,
}

struct Partition {
    group: usize,
    slots: Range<usize>,
}

impl Layout {
    pub(super) fn new(parts: Vec<Part>, sizes: Sizes) -> Self {
        let total: u64 = parts.iter().map(Part::weight).sum();
        let size = (total / WAYS).clamp(sizes.part.div_ceil(3), sizes.part);
        let groups =
            total.div_ceil(size * sizes.group).clamp(1, parts.len().max(1) as u64) as usize;
        let mut partitions = Vec::new();
        for group in 0..groups {
            let members = || parts.iter().skip(group).step_by(groups);
            let weight: u64 = members().map(Part::weight).sum();
            let count = (weight.div_ceil(size) as usize).min(SLOTS);
            let slots = |n: usize| n * SLOTS / count..(n + 1) * SLOTS / count;
            partitions.extend((0..count).map(|n| Partition { group, slots: slots(n) }));
        }

        let (mut records, mut examples, mut unknown_earlier) = (0, 0, 0);
        let mut open = OpenDocument::default();
        let place = |part: Part| {
            let placed = Placed { records, examples, tokens: open.tokens, part };
            let part = &placed.part;
            (records, examples) = (records + part.records, examples + part.examples);
            if part.examples > 0 {
                unknown_earlier += u64::from(open.unknown && !part.first_unknown);
                open = OpenDocument::default();
            }
            open.tokens += part.open.tokens;
            open.unknown |= part.open.unknown;
            placed
        };
        let parts = parts.into_iter().map(place).collect();
        Self { parts, groups, partitions, examples, unknown_earlier }
    }

    pub(super) fn shards(&self) -> usize {
        self.partitions.len()
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().map(|placed| &placed.part)
    }
}

/// All that packing the shards of one split takes.
pub(super) struct Gather<'a> {
    pub split: &'a str,
    pub layout: &'a Layout,
    pub features: &'a [Feature],
    pub extras: Extras,
    pub compression: Compression,
    pub work: &'a Work,
    pub folder: &'a Location,
}

/// Written after a shard, to say that it is finished.
#[derive(Serialize, Deserialize)]
struct Receipt {
    entry: ShardEntry,
    checksum: Checksum,
}

/// A record, at its place in the split.
struct Item<'a> {
    index: u64,
    offset: u64,
    bytes: &'a [u8],
}

impl Gather<'_> {
    fn file(&self, shard: usize) -> String {
        format!("{}-{shard:05}-of-{:05}.arrow", self.split, self.layout.shards())
    }

    fn receipt(&self, shard: usize) -> Location {
        self.work.location(&format!("{}.json", self.file(shard)))
    }

    /// The entry of a shard that an earlier build finished, if it is still whole.
    pub(super) fn find(&self, shard: usize) -> Result<Option<ShardEntry>> {
        let receipt = self.receipt(shard).try_read()?;
        let receipt = receipt.and_then(|json| serde_json::from_slice(&json).ok());
        let Some(Receipt { entry, checksum }) = receipt else { return Ok(None) };
        let bytes = self.folder.join(&self.file(shard)).try_read()?;
        Ok(bytes.filter(|bytes| Checksum::of(bytes) == checksum).map(|_| entry))
    }

    /// Packs and writes a shard. Running it twice, or on two machines at once, does no harm.
    pub(super) fn run(&self, shard: usize) -> Result<ShardEntry> {
        let Partition { group, slots } = &self.layout.partitions[shard];
        let mut runs = Vec::new();
        for placed in self.layout.parts.iter().skip(*group).step_by(self.layout.groups) {
            let read = placed.part.read(self.work, slots.clone(), placed.records)?;
            runs.extend(read.into_iter().map(|records| (placed, records)));
        }
        let mut items = Vec::new();
        for (placed, records) in &runs {
            items.extend(Record::all(records).map(|(record, bytes)| {
                let earlier = if record.number == 0 { placed.tokens } else { 0 };
                let offset = if self.extras.offset { earlier + record.offset() } else { 0 };
                Item { index: placed.examples + u64::from(record.number), offset, bytes }
            }));
        }
        // Back in source order, they show no trace of where parts began and ended.
        items.sort_unstable_by_key(|item| (item.index, item.offset));

        let (bytes, entry) = self.write(&items, shard);
        self.folder.join(&entry.file).put(&bytes)?;
        let receipt = Receipt { entry, checksum: Checksum::of(&bytes) };
        if self.layout.shards() > 1 {
            self.receipt(shard).put(&to_json(&receipt))?;
        }
        Ok(receipt.entry)
    }

    fn write(&self, items: &[Item], shard: usize) -> (Vec<u8>, ShardEntry) {
        // Without inputs, the one feature is the second of a record's two.
        let first = 2 - self.features.len();
        let mut lengths = Vec::with_capacity(items.len() * self.features.len());
        for item in items {
            let values = Record::read(item.bytes).0.values;
            let features = values[first..].iter().zip(self.features);
            lengths.extend(features.map(|(values, f)| (values.len() / f.stride()) as u32));
        }
        let capacity: Vec<_> = self.features.iter().map(|feature| feature.length as u32).collect();
        let mut random = Random::new(shard as u64);
        let rows = pack(&lengths, &capacity, &mut random);
        let mut order: Vec<_> = (0..rows.len()).collect();
        random.shuffle(&mut order);

        let mut writer = ShardWriter::new(self.features, self.extras, self.compression);
        let mut references = Vec::new();
        for row in order {
            for &Item { index, offset, bytes } in rows.row(row).iter().map(|&n| &items[n as usize])
            {
                let record = Record::read(bytes).0;
                let segment = record.segment(self.features.len(), self.extras, &mut references);
                writer.push(&Segment { index, offset, ..segment });
            }
            writer.end_row();
        }
        writer.finish(self.file(shard))
    }
}
