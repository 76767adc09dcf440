//! Where the stored bytes of blocks come from: the disk, a bucket, or a local copy of one.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tracing::info_span;

use super::local_copy::Copies;
use super::meter::{Counter, Meter};
use crate::Result;
use crate::cache::Split;

/// Fetches the blocks of one split for one infeed.
pub(super) struct Fetcher {
    pub(super) split: Split,
    pub(super) meter: Meter,
    pub(super) map: bool,
    pub(super) copies: Option<Arc<Copies>>,
}

/// The stored bytes of a block.
pub(super) struct Fetched {
    pub(super) bytes: Bytes,
    /// Bytes from afar are checked as they arrive, so that reading them again holds up no worker.
    /// Others are left to the worker, whose core then has them at hand.
    pub(super) is_checked: bool,
}

impl Fetcher {
    /// Whether reads take long enough to be worth joining, and making far ahead. A cache that the
    /// user wants copied is taken to be on a slow mount.
    pub(super) fn is_far(&self) -> bool {
        self.split.is_remote() || self.copies.is_some()
    }

    pub(super) fn fetch(&self, block: usize) -> Result<Fetched> {
        if self.is_far() {
            return self.fetch_run(block..block + 1).remove(0);
        }
        let read = || if self.map { self.split.fetch(block) } else { self.split.fetch_copy(block) };
        let bytes = self.meter.time(Counter::Fetch, info_span!("fetch"), read)?;
        self.meter.add(Counter::Requests, 1);
        self.meter.add(Counter::Bytes, bytes.len() as u64);
        Ok(Fetched { bytes, is_checked: false })
    }

    /// Neighbours in one shard, with a read for each stretch of them that has no local copy.
    pub(super) fn fetch_run(&self, run: Range<usize>) -> Vec<Result<Fetched>> {
        let copied = |block| self.copies.as_ref()?.get(&self.split, block, self.map);
        let all = self.meter.time(Counter::Fetch, info_span!("fetch"), || {
            let held: Vec<_> = run.map(|block| (block, copied(block))).collect();
            let stretches = held.chunk_by(|a, b| a.1.is_none() && b.1.is_none());
            let read = |stretch: &[(usize, Option<Bytes>)]| match &stretch[0] {
                (_, Some(bytes)) => vec![Ok(bytes.clone())],
                &(first, None) => self.download(first..first + stretch.len()),
            };
            stretches.flat_map(read).collect::<Vec<_>>()
        });
        all.into_iter().map(|bytes| Ok(Fetched { bytes: bytes?, is_checked: true })).collect()
    }

    fn download(&self, run: Range<usize>) -> Vec<Result<Bytes>> {
        let checked = self.split.fetch_checked(run.clone());
        let bytes: usize = self.split.blocks()[run.clone()].iter().map(|info| info.bytes()).sum();
        self.meter.add(Counter::Requests, checked.reads);
        self.meter.add(Counter::Rereads, checked.reads.saturating_sub(1));
        self.meter.add(Counter::Bytes, checked.reads * bytes as u64);
        self.meter.add(Counter::Check, checked.checking.as_nanos() as u64);
        for (block, bytes) in run.zip(&checked.blocks) {
            if let (Some(copies), Ok(bytes)) = (&self.copies, bytes) {
                copies.put(&self.split, block, bytes);
            }
        }
        checked.blocks
    }
}
