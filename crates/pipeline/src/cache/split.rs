//! One split of an open cache, and the reader of its blocks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use zstd::bulk::Decompressor;

use super::block::{self, Block, Expected};
use super::manifest::{BlockEntry, Checksum, REBUILD, SplitEntry, Statistics};
use crate::schema::Feature;
use crate::store::{Location, Object};
use crate::{Error, Result};

/// Local shards past this many are opened for each read, which costs a few microseconds and keeps a
/// large cache within the limit on open files.
const KEPT_OPEN: usize = 32;
/// How much a scan asks of a bucket at a time.
const SCAN_BYTES: u64 = 32 << 20;

/// The rows of one split, as a list of blocks. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Split(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    name: String,
    examples: u64,
    skipped: u64,
    rows: u64,
    features: Vec<Feature>,
    statistics: Vec<Statistics>,
    columns: BTreeMap<String, usize>,
    buckets: Vec<Vec<usize>>,
    shards: Vec<Shard>,
    blocks: Vec<BlockInfo>,
}

#[derive(Debug)]
struct Shard {
    location: Location,
    bytes: u64,
    first_block: usize,
    object: OnceLock<Object>,
}

/// What the manifest says of a block.
#[derive(Clone, Copy, Debug)]
pub struct BlockInfo {
    start: u64,
    entry: BlockEntry,
    shard: u32,
    bucket: u32,
}

impl BlockInfo {
    /// How many rows it has: at least one.
    pub fn rows(&self) -> usize {
        self.entry.0 as usize
    }

    /// Its size as stored.
    pub fn bytes(&self) -> usize {
        self.entry.1 as usize
    }

    /// Which of [`Split::buckets`] its rows have the shape of.
    pub fn bucket(&self) -> usize {
        self.bucket as usize
    }

    fn range(&self) -> Range<u64> {
        self.start..self.start + u64::from(self.entry.1)
    }
}

impl Split {
    pub(super) fn new(folder: &Location, features: &[Feature], entry: SplitEntry) -> Self {
        let SplitEntry { name, examples, skipped, statistics, columns, buckets, .. } = entry;
        let (mut shards, mut blocks) = (Vec::new(), Vec::new());
        for (number, shard) in (0..).zip(entry.shards) {
            shards.push(Shard {
                location: folder.join(&shard.file),
                bytes: shard.bytes,
                first_block: blocks.len(),
                object: OnceLock::new(),
            });
            let mut start = shard.start;
            for entry in shard.blocks {
                blocks.push(BlockInfo { start, entry, shard: number, bucket: shard.bucket as u32 });
                start += u64::from(entry.1);
            }
        }
        Self(Arc::new(Inner {
            name,
            examples,
            skipped,
            rows: blocks.iter().map(|block| block.rows() as u64).sum(),
            features: features.to_vec(),
            statistics,
            columns,
            buckets,
            shards,
            blocks,
        }))
    }

    /// Its name, such as `train`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// How many examples it holds. A document counts once, however many rows it spans.
    pub fn examples(&self) -> u64 {
        self.0.examples
    }

    /// How many bad records were left out.
    pub fn skipped(&self) -> u64 {
        self.0.skipped
    }

    /// How many packed rows it holds.
    pub fn rows(&self) -> u64 {
        self.0.rows
    }

    /// The size of its shards.
    pub fn bytes(&self) -> u64 {
        self.0.shards.iter().map(|shard| shard.bytes).sum()
    }

    /// The features of its rows.
    pub fn features(&self) -> &[Feature] {
        &self.0.features
    }

    /// The figures of each feature, in the order of [`Self::features`].
    pub fn statistics(&self) -> &[Statistics] {
        &self.0.statistics
    }

    /// The shapes that its rows come in, each a length per feature. Text has one.
    pub fn buckets(&self) -> &[Vec<usize>] {
        &self.0.buckets
    }

    /// Its blocks, shard after shard.
    pub fn blocks(&self) -> &[BlockInfo] {
        &self.0.blocks
    }

    /// A reader, for one thread.
    pub fn reader(&self) -> BlockReader {
        BlockReader { split: self.clone(), decompressor: Decompressor::default() }
    }

    /// Every block in turn, checked and decoded. A bucket is asked for many at a time.
    pub fn scan(&self) -> impl Iterator<Item = Result<Block>> {
        let (mut reader, count, mut next) = (self.reader(), self.0.blocks.len(), 0);
        let runs = std::iter::from_fn(move || {
            let (start, most) = (next, if self.is_remote() { SCAN_BYTES } else { 0 });
            next = (start + 1..count)
                .find(|&last| !self.is_run(start..last + 1, most))
                .unwrap_or(count);
            (start < count).then_some(start..next)
        });
        let stored = runs.flat_map(|run| run.clone().zip(self.fetch_checked(run).blocks));
        stored.map(move |(block, bytes)| reader.unpack(block, &bytes?))
    }

    /// The stored bytes of a block, unchecked: the half of [`BlockReader::read`] that may wait.
    pub fn fetch(&self, block: usize) -> Result<Bytes> {
        self.with_object(block..block + 1, Object::map)
    }

    /// Like [`Self::fetch`], but never mapped.
    pub(crate) fn fetch_copy(&self, block: usize) -> Result<Bytes> {
        self.with_object(block..block + 1, Object::read)
    }

    /// The stored bytes of a run of blocks, from one read. In a bucket, the read is repeated a few
    /// times until each block has been seen to pass its checksum. A damaged block fails alone.
    pub(crate) fn fetch_checked(&self, run: Range<usize>) -> Checked {
        let mut sound = vec![None; run.len()];
        let (mut reads, mut checking) = (0, Duration::ZERO);
        // A slice would keep the whole run in memory.
        let keep =
            |bytes: Bytes| if run.len() > 1 { Bytes::copy_from_slice(&bytes) } else { bytes };
        let verify = |mut all: Bytes| {
            let (_span, start) = (tracing::info_span!("check").entered(), Instant::now());
            let mut outcome = Ok(());
            for (block, sound) in run.clone().zip(&mut sound) {
                let bytes = all.split_to(self.0.blocks[block].bytes());
                if sound.is_none() {
                    let checked = self.check(block, &bytes);
                    *sound = checked.is_ok().then(|| keep(bytes));
                    outcome = outcome.and(checked);
                }
            }
            (reads, checking) = (reads + 1, checking + start.elapsed());
            outcome
        };
        let failure =
            self.with_object(run.clone(), |object, range| object.map_verified(range, verify)).err();
        let own =
            |sound: Option<_>| sound.ok_or_else(|| failure.clone().expect("a block is missing"));
        Checked { blocks: sound.into_iter().map(own).collect(), reads, checking }
    }

    /// Whether its shards are in a bucket.
    pub(crate) fn is_remote(&self) -> bool {
        self.0.shards.first().is_some_and(|shard| shard.location.as_local().is_none())
    }

    /// Whether some blocks lie end to end in one shard, and take at most `bytes`.
    pub(crate) fn is_run(&self, blocks: Range<usize>, bytes: u64) -> bool {
        let (first, last) = (&self.0.blocks[blocks.start], &self.0.blocks[blocks.end - 1]);
        first.shard == last.shard && last.range().end - first.start <= bytes
    }

    /// Where its shards are.
    pub(crate) fn shards(&self) -> impl Iterator<Item = &Location> {
        self.0.shards.iter().map(|shard| &shard.location)
    }

    /// A block's shard, and its bytes there.
    pub(crate) fn place(&self, block: usize) -> (&Location, Range<u64>) {
        let info = &self.0.blocks[block];
        (&self.0.shards[info.shard as usize].location, info.range())
    }

    fn with_object<T>(
        &self,
        run: Range<usize>,
        read: impl FnOnce(&Object, Range<u64>) -> Result<T>,
    ) -> Result<T> {
        let (first, last) = (&self.0.blocks[run.start], &self.0.blocks[run.end - 1]);
        let (shard, range) = (&self.0.shards[first.shard as usize], first.start..last.range().end);
        match shard.object.get() {
            Some(object) => read(object, range),
            None if (first.shard as usize) < KEPT_OPEN || self.is_remote() => {
                let object = shard.open()?;
                read(shard.object.get_or_init(|| object), range)
            }
            None => read(&shard.open()?, range),
        }
    }

    /// Checks each shard against the size that `size_of` finds for it, if it finds the file.
    pub(super) fn check_files(
        &self,
        size_of: impl Fn(&Location) -> Result<Option<u64>>,
    ) -> Result<()> {
        self.0.shards.iter().try_for_each(|shard| match size_of(&shard.location)? {
            Some(size) if size == shard.bytes => Ok(()),
            other => Err(shard.fault(other)),
        })
    }

    pub(crate) fn check(&self, block: usize, bytes: &[u8]) -> Result<()> {
        if Checksum::of(bytes) == self.0.blocks[block].entry.2 {
            return Ok(());
        }
        Err(self.damage(block, "fails its checksum"))
    }

    fn damage(&self, block: usize, what: &str) -> Error {
        let info = &self.0.blocks[block];
        let shard = &self.0.shards[info.shard as usize];
        let (place, number, start) = (&shard.location, block - shard.first_block, info.start);
        Error::new(format!("{place}: block {number}, at byte {start}, {what}")).with_hint(REBUILD)
    }
}

impl Shard {
    fn open(&self) -> Result<Object> {
        if self.location.as_local().is_none() {
            return self.location.open_sized(self.bytes);
        }
        match self.location.try_open()? {
            Some(object) if object.size() == self.bytes => Ok(object),
            other => Err(self.fault(other.map(|object| object.size()))),
        }
    }

    fn fault(&self, size: Option<u64>) -> Error {
        let fault = match size {
            Some(size) => format!("has {size} bytes, and should have {}", self.bytes),
            None => "is missing".into(),
        };
        Error::new(format!("{}: the shard {fault}", self.location)).with_hint(REBUILD)
    }
}

/// What [`Split::fetch_checked`] found, and what that took.
pub(crate) struct Checked {
    pub blocks: Vec<Result<Bytes>>,
    pub reads: u64,
    pub checking: Duration,
}

/// Reads the blocks of a split in any order. It keeps a decompressor between blocks.
pub struct BlockReader {
    split: Split,
    decompressor: Decompressor<'static>,
}

impl BlockReader {
    /// Fetches, checks and decodes a block, by its position in [`Split::blocks`].
    pub fn read(&mut self, block: usize) -> Result<Block> {
        let bytes = self.split.fetch_checked(block..block + 1).blocks.remove(0)?;
        self.unpack(block, &bytes)
    }

    /// Checks and decodes what [`Split::fetch`] gave. An uncompressed block is not copied.
    pub fn decode(&mut self, block: usize, bytes: &Bytes) -> Result<Block> {
        self.split.check(block, bytes)?;
        self.unpack(block, bytes)
    }

    /// Decodes bytes that have passed [`Split::check`].
    pub(crate) fn unpack(&mut self, block: usize, bytes: &Bytes) -> Result<Block> {
        let split = &self.split.0;
        let info = &split.blocks[block];
        let expected = Expected {
            rows: info.rows(),
            features: &split.features,
            lengths: &split.buckets[info.bucket()],
            columns: &split.columns,
        };
        block::decode(bytes, &expected, &mut self.decompressor)
            .ok_or_else(|| self.split.damage(block, "is not what the manifest describes"))
    }
}
