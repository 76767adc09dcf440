//! Times the infeed over whole epochs of a cache, with a consumer that does nothing.
//!
//! The suite runs it as `infeed CACHE_DIR NAME BATCH_SIZE THREADS EPOCHS`. The time to the
//! first batch counts from before the cache is opened. With 0 threads the caller does the work.

use std::time::Instant;

use serde_json::json;
use tpuft_pipeline::cache::Cache;
use tpuft_pipeline::infeed::{Dataset, Infeed, Options};
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let usage = || Error::usage("expected CACHE_DIR NAME BATCH_SIZE THREADS EPOCHS");
    let [dir, name, batch_size, threads, epochs] = &arguments[..] else { return Err(usage()) };
    let number = |text: &str| text.parse::<usize>().map_err(|_| usage());
    let mut options = Options::new(number(batch_size)?);
    options.threads = number(threads)?;
    options.io_threads = options.threads;

    let start = Instant::now();
    let dataset = Dataset::new(Cache::open(&[Location::parse(dir)?], name)?)?;
    let rows = number(epochs)? * dataset.rows_per_epoch("train")? as usize;
    let steps = rows.div_ceil(options.batch_size);
    let (mut tokens, mut first_batch) = (0, None);
    let infeed = Infeed::train(&dataset, "train", options)?;
    let started = Instant::now();
    for batch in infeed.take(steps) {
        tokens += std::hint::black_box(batch?).tokens();
        first_batch.get_or_insert_with(|| start.elapsed().as_secs_f64());
    }
    let rate = tokens as f64 / started.elapsed().as_secs_f64();
    println!("{}", json!({"tokens_per_second": rate, "first_batch_seconds": first_batch}));
    Ok(())
}
