//! Where an infeed's time goes. Stages are timed for each block or batch, never for each row, so
//! the counters are always on.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// The counters of one infeed. Any thread may read them while it runs, and after it has ended.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<[AtomicU64; Counter::Batches as usize + 1]>);

/// Times are in nanoseconds.
#[derive(Clone, Copy)]
pub(super) enum Counter {
    Fetch,
    Stalled,
    Check,
    Decompress,
    Assemble,
    Bytes,
    Requests,
    Blocks,
    Rereads,
    Batches,
}

/// What an infeed has done so far. Times are summed over its threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reading {
    /// Reading stored bytes. Many reads overlap, so this may be large and delay nothing.
    pub fetch: Duration,
    /// Workers waiting for stored bytes: the part of fetching that was not hidden.
    pub stalled: Duration,
    /// Comparing blocks with their checksums.
    pub check: Duration,
    /// Decompressing and decoding blocks.
    pub decompress: Duration,
    /// Filling the arrays of batches.
    pub assemble: Duration,
    /// Bytes read from the cache itself, and not from a local copy.
    pub bytes: u64,
    /// The reads that brought them.
    pub requests: u64,
    /// Blocks decoded.
    pub blocks: u64,
    /// Reads that were repeated because a block failed its checksum.
    pub rereads: u64,
    /// Batches made, including those that are ready and not yet taken.
    pub batches: u64,
}

/// A stage of the infeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Stage {
    /// See [`Reading::stalled`].
    Fetch,
    /// See [`Reading::check`].
    Check,
    /// See [`Reading::decompress`].
    Decompress,
    /// See [`Reading::assemble`].
    Assemble,
}

impl Meter {
    /// The totals since the infeed started.
    pub fn read(&self) -> Reading {
        let count = |counter: Counter| self.0[counter as usize].load(Ordering::Relaxed);
        let time = |counter| Duration::from_nanos(count(counter));
        Reading {
            fetch: time(Counter::Fetch),
            stalled: time(Counter::Stalled),
            check: time(Counter::Check),
            decompress: time(Counter::Decompress),
            assemble: time(Counter::Assemble),
            bytes: count(Counter::Bytes),
            requests: count(Counter::Requests),
            blocks: count(Counter::Blocks),
            rereads: count(Counter::Rereads),
            batches: count(Counter::Batches),
        }
    }

    pub(super) fn add(&self, counter: Counter, amount: u64) {
        self.0[counter as usize].fetch_add(amount, Ordering::Relaxed);
    }

    /// Does `work` within `span`, and adds its time to `counter`.
    #[inline]
    pub(super) fn time<T>(
        &self,
        counter: Counter,
        span: tracing::Span,
        work: impl FnOnce() -> T,
    ) -> T {
        let start = Instant::now();
        let result = span.in_scope(work);
        self.add(counter, start.elapsed().as_nanos() as u64);
        result
    }
}

impl Reading {
    /// What was done between an earlier reading and this one.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            fetch: self.fetch.saturating_sub(earlier.fetch),
            stalled: self.stalled.saturating_sub(earlier.stalled),
            check: self.check.saturating_sub(earlier.check),
            decompress: self.decompress.saturating_sub(earlier.decompress),
            assemble: self.assemble.saturating_sub(earlier.assemble),
            bytes: self.bytes.saturating_sub(earlier.bytes),
            requests: self.requests.saturating_sub(earlier.requests),
            blocks: self.blocks.saturating_sub(earlier.blocks),
            rereads: self.rereads.saturating_sub(earlier.rereads),
            batches: self.batches.saturating_sub(earlier.batches),
        }
    }

    /// The stage that took most of the workers' time.
    pub fn limiting_stage(&self) -> Stage {
        let stages = [
            (Stage::Fetch, self.stalled),
            (Stage::Check, self.check),
            (Stage::Decompress, self.decompress),
            (Stage::Assemble, self.assemble),
        ];
        stages.into_iter().max_by_key(|stage| stage.1).map_or(Stage::Assemble, |stage| stage.0)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fetch => "fetch",
            Self::Check => "check",
            Self::Decompress => "decompress",
            Self::Assemble => "assemble",
        })
    }
}
