//! Adafactor (Shazeer and Stern, 2018), with the settings that T5 was trained with.

use super::{Rule, slot};
use crate::graph::Tensor;
use crate::nn::Parameter;

const DECAY_EXPONENT: f64 = 0.8;
/// Added to squared gradients, so that a gradient of zero gives an update of zero.
const EPSILON: f64 = 1e-30;
/// The least scale of an update, so that a parameter of zeros can move.
const LEAST_SCALE: f64 = 1e-3;

pub(crate) struct Adafactor {
    /// A tensor is factored when two of its dimensions are at least this large.
    pub least_factored: usize,
}

impl Default for Adafactor {
    fn default() -> Self {
        Self { least_factored: 128 }
    }
}

impl Adafactor {
    /// The largest axis and the second largest, if the tensor is factored.
    fn factored_axes(&self, dims: &[usize]) -> Option<[usize; 2]> {
        let mut axes: Vec<_> = (0..dims.len()).collect();
        axes.sort_by_key(|&axis| dims[axis]);
        let &[.., second, largest] = &axes[..] else { return None };
        (dims[second] >= self.least_factored).then_some([largest, second])
    }
}

impl Rule for Adafactor {
    fn slots(&self, parameter: &Parameter) -> Vec<Parameter> {
        let Some([largest, second]) = self.factored_axes(&parameter.dims) else {
            return vec![slot(parameter, "square")];
        };
        let mean_over = |axis: usize, name: &str| {
            let mut slot = slot(parameter, name);
            slot.dims.remove(axis);
            Parameter { sharding: slot.sharding.without(axis), ..slot }
        };
        vec![mean_over(largest, "square_row"), mean_over(second, "square_column")]
    }

    /// The weight of this step in the running means.
    fn coefficients(&self, updates: u64) -> Vec<f64> {
        vec![(updates as f64 + 1.0).powf(-DECAY_EXPONENT)]
    }

    fn direction<'g>(
        &self,
        parameter: Tensor<'g>,
        gradient: Tensor<'g>,
        slots: &mut [Tensor<'g>],
        coefficients: &[Tensor<'g>],
    ) -> Tensor<'g> {
        let blend = |old: Tensor<'g>, new| old * (-coefficients[0] + 1) + coefficients[0] * new;
        let square = gradient.square() + EPSILON;
        let update = match self.factored_axes(&gradient.dims()) {
            Some([largest, second]) => {
                slots[0] = blend(slots[0], square.mean(largest));
                slots[1] = blend(slots[1], square.mean(second));
                let row = slots[0].unsqueeze(largest);
                let row = row / row.mean(second).unsqueeze(second);
                gradient * row.rsqrt() * slots[1].rsqrt().unsqueeze(second)
            }
            None => {
                slots[0] = blend(slots[0], square);
                gradient * slots[0].rsqrt()
            }
        };
        update * (rms(parameter).maximum(LEAST_SCALE) / rms(update).maximum(1))
    }
}

fn rms(x: Tensor) -> Tensor {
    (x.square().sum_all() / x.shape().elements() as f64).sqrt()
}
