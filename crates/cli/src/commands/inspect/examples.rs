//! `inspect --examples`: the ids, or frames, of every example.

use serde::Serialize;
use tpuft_pipeline::Result;
use tpuft_pipeline::cache::{Block, Split};
use tpuft_pipeline::infeed::Dataset;
use tpuft_pipeline::schema::{INPUTS, TARGETS, Values};

use crate::output::Output;

/// This many blocks stay in memory while documents are joined, which spares a bucket a request for
/// each piece.
const KEPT_BLOCKS: usize = 1024;

#[derive(Serialize)]
struct Line<'a> {
    /// Only in a mixture.
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<&'a str>,
    index: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    inputs: Option<Inputs>,
    targets: Vec<u32>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Inputs {
    Ids(Vec<u32>),
    /// As stored: not normalised.
    Frames(Vec<Vec<f32>>),
}

pub(super) fn print(dataset: &Dataset, split: &str, output: &Output) -> Result<()> {
    let caches = dataset.caches();
    let splits = caches.iter().map(|cache| cache.split(split)).collect::<Result<Vec<_>>>()?;
    for (cache, split) in caches.iter().zip(splits) {
        let task = (caches.len() > 1).then(|| cache.name());
        let emit =
            |index, inputs, targets| output.json_line(&Line { task, index, inputs, targets });
        if split.features().iter().any(|feature| feature.name == INPUTS) {
            pairs(split, emit)?;
        } else {
            documents(split, |index, targets| emit(index, None, targets))?;
        }
    }
    Ok(())
}

fn ids(split: &Split, block: &Block, name: &str, segment: usize) -> Option<Vec<u32>> {
    let position = split.features().iter().position(|feature| feature.name == name)?;
    block.feature(position).values(segment..segment + 1).to_ids()
}

fn inputs(split: &Split, block: &Block, segment: usize) -> Option<Inputs> {
    let position = split.features().iter().position(|feature| feature.name == INPUTS)?;
    match block.feature(position).values(segment..segment + 1) {
        Values::F16(values) => {
            let frames = values.chunks(split.features()[position].width());
            Some(Inputs::Frames(
                frames.map(|frame| frame.iter().map(|value| value.to_f32()).collect()).collect(),
            ))
        }
        values => values.to_ids().map(Inputs::Ids),
    }
}

fn segments(block: &Block) -> impl Iterator<Item = usize> {
    (0..block.rows()).flat_map(|row| block.segments(row))
}

fn pairs(split: &Split, emit: impl Fn(u64, Option<Inputs>, Vec<u32>) -> Result<()>) -> Result<()> {
    for block in split.scan() {
        let block = block?;
        for segment in segments(&block) {
            let targets = ids(split, &block, TARGETS, segment).unwrap_or_default();
            emit(block.index(segment), inputs(split, &block, segment), targets)?;
        }
    }
    Ok(())
}

/// A long document lies in pieces all over the cache. One pass finds them, and a second joins them.
fn documents(split: &Split, emit: impl Fn(u64, Vec<u32>) -> Result<()>) -> Result<()> {
    let mut reader = split.reader();
    let (mut pieces, mut kept) = (Vec::new(), Vec::new());
    for (number, block) in split.scan().enumerate() {
        let block = block?;
        let place =
            |segment| (block.index(segment), block.offset(segment), number as u32, segment as u32);
        pieces.extend(segments(&block).map(place));
        kept.extend((number < KEPT_BLOCKS).then_some(block));
    }
    pieces.sort_unstable();
    let mut documents: Vec<_> = pieces.chunk_by(|a, b| a.0 == b.0).collect();
    // Short documents that share a block then cost one decoding between them.
    documents.sort_by_key(|pieces| (pieces.len() > 1, pieces[0].2));
    let mut last: Option<(u32, Block)> = None;
    for document in documents {
        let mut targets = Vec::new();
        for &(_, _, number, segment) in document {
            let block = match (last.take(), kept.get(number as usize)) {
                (Some((held, block)), _) if held == number => block,
                (_, Some(block)) => block.clone(),
                _ => reader.read(number as usize)?,
            };
            targets.extend(ids(split, &block, TARGETS, segment as usize).unwrap_or_default());
            last = Some((number, block));
        }
        emit(document[0].0, targets)?;
    }
    Ok(())
}
