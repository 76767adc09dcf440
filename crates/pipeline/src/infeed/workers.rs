//! The threads that read and assemble ahead of the consumer.
//!
//! The consumer plans a job whenever it takes one, so only a fixed number are ever under way, and no
//! worker waits for room to put its result. Dropping the consumer's side therefore strands nobody.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use crossbeam_channel::{Receiver, bounded};

use super::Batch;
use super::assemble::{Assembler, Layout};
use super::plan::{Planner, Wanted};
use super::prefetch::Prefetcher;
use crate::{Error, Result};

/// Small batches are made several to a job, about this many values, to spread the cost of a hand-off.
const JOB_VALUES: usize = 128 << 10;
const MAX_JOB_BATCHES: usize = 32;
/// Jobs under way beyond one for each worker, which carry the workers while the consumer wakes.
const SPARE_JOBS: usize = 6;
/// Fewer jobs are kept under way if they would hold more values than this.
const AHEAD_VALUES: usize = 32 << 20;

pub(super) struct Workers {
    shared: Arc<Shared>,
    pool: rayon::ThreadPool,
    prefetch: Option<Prefetcher>,
    job_batches: usize,
    depth: usize,
    /// The results of the jobs under way, oldest first.
    jobs: VecDeque<Receiver<Vec<Result<Batch>>>>,
    ready: std::vec::IntoIter<Result<Batch>>,
}

struct Shared {
    layout: Layout,
    /// One for each thread of the pool.
    assemblers: Vec<Mutex<Assembler>>,
}

impl Workers {
    pub(super) fn start(
        layout: Layout,
        threads: usize,
        prefetch: Option<Prefetcher>,
    ) -> Result<Self> {
        let failed =
            || Error::new("cannot start the infeed's threads").with_hint("use fewer threads");
        let job_batches = (JOB_VALUES / layout.size()).clamp(1, MAX_JOB_BATCHES);
        let depth = (AHEAD_VALUES / (job_batches * layout.size())).clamp(2, threads + SPARE_JOBS);
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|index| format!("infeed-{index}"))
            // The job's channel closes, which the consumer reports.
            .panic_handler(drop)
            .build()
            .map_err(|error| failed().with_cause(error))?;
        let memory = bounded((depth + 2) * job_batches);
        let assemblers = (0..threads).map(|_| Mutex::new(Assembler::new(&layout, memory.clone())));
        Ok(Self {
            shared: Arc::new(Shared { assemblers: assemblers.collect(), layout }),
            pool,
            prefetch,
            job_batches,
            depth,
            jobs: VecDeque::new(),
            ready: Vec::new().into_iter(),
        })
    }

    /// Starts jobs until enough are under way, or the planner has no more.
    pub(super) fn top_up(&mut self, planner: &mut dyn Planner) {
        while self.jobs.len() < self.depth {
            let mut wanted = Wanted::default();
            let plans: Vec<_> =
                (0..self.job_batches).map_while(|_| planner.plan(&mut wanted)).collect();
            if plans.is_empty() {
                return;
            }
            if let Some(prefetch) = &mut self.prefetch {
                let blocks = wanted.now.into_iter().chain(wanted.next);
                prefetch.request(blocks.filter_map(|block| block.upgrade()));
            }
            let (sender, receiver) = bounded(1);
            let shared = Arc::downgrade(&self.shared);
            self.pool.spawn(move || {
                let Some(shared) = shared.upgrade() else { return };
                let assembler = &shared.assemblers[rayon::current_thread_index().unwrap_or(0)];
                let mut assembler = assembler.lock().unwrap_or_else(PoisonError::into_inner);
                let batches =
                    plans.into_iter().map(|plan| assembler.assemble(&shared.layout, &plan));
                let _ = sender.send(batches.collect());
            });
            self.jobs.push_back(receiver);
        }
    }

    pub(super) fn next(&mut self, planner: &mut dyn Planner) -> Option<Result<Batch>> {
        if self.ready.len() == 0 {
            let job = self.jobs.pop_front()?;
            self.top_up(planner);
            let died =
                |_| vec![Err(Error::new("an infeed worker panicked; this is a bug in tpuft"))];
            self.ready = job.recv().unwrap_or_else(died).into_iter();
        }
        self.ready.next()
    }
}
