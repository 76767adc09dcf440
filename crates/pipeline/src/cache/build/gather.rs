//! The second pass: each partition of a split's records is packed into a shard, or for speech
//! into one for each bucket.

use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::parallel;
use super::plan::SplitPlan;
use super::record::Record;
use super::settings::{Rows, Settings, Shape};
use super::work::Work;
use crate::Result;
use crate::cache::manifest::{Checksum, ShardEntry};
use crate::cache::writer::{Segment, ShardWriter};
use crate::pack::pack;
use crate::random::Random;
use crate::store::Location;

/// All that packing the shards of one split takes.
pub(super) struct Gather<'a> {
    pub split: &'a SplitPlan,
    pub layout: &'a Layout,
    pub rows: &'a Rows,
    pub settings: &'a Settings,
    pub work: &'a Work,
    pub folder: &'a Location,
}

/// A partition's are written after its shards, to say that it is finished.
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
    pub(super) fn file(&self, partition: usize, bucket: usize) -> String {
        let (split, count) = (&self.split.name, self.layout.partitions());
        let bucket =
            if self.rows.buckets.len() > 1 { format!("-b{bucket}") } else { String::new() };
        format!("{split}-{partition:05}-of-{count:05}{bucket}.arrow")
    }

    fn receipts(&self, partition: usize) -> String {
        format!("{}-{partition:05}.json", self.split.name)
    }

    /// The shards of a partition that was finished earlier, if they are still whole.
    pub(super) fn find(&self, partition: usize) -> Result<Option<Vec<ShardEntry>>> {
        let receipts = self.work.load::<Vec<Receipt>>(&self.receipts(partition))?;
        let Some(receipts) = receipts else { return Ok(None) };
        let whole = |Receipt { entry, checksum }| {
            let Some(object) = self.folder.join(&entry.file).try_open()? else { return Ok(None) };
            // Downloading a shard would cost about as much as making it.
            let is_whole = object.size() == entry.bytes
                && (self.folder.as_local().is_none()
                    || Checksum::of(&object.read(0..entry.bytes)?) == checksum);
            Ok(is_whole.then_some(entry))
        };
        receipts.into_iter().map(whole).collect()
    }

    /// Packs and writes a partition. Running it twice, or on two machines at once, does no harm.
    pub(super) fn run(&self, partition: usize) -> Result<Vec<ShardEntry>> {
        let (parts, slots) = self.layout.partition(partition);
        let span = tracing::info_span!("gather").entered();
        let runs = parallel::each(parts.len(), self.work.lanes(), |n, _| {
            parts[n].part.read(self.work, slots.clone(), parts[n].records)
        })?;
        let mut items = Vec::new();
        for (placed, runs) in parts.iter().zip(&runs) {
            items.extend(runs.iter().flat_map(|records| Record::all(records)).map(
                |(record, bytes)| {
                    let earlier = if record.number == 0 { placed.tokens } else { 0 };
                    let offset =
                        if self.split.extras.offset { earlier + record.offset() } else { 0 };
                    Item { index: placed.examples + u64::from(record.number), offset, bytes }
                },
            ));
        }
        // Back in source order, they show no trace of where parts began and ended.
        items.sort_unstable_by_key(|item| (item.index, item.offset));
        drop(span);

        let mut receipts = Vec::new();
        for (bucket, rows) in self.rows_of(&items, partition) {
            let (bytes, entry) = self.encode(&items, &rows, self.file(partition, bucket));
            let _span = tracing::info_span!("write").entered();
            self.folder.join(&entry.file).put(&bytes)?;
            let entry = ShardEntry { bucket, ..entry };
            receipts.push(Receipt { entry, checksum: Checksum::of(&bytes) });
        }
        self.work.save(&self.receipts(partition), &receipts)?;
        Ok(receipts.into_iter().map(|receipt| receipt.entry).collect())
    }

    /// The rows of each bucket that has a shard, shuffled.
    fn rows_of(&self, items: &[Item], partition: usize) -> Vec<(usize, Shuffled)> {
        let _span = tracing::info_span!("pack").entered();
        let Rows { features, buckets } = self.rows;
        // Without inputs, the one feature is the second of a record's two.
        let first = 2 - features.len();
        let mut lengths = Vec::with_capacity(items.len() * features.len());
        for item in items {
            let values = Record::read(item.bytes).0.values;
            let features = values[first..].iter().zip(features);
            lengths.extend(features.map(|(values, f)| (values.len() / f.stride()) as u32));
        }
        let mut random = Random::new(partition as u64);
        if self.settings.shape != Shape::Clips {
            let capacity: Vec<_> = buckets[0].iter().map(|&length| length as u32).collect();
            let rows = pack(&lengths, &capacity, &mut random);
            let mut order: Vec<_> = (0..rows.len()).collect();
            random.shuffle(&mut order);
            let mut shuffled = Shuffled::default();
            order.into_iter().for_each(|row| shuffled.push(rows.row(row)));
            return vec![(0, shuffled)];
        }
        let mut order: Vec<_> = (0..items.len() as u32).collect();
        random.shuffle(&mut order);
        let mut shards: Vec<_> = (0..buckets.len()).map(|n| (n, Shuffled::default())).collect();
        for clip in order {
            let frames = lengths[2 * clip as usize] as usize;
            shards[buckets.partition_point(|bucket| bucket[0] < frames)].1.push(&[clip]);
        }
        shards.retain(|shard| !shard.1.sizes.is_empty());
        shards
    }

    fn encode(&self, items: &[Item], rows: &Shuffled, file: String) -> (Vec<u8>, ShardEntry) {
        let _span = tracing::info_span!("compress").entered();
        let (features, extras) = (&self.rows.features, self.split.extras);
        let mut writer = ShardWriter::new(features, extras, self.settings.compression);
        let (mut references, mut members) = (Vec::new(), rows.members.iter());
        for &size in &rows.sizes {
            for &member in members.by_ref().take(size as usize) {
                let Item { index, offset, bytes } = items[member as usize];
                let record = Record::read(bytes).0;
                let segment = record.segment(features.len(), extras, &mut references);
                writer.push(&Segment { index, offset, ..segment });
            }
            writer.end_row();
        }
        writer.finish(file)
    }
}

/// The rows of a shard in their order, as the numbers of their items.
#[derive(Default)]
struct Shuffled {
    members: Vec<u32>,
    sizes: Vec<u32>,
}

impl Shuffled {
    fn push(&mut self, row: &[u32]) {
        self.members.extend_from_slice(row);
        self.sizes.push(row.len() as u32);
    }
}
