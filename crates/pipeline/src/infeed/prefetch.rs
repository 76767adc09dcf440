//! Reading ahead of need: the threads that fetch blocks, and a planner that looks far enough ahead to
//! hide a bucket's latency.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use crossbeam_channel::{Sender, bounded};

use super::blocks::Lazy;
use super::fetch::Fetcher;
use super::plan::{Plan, Planner, Wanted};
use super::{Meter, Options, Reading};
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

/// A disk is judged anew after this many reads. It is slow if a byte took more nanoseconds than this.
const JUDGED_READS: u64 = 32;
const SLOW_NANOS: u128 = 2;

/// The I/O threads. They stop when this is dropped.
pub(super) struct Prefetcher {
    /// Runs of blocks, in the order of need.
    queue: Sender<Vec<Weak<Lazy>>>,
    disk: Option<Disk>,
}

/// Watches how long local reads take. A block in the page cache costs a worker less to read than to
/// take over from another thread and another core.
struct Disk {
    meter: Meter,
    judged: Reading,
    is_slow: bool,
}

impl Disk {
    fn is_slow(&mut self) -> bool {
        let now = self.meter.read();
        let recent = now.since(&self.judged);
        if recent.requests >= JUDGED_READS {
            self.is_slow = recent.fetch.as_nanos() > SLOW_NANOS * u128::from(recent.bytes);
            self.judged = now;
        }
        self.is_slow
    }
}

impl Prefetcher {
    /// With the meter of a local disk, blocks are read ahead only while its reads are slow.
    pub(super) fn start(threads: usize, disk: Option<&Meter>) -> Result<Option<Self>> {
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
        let disk =
            disk.map(|meter| Disk { meter: meter.clone(), judged: meter.read(), is_slow: true });
        Ok((threads > 0).then_some(Self { queue, disk }))
    }

    /// Starts reading blocks, the first ones first. Each takes its wanted neighbours along.
    pub(super) fn request(&mut self, blocks: impl Iterator<Item = Arc<Lazy>>) {
        if !self.disk.as_mut().is_none_or(Disk::is_slow) {
            return;
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::infeed::meter::Counter;

    #[test]
    fn a_disk_is_judged_by_its_latest_reads() {
        let meter = Meter::default();
        let mut disk = Disk { meter: meter.clone(), judged: meter.read(), is_slow: true };
        let mut after = |reads: u64, micros: u64| {
            meter.add(Counter::Requests, reads);
            meter.add(Counter::Bytes, reads * 45_000);
            meter.add(Counter::Fetch, reads * micros * 1000);
            disk.is_slow()
        };
        let verdicts = [after(8, 15), after(9000, 15), after(40, 400), after(40, 15)];
        assert_eq!(verdicts, [true, false, true, false]);
    }
}
