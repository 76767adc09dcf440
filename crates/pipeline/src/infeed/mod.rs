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
mod member;
mod meter;
mod mixture;
mod noise;
mod order;
mod plan;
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
pub use self::meter::{Meter, Reading, Stage};
pub use self::mixture::Mixture;
use self::plan::{Planner, Sequential, Shuffled, Wanted};
use self::workers::Workers;
use crate::cache::Cache;
use crate::{Error, Result};

/// Names the data order and the masks. A checkpoint records it, since a run can be resumed exactly
/// only under the version that began it.
pub const ORDER_VERSION: u32 = 1;

/// Together these keep the number of any slot within 64 bits.
const MAX_BATCH_SIZE: usize = 1 << 20;
const MAX_FIRST_STEP: u64 = 1 << 42;
const MAX_BATCH_BYTES: usize = 2 << 30;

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
    /// Threads that decode blocks and fill batches. With 0, the caller's thread does all the work
    /// as it asks for each batch, and nothing is read ahead.
    pub threads: usize,
    /// Threads that fetch blocks a window ahead of their use.
    pub io_threads: usize,
    /// Whether blocks on a local disk are mapped. Otherwise they are copied into memory.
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
            map: true,
            augment: SpecAugment::default(),
        }
    }

    fn check(&self) -> Result<()> {
        let Self { batch_size, first_step, rows, .. } = self;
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
    meter: Meter,
}

struct Running {
    planner: Box<dyn Planner>,
    engine: Engine,
}

enum Engine {
    Inline(Layout, Box<Assembler>),
    Threads(Workers),
}

impl Infeed {
    /// Shuffled batches without end, epoch after epoch.
    pub fn train(dataset: &Dataset, split: &str, options: Options) -> Result<Self> {
        options.check()?;
        let rates: Vec<_> = dataset.shares(split)?.iter().map(|share| share.rows).collect();
        let layout = dataset.layout(split, &options)?;
        let fetchers = fetchers(&layout, &options);
        let planner = match layout.buckets.len() {
            1 => Shuffled::new(&fetchers, &rates, &options),
            _ => Shuffled::bucketed(&fetchers[0], &options),
        };
        Self::start(layout, Box::new(planner), &options)
    }

    /// Every row of a split exactly once, with its [`Batch::examples`]. Buckets come one after
    /// another, and the last batch of each is filled up with empty rows. Raw text gets the same
    /// masks every time, whatever the batch size, and speech gets none.
    pub fn once(cache: &Cache, split: &str, batch_size: usize) -> Result<Self> {
        let options = Options { augment: SpecAugment::OFF, ..Options::new(batch_size) };
        options.check()?;
        let mut layout = Dataset::new(cache.clone())?.layout(split, &options)?;
        layout.lists_examples = true;
        let planner = Sequential::new(&fetchers(&layout, &options)[0], batch_size);
        Self::start(layout, Box::new(planner), &options)
    }

    /// Its counters, which stay readable when it has moved to another thread.
    pub fn meter(&self) -> Meter {
        self.meter.clone()
    }

    fn start(layout: Layout, mut planner: Box<dyn Planner>, options: &Options) -> Result<Self> {
        let bytes = layout.size() * size_of::<i32>();
        if bytes > MAX_BATCH_BYTES {
            let (rows, most) = (layout.rows, MAX_BATCH_BYTES / (bytes / layout.rows));
            return Err(Error::usage(format!("a batch of {rows} rows takes {} MiB", bytes >> 20))
                .with_hint(format!("use at most {most} rows on each host")));
        }
        let meter = layout.meter.clone();
        let engine = if options.threads == 0 {
            let assembler = Assembler::new(&layout, crossbeam_channel::bounded(2));
            Engine::Inline(layout, Box::new(assembler))
        } else {
            let mut workers = Workers::start(layout, options.threads, options.io_threads)?;
            workers.top_up(&mut *planner);
            Engine::Threads(workers)
        };
        Ok(Self { running: Some(Running { planner, engine }), meter })
    }
}

fn fetchers(layout: &Layout, options: &Options) -> Vec<Arc<Fetcher>> {
    layout.splits.iter().map(|split| Fetcher::new(split, options, &layout.meter).into()).collect()
}

impl Iterator for Infeed {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let Running { planner, engine } = self.running.as_mut()?;
        let batch = match engine {
            Engine::Inline(layout, assembler) => {
                planner.plan(&mut Wanted::default()).map(|plan| assembler.assemble(layout, &plan))
            }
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
