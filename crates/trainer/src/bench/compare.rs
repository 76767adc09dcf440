//! What the cache buys: each of its choices beside the alternative, on one thread.

use std::time::{Duration, Instant};

use serde::Serialize;
use tpuft_pipeline::Result;
use tpuft_pipeline::cache::Split;
use tpuft_pipeline::infeed::{self, Dataset, Infeed};

use super::{Report, Source};

/// The data of a benchmark, built again on the local disk.
#[derive(Clone, Debug)]
pub struct Copies {
    /// Compressed.
    pub zstd: Dataset,
    /// Not compressed.
    pub plain: Dataset,
    /// How long one thread took to build `plain` from its sources.
    pub build_time: Duration,
}

/// Two ways to do one thing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// Their names.
    pub ways: [&'static str; 2],
    /// A figure for each.
    pub values: [f64; 2],
    /// What the figures count.
    pub unit: &'static str,
    /// How they came about.
    pub source: Source,
}

/// Times each way for `duration`, on batches of the size that `report` is for.
pub fn compare(report: &Report, copies: &Copies, duration: Duration) -> Result<Vec<Comparison>> {
    let rate = |dataset, map| first_epochs(dataset, report.batch_size, map, duration);
    let (zstd, mapped) = (rate(&copies.zstd, true)?, rate(&copies.plain, true)?);
    let streamed = rate(&copies.plain, false)?;

    let tokens = |split: &Split| split.statistics().iter().map(|feature| feature.tokens).sum();
    let built = copies.build_time.as_secs_f64() / sum(&copies.plain, None, tokens);
    let on_the_fly = 1.0 / (built + 1.0 / mapped);
    let train = |count| sum(&copies.plain, Some("train"), count);
    let segments = train(|split| split.statistics()[0].histogram.values().sum());
    let unpacked = report.tokens_per_step * train(Split::rows) / segments;
    let bytes = [&copies.plain, &copies.zstd];
    let bytes = bytes.map(|copy| sum(copy, None, Split::bytes) / sum(copy, None, tokens));

    let (speed, measured) = ("tokens/s", Source::Measured);
    let rows = [
        (["on the fly", "cached"], [on_the_fly, zstd], speed, measured),
        (
            ["unpacked", "packed"],
            [unpacked, report.tokens_per_step],
            "tokens/step",
            Source::Estimated,
        ),
        (["uncompressed", "zstd"], [mapped, zstd], speed, measured),
        (["uncompressed", "zstd"], bytes, "bytes/token", measured),
        (["streamed", "mapped"], [streamed, mapped], speed, measured),
    ];
    Ok(rows.map(|(ways, values, unit, source)| Comparison { ways, values, unit, source }).into())
}

/// A count over one split of every cache, or over all splits.
fn sum(dataset: &Dataset, name: Option<&str>, count: fn(&Split) -> u64) -> f64 {
    let splits = dataset.caches().iter().flat_map(|cache| cache.splits());
    let splits = splits.filter(|split| name.is_none_or(|name| split.name() == name));
    splits.map(count).sum::<u64>() as f64
}

/// Tokens a second. A small cache stays decoded in memory, so each epoch gets a new infeed.
fn first_epochs(dataset: &Dataset, batch_size: usize, map: bool, time: Duration) -> Result<f64> {
    let mut feed = infeed::Options::new(batch_size);
    (feed.threads, feed.map) = (0, map);
    let steps = (dataset.rows_per_epoch("train")? as usize).div_ceil(batch_size);
    let (start, mut tokens) = (Instant::now(), 0);
    loop {
        for batch in Infeed::train(dataset, "train", feed.clone())?.take(steps) {
            tokens += batch?.tokens();
            if start.elapsed() >= time {
                return Ok(tokens as f64 / start.elapsed().as_secs_f64());
            }
        }
    }
}
