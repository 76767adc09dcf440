//! Blocks that are fetched once and decoded once, by whichever thread gets to them first.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use tracing::info_span;

use super::fetch::{Fetched, Fetcher};
use super::meter::Counter;
use crate::Result;
use crate::cache::{Block, BlockReader};

/// A block that some planned batch needs. Its memory goes when the last such batch is made.
pub(super) struct Lazy {
    pub(super) fetcher: Arc<Fetcher>,
    pub(super) number: usize,
    /// Locked during a fetch, so that a worker waits for the read under way and starts no other.
    fetched: Mutex<Option<Result<Fetched>>>,
    /// Set once a worker has begun on it.
    claimed: AtomicBool,
    /// A failure is kept, and reported by the first batch that needs the block.
    decoded: OnceLock<Result<Block>>,
}

impl Lazy {
    pub(super) fn new(fetcher: &Arc<Fetcher>, number: usize) -> Arc<Self> {
        let (fetched, claimed, decoded) = Default::default();
        Arc::new(Self { fetcher: fetcher.clone(), number, fetched, claimed, decoded })
    }

    /// Reads some blocks of one shard, in ascending order, ahead of need. For I/O threads.
    pub(super) fn prefetch(run: &[Arc<Self>]) {
        let locked = run.iter().map(|block| (block, block.lock()));
        let mut open: Vec<_> =
            locked.filter(|(block, fetched)| fetched.is_none() && !block.is_claimed()).collect();
        for stretch in open.chunk_by_mut(|a, b| a.0.number + 1 == b.0.number) {
            let Self { fetcher, number, .. } = &**stretch[0].0;
            let results = match stretch.len() {
                1 => vec![fetcher.fetch(*number)],
                count => fetcher.fetch_run(*number..number + count),
            };
            stretch.iter_mut().zip(results).for_each(|(open, result)| *open.1 = Some(result));
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Result<Fetched>>> {
        self.fetched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(super) fn is_claimed(&self) -> bool {
        self.claimed.load(Ordering::Relaxed)
    }

    /// The block, doing or waiting for whatever is left to do.
    #[inline]
    pub(super) fn get(&self, reader: &mut BlockReader) -> Result<&Block> {
        self.decoded.get_or_init(|| self.decode(reader)).as_ref().map_err(Clone::clone)
    }

    fn decode(&self, reader: &mut BlockReader) -> Result<Block> {
        self.claimed.store(true, Ordering::Relaxed);
        let Fetcher { split, meter, .. } = &*self.fetcher;
        let Fetched { bytes, is_checked } =
            meter.time(Counter::Stalled, info_span!("stalled"), || {
                let fetched = self.lock().take();
                fetched.unwrap_or_else(|| self.fetcher.fetch(self.number))
            })?;
        if !is_checked {
            meter.time(Counter::Check, info_span!("check"), || split.check(self.number, &bytes))?;
        }
        meter.add(Counter::Blocks, 1);
        let unpack = || reader.unpack(self.number, &bytes);
        meter.time(Counter::Decompress, info_span!("decompress"), unpack)
    }
}

/// The blocks of a split that are in use, so that lanes and epochs that overlap share them.
pub(super) struct Live {
    fetcher: Arc<Fetcher>,
    blocks: HashMap<usize, Weak<Lazy>>,
    sweep_at: usize,
}

impl Live {
    pub(super) fn new(fetcher: &Arc<Fetcher>) -> Self {
        Self { fetcher: fetcher.clone(), blocks: HashMap::new(), sweep_at: 0 }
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
        let block = Lazy::new(&self.fetcher, number);
        self.blocks.insert(number, Arc::downgrade(&block));
        fresh.push(Arc::downgrade(&block));
        block
    }
}

#[cfg(test)]
impl Lazy {
    pub(super) fn bytes(&self) -> usize {
        self.fetcher.split.blocks()[self.number].bytes()
    }
}
