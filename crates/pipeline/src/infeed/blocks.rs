//! Blocks that are fetched once and decoded once, by whichever thread gets to them first.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use bytes::Bytes;

use crate::Result;
use crate::cache::{Block, BlockReader, Split};

/// A block that some planned batch needs. Its memory goes when the last such batch is made.
pub(super) struct Lazy {
    split: Split,
    number: usize,
    /// Locked during a fetch, so that a worker waits for the read under way and starts no other.
    fetched: Mutex<Option<Result<Bytes>>>,
    /// Set once a worker has begun on it.
    claimed: AtomicBool,
    /// A failure is kept, and reported by the first batch that needs the block.
    decoded: OnceLock<Result<Block>>,
}

impl Lazy {
    pub(super) fn new(split: &Split, number: usize) -> Arc<Self> {
        let (fetched, claimed, decoded) = Default::default();
        Arc::new(Self { split: split.clone(), number, fetched, claimed, decoded })
    }

    /// Reads the bytes ahead of need. For I/O threads.
    pub(super) fn prefetch(&self) {
        let mut fetched = self.fetched.lock().unwrap_or_else(PoisonError::into_inner);
        if fetched.is_none() && !self.is_claimed() {
            *fetched = Some(self.split.fetch(self.number));
        }
    }

    #[inline]
    pub(super) fn is_claimed(&self) -> bool {
        self.claimed.load(Ordering::Relaxed)
    }

    /// The block, doing or waiting for whatever is left to do.
    #[inline]
    pub(super) fn get(&self, reader: &mut BlockReader) -> Result<&Block> {
        let decoded = self.decoded.get_or_init(|| {
            self.claimed.store(true, Ordering::Relaxed);
            let fetched = self.fetched.lock().unwrap_or_else(PoisonError::into_inner).take();
            reader.decode(self.number, &fetched.unwrap_or_else(|| self.split.fetch(self.number))?)
        });
        decoded.as_ref().map_err(Clone::clone)
    }
}

/// The blocks of a split that are in use, so that lanes and epochs that overlap share them.
pub(super) struct Live {
    split: Split,
    blocks: HashMap<usize, Weak<Lazy>>,
    sweep_at: usize,
}

impl Live {
    pub(super) fn new(split: &Split) -> Self {
        Self { split: split.clone(), blocks: HashMap::new(), sweep_at: 0 }
    }

    /// The block, which is added to `fresh` unless it was in use already.
    pub(super) fn get(&mut self, number: usize, fresh: &mut Vec<Weak<Lazy>>) -> Arc<Lazy> {
        if let Some(block) = self.blocks.get(&number).and_then(Weak::upgrade) {
            return block;
        }
        if self.blocks.len() >= self.sweep_at {
            self.blocks.retain(|_, block| block.strong_count() > 0);
            self.sweep_at = 2 * self.blocks.len() + 64;
        }
        let block = Lazy::new(&self.split, number);
        self.blocks.insert(number, Arc::downgrade(&block));
        fresh.push(Arc::downgrade(&block));
        block
    }
}

#[cfg(test)]
impl Lazy {
    pub(super) fn bytes(&self) -> usize {
        self.split.blocks()[self.number].bytes()
    }
}
