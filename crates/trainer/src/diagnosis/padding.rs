//! The share of a step's FLOPs that goes to padding.
//!
//! The step is counted three times: as it is, with inputs no longer than a row's real ones, and with
//! targets cut likewise. That needs no knowledge of the model.

use serde::Serialize;
use tpuft_pipeline::Result;
use tpuft_pipeline::infeed::{Batch, Dataset};

/// How much of some batches was real, bucket by bucket.
#[derive(Clone, Debug)]
pub(crate) struct Fill {
    pub(super) buckets: Vec<Bucket>,
    pub(super) is_packed: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Bucket {
    pub lengths: (Option<usize>, usize),
    pub rows: usize,
    /// Real positions of the inputs and of the targets, over all `rows`.
    pub real: (usize, usize),
}

impl Fill {
    pub(crate) fn new(dataset: &Dataset) -> Self {
        let lengths =
            dataset.buckets().into_iter().map(|lengths| (lengths.inputs, lengths.targets));
        let buckets = lengths.map(|lengths| Bucket { lengths, rows: 0, real: (0, 0) }).collect();
        Self { buckets, is_packed: dataset.frame_width().is_none() }
    }

    pub(crate) fn add(&mut self, batch: &Batch) {
        let bucket = &mut self.buckets[batch.bucket()];
        bucket.rows += batch.rows();
        bucket.real.0 += batch.encoder_tokens();
        bucket.real.1 += batch.decoder_tokens();
    }

    /// The mean over the rows seen of a figure of their buckets.
    fn mean(&self, figure: impl Fn(&Bucket) -> f64) -> f64 {
        let seen = self.buckets.iter().filter(|bucket| bucket.rows > 0);
        let rows: usize = seen.clone().map(|bucket| bucket.rows).sum();
        seen.map(|bucket| figure(bucket) * bucket.rows as f64).sum::<f64>() / rows.max(1) as f64
    }
}

/// Where the FLOPs of a mean step go.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Padding {
    /// The matrix products of one step over all devices, without any that are recomputed.
    pub step_flops: f64,
    /// `None` for a model that has no inputs.
    pub encoder: Option<Side>,
    /// The targets' side.
    pub decoder: Side,
    /// Text is packed into rows, whereas clips are sorted into buckets.
    #[serde(skip)]
    pub(super) is_packed: bool,
}

/// The padding of the inputs, or of the targets.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Side {
    /// The length of the longest bucket.
    pub length: usize,
    /// Real positions over all positions.
    pub fill: f64,
    /// The share of the whole step's FLOPs that this side's padding takes.
    pub flops_share: f64,
}

impl Padding {
    /// `flops` counts a step whose rows have the given lengths of inputs and targets. `fill` must
    /// have seen a batch.
    pub(crate) fn count(
        fill: &Fill,
        flops: impl Fn(Option<usize>, usize) -> Result<f64>,
    ) -> Result<Self> {
        let rows = fill.buckets.iter().map(|bucket| bucket.rows).sum::<usize>() as f64;
        let mut means = [0.0; 3];
        for bucket in fill.buckets.iter().filter(|bucket| bucket.rows > 0) {
            let per_row = |real: usize| ((real + bucket.rows / 2) / bucket.rows).max(1);
            let (inputs, targets) = bucket.lengths;
            let real_inputs = inputs.map(|_| per_row(bucket.real.0));
            let whole = flops(inputs, targets)?;
            let cut = if real_inputs == inputs { whole } else { flops(real_inputs, targets)? };
            let real_targets = per_row(bucket.real.1);
            let real =
                if real_targets == targets { cut } else { flops(real_inputs, real_targets)? };
            for (mean, count) in means.iter_mut().zip([whole, cut, real]) {
                *mean += count * bucket.rows as f64 / rows;
            }
        }
        let [whole, cut, real] = means;
        let side = |of: fn(&Bucket) -> (usize, usize), flops: f64| Side {
            length: fill.buckets.iter().map(|bucket| of(bucket).0).max().unwrap_or(0),
            fill: fill.mean(|b| of(b).1 as f64 / b.rows as f64) / fill.mean(|b| of(b).0 as f64),
            flops_share: flops / whole,
        };
        let encoder = side(|b| (b.lengths.0.unwrap_or(0), b.real.0), whole - cut);
        let decoder = side(|b| (b.lengths.1, b.real.1), cut - real);
        let encoder = (encoder.length > 0).then_some(encoder);
        Ok(Self { step_flops: whole, encoder, decoder, is_packed: fill.is_packed })
    }

    /// The share of the FLOPs that padding takes on both sides.
    pub fn share(&self) -> f64 {
        self.encoder.map_or(0.0, |side| side.flops_share) + self.decoder.flops_share
    }
}
