//! Losses, as sums that are divided once, after all microbatches and devices.

use crate::array::DType;
use crate::graph::Tensor;

/// Three `f32` scalars.
#[derive(Clone, Copy)]
pub(crate) struct Loss<'g> {
    /// The loss that is reported, summed over the batch.
    pub sum: Tensor<'g>,
    /// What is minimised besides, but not reported, summed likewise.
    pub penalty: Tensor<'g>,
    /// What the sums are divided by.
    pub weight: Tensor<'g>,
}

/// Cross-entropy of `f32` logits `[rows, length, vocabulary]` against `targets`, where `weights`
/// is not zero. The penalty is `z_loss` times the squared log normaliser.
pub(crate) fn cross_entropy<'g>(
    logits: Tensor<'g>,
    targets: Tensor<'g>,
    weights: Tensor<'g>,
    z_loss: f64,
) -> Loss<'g> {
    let largest = logits.max(2).stop_gradient();
    let log_normaliser = (logits - largest.unsqueeze(2)).exp().sum(&[2]).log() + largest;
    // A masked sum fuses with the lines above and splits over the vocabulary; a gather would not.
    let is_target = logits.graph().iota(&logits.dims(), 2).equal(targets.unsqueeze(2));
    let target_logit = is_target.select(logits, 0).sum(&[2]);
    let weights = weights.cast(DType::F32);
    Loss {
        sum: ((log_normaliser - target_logit) * weights).sum_all(),
        penalty: (log_normaliser.square() * weights).sum_all() * z_loss,
        weight: weights.sum_all(),
    }
}
