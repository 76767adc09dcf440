//! Adam, with PyTorch's default constants. The step applies the weight decay.

use super::{Rule, slot};
use crate::graph::Tensor;
use crate::nn::Parameter;

const BETA_1: f64 = 0.9;
const BETA_2: f64 = 0.999;
const EPSILON: f64 = 1e-8;

pub(super) struct AdamW;

impl Rule for AdamW {
    fn slots(&self, parameter: &Parameter) -> Vec<Parameter> {
        vec![slot(parameter, "mean"), slot(parameter, "square")]
    }

    /// The factors that undo each average's start at zero.
    fn coefficients(&self, updates: u64) -> Vec<f64> {
        [BETA_1, BETA_2].map(|beta| 1.0 / (1.0 - beta.powf(updates as f64 + 1.0))).to_vec()
    }

    fn direction<'g>(
        &self,
        _: Tensor<'g>,
        gradient: Tensor<'g>,
        slots: &mut [Tensor<'g>],
        unbias: &[Tensor<'g>],
    ) -> Tensor<'g> {
        slots[0] = slots[0] * BETA_1 + gradient * (1.0 - BETA_1);
        slots[1] = slots[1] * BETA_2 + gradient.square() * (1.0 - BETA_2);
        slots[0] * unbias[0] / ((slots[1] * unbias[1]).sqrt() + EPSILON)
    }
}
