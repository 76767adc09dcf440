//! The infeed over small caches that are written row by row.

mod batches;
mod copies;
mod mixtures;
mod order;
mod speech;

use std::path::{Path, PathBuf};

use super::*;
use crate::cache::testing::{Draft, Example as Stored};
use crate::store::Location;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(name)
}

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, draft: &Draft) -> Cache {
        draft.write(&Location::from(self.0.path()), name)
    }

    fn dataset(&self, draft: &Draft) -> Dataset {
        Dataset::new(self.write("only", draft)).unwrap()
    }
}

fn stored(index: u64, ids: &[&[u32]]) -> Stored {
    Stored { index, ids: ids.iter().map(|ids| ids.to_vec()).collect(), ..Stored::default() }
}

/// A draft with the tests' tokenizer.
fn draft(features: &[(&str, usize)], shards: Vec<Vec<Vec<Stored>>>) -> Draft {
    let mut draft = Draft::new(features, shards);
    draft.tokenizer.1 = std::fs::read(fixture("tokenizer/spiece.model")).unwrap();
    draft
}

/// Shards of the given sizes, whose rows hold one example each. Its first input is its number,
/// counted from `first`.
fn numbered(first: u32, shards: &[usize]) -> Draft {
    let mut rows = (first..).map(|number| vec![stored(number.into(), &[&[number, 1], &[7, 1]])]);
    let shards = shards.iter().map(|&size| rows.by_ref().take(size).collect()).collect();
    draft(&[("inputs", 4), ("targets", 2)], shards)
}

fn inline(batch_size: usize) -> Options {
    Options { threads: 0, ..Options::new(batch_size) }
}

fn batches(dataset: &Dataset, options: Options, steps: usize) -> Vec<Batch> {
    Infeed::train(dataset, "train", options).unwrap().take(steps).map(Result::unwrap).collect()
}

fn rows(batch: &Batch, name: &str) -> Vec<Vec<i32>> {
    (0..batch.rows()).map(|row| batch.feature(name).unwrap().row(row).to_vec()).collect()
}

/// The numbers of the rows of [`numbered`] caches, batch after batch.
fn numbers(dataset: &Dataset, options: Options, steps: usize) -> Vec<i32> {
    let batches = batches(dataset, options, steps);
    batches.iter().flat_map(|batch| rows(batch, "encoder_input_tokens")).map(|row| row[0]).collect()
}

/// Checks that hosts, threads and seeks all give the batches of one plain pass.
fn check_all_ways_agree(dataset: &Dataset, batch_size: usize, steps: usize) {
    let base = Options { seed: 5, ..inline(batch_size) };
    let whole = batches(dataset, base.clone(), steps);
    for (threads, io_threads) in [(1, 0), (3, 2)] {
        assert_eq!(batches(dataset, Options { threads, io_threads, ..base.clone() }, steps), whole);
    }
    for first in 0..steps {
        let resumed = batches(dataset, Options { first_step: first as u64, ..base.clone() }, 2);
        assert!(resumed.iter().zip(&whole[first..]).all(|(a, b)| a == b), "from step {first}");
    }
    for hosts in (2..=batch_size.min(12)).filter(|&hosts| batch_size.is_multiple_of(hosts)) {
        let size = batch_size / hosts;
        for share in (0..hosts).map(|host| host * size..(host + 1) * size) {
            let own = batches(dataset, Options { rows: share.clone(), ..base.clone() }, steps);
            for (own, whole) in own.iter().zip(&whole) {
                assert_eq!(own.bucket(), whole.bucket());
                for (own, whole) in own.features().iter().zip(whole.features()) {
                    let row = whole.bytes().len() / batch_size;
                    assert_eq!(own.bytes()[..], whole.bytes()[share.start * row..share.end * row]);
                }
            }
        }
    }
}
