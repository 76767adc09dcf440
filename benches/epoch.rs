//! Feeds one epoch of a True/False cache, and prints how well its labels are mixed.
//!
//! The suite runs it as `epoch CACHE_DIR NAME`, and takes the time and the memory.

use std::collections::VecDeque;

use serde_json::json;
use tpuft_pipeline::cache::Cache;
use tpuft_pipeline::infeed::{Dataset, Infeed, Options};
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};

const BATCH_SIZE: usize = 64;
const WINDOW: usize = 2000;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [dir, name] = &arguments[..] else { return Err(Error::usage("expected CACHE_DIR NAME")) };
    let dataset = Dataset::new(Cache::open(&[Location::parse(dir)?], name)?)?;
    let mut true_ids = Vec::new();
    dataset.tokenizer()?.encoder().encode("True", &mut true_ids)?;
    let steps = dataset.rows_per_epoch("train")? as usize / BATCH_SIZE;

    let (mut window, mut in_window) = (VecDeque::new(), 0);
    let (mut examples, mut trues, mut lowest, mut highest) = (0, 0, WINDOW, 0);
    for batch in Infeed::train(&dataset, "train", Options::new(BATCH_SIZE))?.take(steps) {
        let batch = batch?;
        let [ids, segments, positions] =
            ["decoder_target_tokens", "decoder_segment_ids", "decoder_positions"]
                .map(|name| batch.feature(name).expect("every batch has these").values());
        for start in (0..ids.len()).filter(|&at| segments[at] != 0 && positions[at] == 0) {
            let label = usize::from(ids[start] as u32 == true_ids[0]);
            (examples, trues, in_window) = (examples + 1, trues + label, in_window + label);
            window.push_back(label);
            if window.len() == WINDOW {
                (lowest, highest) = (lowest.min(in_window), highest.max(in_window));
                in_window -= window.pop_front().unwrap_or(0);
            }
        }
    }
    let share = |part: usize, whole: usize| part as f64 / whole as f64;
    let figures = json!({
        "examples": examples,
        "share": share(trues, examples),
        "window": WINDOW,
        "lowest_share": share(lowest, WINDOW),
        "highest_share": share(highest, WINDOW),
    });
    println!("{figures}");
    Ok(())
}
