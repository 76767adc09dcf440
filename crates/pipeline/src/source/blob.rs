//! The raw bytes of one input file, and the survey that hashes them.

use std::ops::Range;

use bytes::Bytes;
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::count_newlines;
use super::stream::Wrapping;
use crate::progress::Bar;
use crate::store::Location;
use crate::{Error, Result};

/// A file, or bytes that stand for one. It holds no descriptor, since a split may have more files
/// than a process may keep open.
#[derive(Clone, Debug)]
pub(crate) struct Blob {
    /// What messages call it.
    pub name: String,
    pub size: u64,
    /// How many records the metadata beside it promises.
    pub records: Option<u64>,
    content: Content,
}

#[derive(Clone, Debug)]
enum Content {
    Stored(Location),
    Memory(Bytes),
}

impl Blob {
    pub(crate) fn stored(location: Location) -> Result<Self> {
        let (name, size) = (location.to_string(), location.open()?.size());
        Ok(Self { name, size, records: None, content: Content::Stored(location) })
    }

    pub(crate) fn memory(name: &str, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        let size = bytes.len() as u64;
        Self { name: name.into(), size, records: None, content: Content::Memory(bytes) }
    }

    /// Reads as much of `range` as lies within the file.
    pub(super) fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let range = range.start.min(self.size)..range.end.min(self.size);
        match &self.content {
            Content::Memory(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Content::Stored(location) => {
                let object = location.open()?;
                if object.size() != self.size {
                    return Err(Error::new(format!("{location}: changed while it was being read"))
                        .with_hint("wait until the file is complete, and run the command again"));
                }
                object.read(range)
            }
        }
    }

    /// Reads the whole file once, in parallel, `block_bytes` at a time.
    pub(crate) fn survey(self, block_bytes: usize, bar: &dyn Bar) -> Result<Surveyed> {
        let step = block_bytes as u64;
        let blocks = (0..self.size.div_ceil(step)).into_par_iter().map(|index| {
            let start = index * step;
            let bytes = self.read(start..start + step)?;
            bar.advance(bytes.len() as u64);
            Ok(Block {
                hash: xxh3_128(&bytes),
                newlines: count_newlines(&bytes),
                last_line_end: memchr::memrchr(b'\n', &bytes).map(|at| start + at as u64 + 1),
                has_quote: memchr::memchr(b'"', &bytes).is_some(),
            })
        });
        Ok(Surveyed { blocks: blocks.collect::<Result<_>>()?, blob: self, block_bytes })
    }
}

/// A file and what one pass over it showed. The pass is needed for the digest; it also finds the
/// line ends, so that a line-oriented file is cut into numbered units without a serial scan.
#[derive(Clone, Debug)]
pub(crate) struct Surveyed {
    pub blob: Blob,
    pub(super) block_bytes: usize,
    pub(super) blocks: Vec<Block>,
}

#[derive(Clone, Debug)]
pub(super) struct Block {
    hash: u128,
    pub newlines: u64,
    pub last_line_end: Option<u64>,
    has_quote: bool,
}

impl Surveyed {
    /// A hash of the content alone.
    pub(crate) fn digest(&self) -> u128 {
        let mut hasher = Xxh3::new();
        self.blocks.iter().for_each(|block| hasher.update(&block.hash.to_le_bytes()));
        hasher.digest128()
    }

    pub(super) fn may_hold_quotes(&self, wrapping: Wrapping) -> bool {
        !wrapping.is_plain() || self.blocks.iter().any(|block| block.has_quote)
    }
}
