//! Reading ahead of need: the threads that fetch blocks, and a planner that looks far enough ahead to
//! hide a bucket's latency.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use crossbeam_channel::{Sender, bounded};

use super::Options;
use super::blocks::Lazy;
use super::fetch::Fetcher;
use super::plan::{Plan, Planner, Wanted};
use crate::{Error, Result};

/// More reads than all lanes' windows and the steps planned ahead call for.
const QUEUE: usize = 8192;
/// Neighbouring blocks share a request up to this size, past which it delays the first of them.
const RUN_BYTES: u64 = 512 << 10;
/// Steps are planned ahead until their rows amount to this many blocks for each request that may
/// be in flight, or to this many stored bytes.
const AHEAD_ROUNDS: u64 = 4;
const AHEAD_BYTES: u64 = 64 << 20;
/// Each step that is taken lets the planner go this many more ahead, so a short look reads little.
const RAMP: usize = 4;

/// The I/O threads. They stop when this is dropped.
pub(super) struct Prefetcher {
    /// Runs of blocks, in the order of need.
    queue: Sender<Vec<Weak<Lazy>>>,
}

impl Prefetcher {
    pub(super) fn start(threads: usize) -> Result<Option<Self>> {
        let (queue, runs) = bounded::<Vec<Weak<Lazy>>>(QUEUE);
        for index in 0..threads {
            let alive = |run: Vec<_>| run.iter().filter_map(Weak::upgrade).collect::<Vec<_>>();
            let runs = runs.clone().into_iter().map(alive);
            std::thread::Builder::new()
                .name(format!("infeed-io-{index}"))
                .spawn(|| runs.for_each(|run| Lazy::prefetch(&run)))
                .map_err(|error| {
                    let failed = Error::new("cannot start the infeed's I/O threads");
                    failed.with_cause(error).with_hint("use fewer threads")
                })?;
        }
        Ok((threads > 0).then_some(Self { queue }))
    }

    /// Starts reading blocks, the first ones first. Each takes its wanted neighbours along.
    pub(super) fn request(&self, blocks: impl Iterator<Item = Arc<Lazy>>) {
        let blocks: Vec<_> = blocks.collect();
        let key = |block: &Lazy, number| (Arc::as_ptr(&block.fetcher), number);
        let mut left: HashMap<_, _> = blocks.iter().map(|b| (key(b, b.number), b)).collect();
        for block in &blocks {
            if !left.contains_key(&key(block, block.number)) {
                continue;
            }
            let most = if block.fetcher.is_far() { RUN_BYTES } else { 0 };
            let joins = |number, run| {
                left.contains_key(&key(block, number)) && block.fetcher.split.is_run(run, most)
            };
            let (mut start, mut end) = (block.number, block.number + 1);
            while joins(end, start..end + 1) {
                end += 1;
            }
            while start > 0 && joins(start - 1, start - 1..end) {
                start -= 1;
            }
            let run = (start..end).filter_map(|number| left.remove(&key(block, number)));
            // A block that finds no room is read by the worker that needs it.
            let _ = self.queue.try_send(run.map(Arc::downgrade).collect());
        }
    }
}

/// Plans steps long before they are made. A lane's next window is not enough for that: it may be a
/// few clips, or last a host with one lane no more than a step.
pub(super) struct Ahead {
    planner: Box<dyn Planner>,
    plans: VecDeque<Plan>,
    depth: usize,
    full_depth: usize,
}

impl Ahead {
    pub(super) fn new(
        planner: Box<dyn Planner>,
        fetchers: &[Arc<Fetcher>],
        options: &Options,
    ) -> Self {
        let rows = |fetcher: &Arc<Fetcher>| {
            let (split, blocks) = (&fetcher.split, fetcher.split.blocks().len() as f64);
            let by_requests = (AHEAD_ROUNDS * options.requests as u64) as f64 / blocks;
            let share = by_requests.min(AHEAD_BYTES as f64 / split.bytes() as f64);
            (share * split.rows() as f64) as u64
        };
        let epoch = fetchers.iter().map(|fetcher| fetcher.split.rows()).sum();
        // In a mixture, the member with the largest rows decides.
        let rows = fetchers.iter().map(rows).fold(epoch, u64::min) as usize;
        Self {
            planner,
            plans: VecDeque::new(),
            depth: 1,
            full_depth: 1 + rows / options.rows.len(),
        }
    }
}

impl Planner for Ahead {
    fn buckets(&self) -> Vec<usize> {
        self.planner.buckets()
    }

    fn plan(&mut self, wanted: &mut Wanted) -> Option<Plan> {
        // Planning many steps at a time brings out more neighbours among their blocks.
        if 4 * self.plans.len() < 3 * self.depth {
            let more = self.plans.len()..self.depth;
            self.plans.extend(more.map_while(|_| self.planner.plan(wanted)));
        }
        self.depth = self.full_depth.min(self.depth + RAMP);
        self.plans.pop_front()
    }
}
