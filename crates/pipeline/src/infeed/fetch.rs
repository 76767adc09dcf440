//! Where the stored bytes of blocks come from.

use bytes::Bytes;
use tracing::info_span;

use super::Options;
use super::meter::{Counter, Meter};
use crate::Result;
use crate::cache::Split;

/// Fetches the blocks of one split for one infeed.
pub(super) struct Fetcher {
    pub(super) split: Split,
    pub(super) meter: Meter,
    map: bool,
}

impl Fetcher {
    pub(super) fn new(split: &Split, options: &Options, meter: &Meter) -> Self {
        Self { split: split.clone(), meter: meter.clone(), map: options.map }
    }

    /// The stored bytes of a block, unchecked.
    pub(super) fn fetch(&self, block: usize) -> Result<Bytes> {
        let read = || self.split.fetch_run(block..block + 1, self.map);
        let bytes = self.meter.time(Counter::Fetch, info_span!("fetch"), read)?;
        self.meter.add(Counter::Requests, 1);
        self.meter.add(Counter::Bytes, bytes.len() as u64);
        Ok(bytes)
    }
}
