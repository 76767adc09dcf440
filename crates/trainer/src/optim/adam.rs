//! Adam (Kingma and Ba, 2015). The step applies the weight decay.

use super::{Rule, slot};
use crate::graph::Tensor;
use crate::nn::Parameter;

pub(super) struct Adam {
    betas: [f64; 2],
    epsilon: f64,
}

impl Adam {
    pub(super) const PYTORCH: Self = Self { betas: [0.9, 0.999], epsilon: 1e-8 };
    pub(super) const TRANSFORMER: Self = Self { betas: [0.9, 0.98], epsilon: 1e-9 };
}

impl Rule for Adam {
    fn slots(&self, parameter: &Parameter) -> Vec<Parameter> {
        vec![slot(parameter, "mean"), slot(parameter, "square")]
    }

    /// The factors that undo each average's start at zero.
    fn coefficients(&self, updates: u64) -> Vec<f64> {
        self.betas.map(|beta| 1.0 / (1.0 - beta.powf(updates as f64 + 1.0))).to_vec()
    }

    fn direction<'g>(
        &self,
        _: Tensor<'g>,
        gradient: Tensor<'g>,
        slots: &mut [Tensor<'g>],
        unbias: &[Tensor<'g>],
    ) -> Tensor<'g> {
        let [first, second] = self.betas;
        slots[0] = slots[0] * first + gradient * (1.0 - first);
        slots[1] = slots[1] * second + gradient.square() * (1.0 - second);
        slots[0] * unbias[0] / ((slots[1] * unbias[1]).sqrt() + self.epsilon)
    }
}
