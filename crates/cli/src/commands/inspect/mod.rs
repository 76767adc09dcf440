//! `tpuft inspect`: what a cache holds, and what the trainer gets from it.

mod batches;
mod describe;
mod examples;

use std::ops::Range;

use clap::Args;
use serde_json::json;
use tpuft_pipeline::Result;
use tpuft_pipeline::cache::{Cache, Split};
use tpuft_pipeline::infeed::{Dataset, SpecAugment};
use tpuft_pipeline::progress::Unit;

use self::batches::Host;
use super::Context;
use crate::cache_args::CacheChoice;

const DEFAULT_SPLIT: &str = "train";

#[derive(Args)]
#[command(after_help = "Examples:
  tpuft inspect --task boolq
  tpuft inspect --task boolq --batches 0..10 --batch-size 64 --host 0/4
  tpuft inspect --task boolq --cache-dir gs://my-bucket/caches --verify")]
pub(crate) struct Inspect {
    #[command(flatten)]
    choice: CacheChoice,

    /// The split to look at [default: train; every split for --verify]
    #[arg(long, value_name = "NAME")]
    split: Option<String>,

    /// Print a JSON line of ids for each example
    #[arg(long, group = "mode")]
    examples: bool,

    /// Print a JSON line for each step from A up to B, exclusive, as the trainer gets it
    #[arg(long, group = "mode", value_name = "A..B", value_parser = batches::parse_steps)]
    batches: Option<Range<u64>>,

    /// Rows per step, over all hosts
    #[arg(long, value_name = "N", default_value_t = 8, requires = "batches", conflicts_with_all = ["examples", "verify"])]
    batch_size: usize,

    /// The seed of the order
    #[arg(long, value_name = "S", default_value_t = 0, requires = "batches", conflicts_with_all = ["examples", "verify"])]
    seed: u64,

    /// Print only the rows of host I of N, counting from 0
    #[arg(long, value_name = "I/N", requires = "batches", conflicts_with_all = ["examples", "verify"])]
    host: Option<Host>,

    /// The masks of speech, as for `train` [default: 10x0.05,1x27]
    #[arg(long, value_name = "MASKS|off", requires = "batches", conflicts_with_all = ["examples", "verify"])]
    spec_augment: Option<SpecAugment>,

    /// Check every block, and fail at the first bad one
    #[arg(long, group = "mode")]
    verify: bool,
}

impl Inspect {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let dataset = self.choice.dataset()?;
        if self.verify {
            return verify(&dataset, self.split.as_deref(), context);
        }
        // A cache that was built only for evaluation has no train split.
        let first = &dataset.caches()[0];
        let split = self.split.as_deref().unwrap_or(match first.splits() {
            [only] => only.name(),
            _ => DEFAULT_SPLIT,
        });
        if let Some(steps) = self.batches {
            let mut options = batches::options(self.batch_size, self.seed, self.host, steps.start)?;
            options.augment = self.spec_augment.unwrap_or_default();
            batches::print(&dataset, split, options, steps.end, &context.output)
        } else if self.examples {
            examples::print(&dataset, split, &context.output)
        } else {
            describe::print(&dataset, split, &context.output)
        }
    }
}

fn verify(dataset: &Dataset, only: Option<&str>, context: &Context) -> Result<()> {
    let chosen = |cache: &Cache| -> Result<Vec<Split>> {
        cache.tokenizer_file()?;
        only.map_or(Ok(cache.splits().to_vec()), |name| Ok(vec![cache.split(name)?.clone()]))
    };
    let splits = dataset.caches().iter().map(chosen).collect::<Result<Vec<_>>>()?.concat();
    let blocks: usize = splits.iter().map(|split| split.blocks().len()).sum();
    let bar = context.sink.bar("checking blocks", Unit::Count, Some(blocks as u64));
    for block in splits.iter().flat_map(Split::scan) {
        block?;
        bar.advance(1);
    }
    drop(bar);
    let (name, rows) = (dataset.name(), splits.iter().map(Split::rows).sum::<u64>());
    let document = json!({"task": name, "verified": true, "blocks": blocks, "rows": rows});
    context
        .output
        .result(&document, format!("{name}: no damage found (blocks: {blocks}, rows: {rows})"))
}
