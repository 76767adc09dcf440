//! One split of an open cache, and the reader of its blocks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use zstd::bulk::Decompressor;

use super::block::{self, Block, Expected};
use super::manifest::{BlockEntry, Checksum, REBUILD, SplitEntry, Statistics};
use crate::schema::Feature;
use crate::store::{Location, Object};
use crate::{Error, Result};

/// Shards past this many are opened for each read, which costs a few microseconds and keeps a
/// large cache within the limit on open files.
const KEPT_OPEN: usize = 32;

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

    /// The stored bytes of a block, unchecked: the half of [`BlockReader::read`] that may wait.
    pub fn fetch(&self, block: usize) -> Result<Bytes> {
        self.fetch_run(block..block + 1, true)
    }

    /// The stored bytes of neighbouring blocks of one shard, mapped if `map` and the store can.
    pub(crate) fn fetch_run(&self, blocks: Range<usize>, map: bool) -> Result<Bytes> {
        let (first, last) = (&self.0.blocks[blocks.start], &self.0.blocks[blocks.end - 1]);
        let shard = &self.0.shards[first.shard as usize];
        let range = first.start..last.start + last.bytes() as u64;
        let read = |object: &Object| if map { object.map(range) } else { object.read(range) };
        match shard.object.get() {
            Some(object) => read(object),
            None if (first.shard as usize) < KEPT_OPEN => {
                let object = shard.open()?;
                read(shard.object.get_or_init(|| object))
            }
            None => read(&shard.open()?),
        }
    }

    pub(super) fn check_files(&self) -> Result<()> {
        self.0.shards.iter().try_for_each(|shard| shard.open().map(drop))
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
        let fault = match self.location.try_open()? {
            Some(object) if object.size() == self.bytes => return Ok(object),
            Some(object) => format!("has {} bytes, and should have {}", object.size(), self.bytes),
            None => "is missing".into(),
        };
        Err(Error::new(format!("{}: the shard {fault}", self.location)).with_hint(REBUILD))
    }
}

/// Reads the blocks of a split in any order. It keeps a decompressor between blocks.
pub struct BlockReader {
    split: Split,
    decompressor: Decompressor<'static>,
}

impl BlockReader {
    /// Fetches, checks and decodes a block, by its position in [`Split::blocks`].
    pub fn read(&mut self, block: usize) -> Result<Block> {
        let bytes = self.split.fetch(block)?;
        self.decode(block, &bytes)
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
