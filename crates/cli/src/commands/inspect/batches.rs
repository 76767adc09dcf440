//! `inspect --batches`: the steps of a run, as the trainer gets them.

use std::ops::Range;
use std::str::FromStr;

use serde::ser::{Serialize, SerializeMap, Serializer};
use tpuft_pipeline::infeed::{Batch, Dataset, Dtype, Infeed, Options};
use tpuft_pipeline::{Error, Result};

use crate::output::Output;

/// One of several hosts that share each batch.
#[derive(Clone, Copy)]
pub(super) struct Host {
    index: usize,
    count: usize,
}

impl FromStr for Host {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match pair(text, "/") {
            Some((index, count)) if index < count => Ok(Self { index, count }),
            _ => Err("expected I/N with I from 0 to N - 1, as in 0/8"),
        }
    }
}

pub(super) fn parse_steps(text: &str) -> Result<Range<u64>, &'static str> {
    match pair(text, "..") {
        Some((start, end)) if start <= end => Ok(start..end),
        _ => Err("expected A..B with A at most B, as in 0..10"),
    }
}

fn pair<T: FromStr>(text: &str, separator: &str) -> Option<(T, T)> {
    let (first, second) = text.split_once(separator)?;
    Some((first.parse().ok()?, second.parse().ok()?))
}

pub(super) fn options(
    batch_size: usize,
    seed: u64,
    host: Option<Host>,
    first_step: u64,
) -> Result<Options> {
    let Host { index, count } = host.unwrap_or(Host { index: 0, count: 1 });
    let share = batch_size / count;
    if share * count != batch_size {
        let below = if share == 0 { String::new() } else { format!("{} or ", share * count) };
        let above = (share + 1).saturating_mul(count);
        return Err(Error::usage(format!(
            "a batch of {batch_size} rows does not divide among {count} hosts"
        ))
        .with_hint(format!("use --batch-size {below}{above}")));
    }
    let mut options = Options::new(batch_size);
    options.seed = seed;
    options.first_step = first_step;
    options.rows = index * share..(index + 1) * share;
    // Printing is far slower than assembling, and this way only the blocks asked for are read.
    options.threads = 0;
    Ok(options)
}

pub(super) fn print(
    dataset: &Dataset,
    split: &str,
    options: Options,
    end: u64,
    output: &Output,
) -> Result<()> {
    let steps = options.first_step..end;
    let infeed = Infeed::train(dataset, split, options)?;
    let is_speech = dataset.speech().is_some();
    steps
        .zip(infeed)
        .try_for_each(|(_, batch)| output.json_line(&Line { batch: batch?, is_speech }))
}

struct Line {
    batch: Batch,
    is_speech: bool,
}

impl Serialize for Line {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("step", &self.batch.step())?;
        if self.is_speech {
            map.serialize_entry("bucket", &self.batch.bucket())?;
        }
        for feature in self.batch.features() {
            let (name, dims) = (feature.name(), feature.dims());
            match feature.dtype() {
                Dtype::I32 => {
                    map.serialize_entry(
                        name,
                        &feature.values().chunks(dims[1]).collect::<Vec<_>>(),
                    )?;
                }
                Dtype::F32 => {
                    let frames: Vec<_> = feature.floats().chunks(dims[2]).collect();
                    map.serialize_entry(name, &frames.chunks(dims[1]).collect::<Vec<_>>())?;
                }
            }
        }
        map.end()
    }
}
