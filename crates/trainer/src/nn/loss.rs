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
    // A masked sum splits over the vocabulary; a gather would not.
    let target_logits = is_target(logits, targets).select(logits, 0).sum(&[2]);
    summed(logits, target_logits, weights, z_loss)
}

/// The same for the logits of `x`, which is `[tokens, width]`, against a `[vocabulary, width]`
/// table that is not split by vocabulary.
///
/// Each target's logit is computed again from its line of the table. The logits then have one
/// reader less, and so can be overwritten, which matters where they are the largest activation.
pub(crate) fn cross_entropy_by_table<'g>(
    x: Tensor<'g>,
    table: Tensor<'g>,
    targets: Tensor<'g>,
    weights: Tensor<'g>,
    z_loss: f64,
) -> Loss<'g> {
    let logits = x.einsum_as(DType::F32, "td,vd->tv", table.cast(x.dtype()));
    let lines = table.gather(targets).cast(x.dtype());
    let values = (x.cast(DType::F32) * lines.cast(DType::F32)).sum(&[1]);
    let target_logits = x.graph().custom_gradient(values, &[logits], |gradient| {
        vec![is_target(logits, targets).select(gradient.unsqueeze(1), 0)]
    });
    summed(logits, target_logits, weights, z_loss)
}

fn is_target<'g>(logits: Tensor<'g>, targets: Tensor<'g>) -> Tensor<'g> {
    let last = targets.rank();
    logits.graph().iota(&logits.dims(), last).equal(targets.unsqueeze(last))
}

fn summed<'g>(
    logits: Tensor<'g>,
    target_logits: Tensor<'g>,
    weights: Tensor<'g>,
    z_loss: f64,
) -> Loss<'g> {
    let (last, weights) = (weights.rank(), weights.cast(DType::F32));
    let largest = logits.max(last).stop_gradient();
    let log_normaliser = (logits - largest.unsqueeze(last)).exp().sum(&[last]).log() + largest;
    Loss {
        sum: ((log_normaliser - target_logits) * weights).sum_all(),
        penalty: (log_normaliser.square() * weights).sum_all() * z_loss,
        weight: weights.sum_all(),
    }
}
