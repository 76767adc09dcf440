//! Batches from caches, in an order that is a pure function of seed, batch size and step.
//!
//! A planner turns each step into a list of rows, I/O threads fetch the blocks that hold them, and
//! workers check and decode those and fill the arrays. `docs/infeed.md` describes the order.

mod assemble;
mod augment;
mod batch;
mod blend;
mod blocks;
mod dataset;
mod fetch;
mod local_copy;
mod member;
mod meter;
mod mixture;
mod noise;
mod order;
mod plan;
mod prefetch;
mod random;
mod speech;
#[cfg(test)]
mod tests;
mod text;
mod workers;

use std::ops::Range;
use std::sync::Arc;

use self::assemble::{Assembler, Layout};
pub use self::augment::SpecAugment;
pub use self::batch::{Batch, Dtype, Example, Feature};
pub use self::dataset::{Dataset, Lengths, Share};
use self::fetch::Fetcher;
use self::local_copy::Copies;
pub use self::local_copy::LocalCopy;
use self::member::Member;
pub use self::meter::{Meter, Reading, Stage};
pub use self::mixture::Mixture;
use self::plan::{Planner, Sequential, Shuffled, Wanted};
use self::prefetch::{Ahead, Prefetcher};
use self::workers::Workers;
use crate::cache::{Cache, Split};
use crate::{Error, Result};

/// Names the data order and the masks. A checkpoint records it, since a run can be resumed exactly
/// only under the version that began it.
pub const ORDER_VERSION: u32 = 1;

/// Together these keep the number of any slot within 64 bits.
const MAX_BATCH_SIZE: usize = 1 << 20;
const MAX_FIRST_STEP: u64 = 1 << 42;
const MAX_BATCH_BYTES: usize = 2 << 30;
/// Each takes a thread and a connection.
const MAX_REQUESTS: usize = 512;

/// Which batches to make, and with how many threads. The threads never change a batch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The rows of a step, over all hosts.
    pub batch_size: usize,
    /// Chooses the order and the masks.
    pub seed: u64,
    /// The step of the first batch. Starting late costs no more than starting at 0.
    pub first_step: u64,
    /// This host's rows of each batch.
    pub rows: Range<usize>,
    /// Threads that decode blocks and fill batches. With 0, the caller's thread does that
    /// as it asks for each batch, and nothing is read ahead.
    pub threads: usize,
    /// Threads that fetch blocks from a local disk, a window ahead of their use. They rest while
    /// the blocks are in the page cache.
    pub io_threads: usize,
    /// How many reads from a bucket may be under way at once.
    pub requests: usize,
    /// Where to keep what is read from a bucket, for later epochs.
    pub local_copy: Option<LocalCopy>,
    /// Whether uncompressed blocks on a local disk, and a local copy's, are mapped. Otherwise they
    /// are copied into memory, which for compressed ones is always quicker.
    pub map: bool,
    /// How much of each clip of speech is hidden.
    pub augment: SpecAugment,
}

impl Options {
    /// Whole batches from step 0 with seed 0, on a number of threads that suits the machine.
    pub fn new(batch_size: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = (cores / 4).clamp(1, 8);
        Self {
            batch_size,
            seed: 0,
            first_step: 0,
            rows: 0..batch_size,
            threads,
            io_threads: threads,
            requests: 64,
            local_copy: None,
            map: true,
            augment: SpecAugment::default(),
        }
    }

    fn check(&self) -> Result<()> {
        let Self { batch_size, first_step, rows, requests, .. } = self;
        let (fault, hint) = if !(1..=MAX_BATCH_SIZE).contains(batch_size) {
            let hint = format!("use a batch size from 1 to {MAX_BATCH_SIZE}");
            (format!("a batch cannot have {batch_size} rows"), hint)
        } else if rows.is_empty() || rows.end > *batch_size {
            let hint = "give each host at least one row of the batch".into();
            (format!("rows {rows:?} are not a share of a batch of {batch_size}"), hint)
        } else if *first_step > MAX_FIRST_STEP {
            (
                format!("step {first_step} is too far"),
                format!("start at or before {MAX_FIRST_STEP}"),
            )
        } else if !(1..=MAX_REQUESTS).contains(requests) {
            (
                format!("the infeed cannot keep {requests} requests under way"),
                format!("use from 1 to {MAX_REQUESTS}"),
            )
        } else {
            return self.augment.check().map(drop);
        };
        Err(Error::usage(fault).with_hint(hint))
    }
}

/// An iterator over batches. It ends after the first error.
///
/// Its memory does not depend on the size of the cache, beyond a few words for each block. Dropping
/// it never waits: its threads finish what they are at, and stop.
pub struct Infeed {
    running: Option<Running>,
    buckets: Vec<usize>,
    meter: Meter,
}

struct Running {
    planner: Box<dyn Planner>,
    engine: Engine,
}

enum Engine {
    Inline(Box<(Layout, Assembler, Option<Prefetcher>)>),
    Threads(Box<Workers>),
}

impl Infeed {
    /// Shuffled batches without end, epoch after epoch.
    pub fn train(dataset: &Dataset, split: &str, options: Options) -> Result<Self> {
        options.check()?;
        let rates: Vec<_> = dataset.shares(split)?.iter().map(|share| share.rows).collect();
        let layout = dataset.layout(split, &options)?;
        Self::start(layout, &options, |fetchers| match dataset.buckets().len() {
            1 => Box::new(Shuffled::new(fetchers, &rates, &options)),
            _ => Box::new(Shuffled::bucketed(&fetchers[0], &options)),
        })
    }

    /// Every row of a split exactly once, with its [`Batch::examples`]. Buckets come one after
    /// another, and the last batch of each is filled up with empty rows. Raw text gets the same
    /// masks every time, whatever the batch size, and speech gets none.
    pub fn once(cache: &Cache, split: &str, batch_size: usize) -> Result<Self> {
        let options = Options { augment: SpecAugment::OFF, ..Options::new(batch_size) };
        options.check()?;
        let mut layout = Dataset::new(cache.clone())?.layout(split, &options)?;
        layout.lists_examples = true;
        Self::start(layout, &options, |fetchers| {
            Box::new(Sequential::new(&fetchers[0], batch_size))
        })
    }

    /// Which of [`Dataset::buckets`] its batches can have, in ascending order. One that is empty, or
    /// in training has fewer rows than a batch, may never come up.
    pub fn buckets(&self) -> Vec<usize> {
        self.buckets.clone()
    }

    /// Its counters, which stay readable when it has moved to another thread.
    pub fn meter(&self) -> Meter {
        self.meter.clone()
    }

    fn start(
        layout: Layout,
        options: &Options,
        planner: impl FnOnce(&[Arc<Fetcher>]) -> Box<dyn Planner>,
    ) -> Result<Self> {
        let bytes = layout.size() * size_of::<i32>();
        if bytes > MAX_BATCH_BYTES {
            let (rows, most) = (layout.rows, MAX_BATCH_BYTES / (bytes / layout.rows));
            return Err(Error::usage(format!("a batch of {rows} rows takes {} MiB", bytes >> 20))
                .with_hint(format!("use at most {most} rows on each host")));
        }
        let meter = layout.meter.clone();
        let copies = options.local_copy.as_ref().map(|copy| Copies::open(copy, &layout.splits));
        let copies = copies.transpose()?.map(Arc::new);
        let fetcher = |(split, member): (&Split, &Member)| {
            let map = options.map && (copies.is_some() || !member.is_compressed);
            let (split, meter, copies) = (split.clone(), meter.clone(), copies.clone());
            Arc::new(Fetcher { split, meter, map, copies })
        };
        let fetchers: Vec<_> = layout.splits.iter().zip(&layout.members).map(fetcher).collect();
        let is_far = fetchers.iter().any(|fetcher| fetcher.is_far());
        let prefetch = match options.threads {
            _ if is_far => Prefetcher::start(options.requests, None)?,
            0 => None,
            _ => Prefetcher::start(options.io_threads, Some(&meter))?,
        };
        let mut planner = planner(&fetchers);
        let buckets = planner.buckets();
        let engine = if options.threads == 0 {
            let assembler = Assembler::new(&layout, crossbeam_channel::bounded(2));
            Engine::Inline(Box::new((layout, assembler, prefetch)))
        } else {
            if is_far {
                planner = Box::new(Ahead::new(planner, &fetchers, options));
            }
            let mut workers = Workers::start(layout, options.threads, prefetch)?;
            workers.top_up(&mut *planner);
            Engine::Threads(Box::new(workers))
        };
        Ok(Self { running: Some(Running { planner, engine }), buckets, meter })
    }
}

impl Iterator for Infeed {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let Running { planner, engine } = self.running.as_mut()?;
        let batch = match engine {
            Engine::Inline(inline) => planner.plan(&mut Wanted::default()).map(|plan| {
                let (layout, assembler, prefetch) = &mut **inline;
                if let Some(prefetch) = prefetch {
                    let blocks = plan.picks.iter().map(|pick| &pick.block);
                    prefetch.request(blocks.filter(|block| !block.is_claimed()).cloned());
                }
                assembler.assemble(layout, &plan)
            }),
            Engine::Threads(workers) => workers.next(&mut **planner),
        };
        if !matches!(batch, Some(Ok(_))) {
            self.running = None;
        }
        batch
    }
}

impl std::fmt::Debug for Infeed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Infeed").field("ended", &self.running.is_none()).finish()
    }
}
