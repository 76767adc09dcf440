//! Optimizers and learning-rate schedules.
//!
//! Whatever depends on the step alone is computed on the host, in `f64`, and passed in as a few
//! coefficients. So one compiled step serves every rate and schedule.

mod adafactor;
mod adam;
mod schedule;

pub(crate) use self::adafactor::Adafactor;
use self::adam::Adam;
pub(crate) use self::schedule::LearningRate;
pub use self::schedule::Schedule;
use crate::choice::choice;
use crate::graph::Tensor;
use crate::nn::Parameter;

choice! {
    /// How gradients become updates.
    pub enum Optimizer {
        /// Adafactor as T5 uses it: factored, scaled by each tensor's size, with no momentum.
        Adafactor = "adafactor",
        /// Adam with decoupled weight decay.
        AdamW = "adamw",
        /// Plain gradient descent.
        Sgd = "sgd",
        /// Adam with betas 0.9 and 0.98 and epsilon 1e-9, for training from scratch.
        Adam = "adam",
    }
}

impl Optimizer {
    pub(crate) fn rule(self) -> Box<dyn Rule> {
        match self {
            Self::Adafactor => Box::new(Adafactor::default()),
            Self::AdamW => Box::new(Adam::PYTORCH),
            Self::Adam => Box::new(Adam::TRANSFORMER),
            Self::Sgd => Box::new(Sgd),
        }
    }

    /// A rate that usually works: for `Adam` from scratch after a warm-up, and otherwise to fine-tune.
    pub(crate) fn default_rate(self) -> f64 {
        match self {
            Self::Adafactor => 1e-3,
            Self::AdamW => 1e-4,
            Self::Adam => 2e-3,
            Self::Sgd => 1e-2,
        }
    }
}

/// An optimizer's arithmetic on one parameter.
pub(crate) trait Rule: Send + Sync {
    /// The state that it keeps for a parameter, which starts at zero. Checkpoints store a slot
    /// under the parameter's name followed by the slot's.
    fn slots(&self, parameter: &Parameter) -> Vec<Parameter>;

    /// What [`Self::direction`] needs to know about the number of updates made so far.
    fn coefficients(&self, updates: u64) -> Vec<f64>;

    /// What to subtract from `parameter`, for a learning rate of 1. Updates `slots`.
    fn direction<'g>(
        &self,
        parameter: Tensor<'g>,
        gradient: Tensor<'g>,
        slots: &mut [Tensor<'g>],
        coefficients: &[Tensor<'g>],
    ) -> Tensor<'g>;
}

/// A slot of the parameter's own shape.
fn slot(parameter: &Parameter, name: &str) -> Parameter {
    Parameter { name: format!("{}/{name}", parameter.name), ..parameter.clone() }
}

struct Sgd;

impl Rule for Sgd {
    fn slots(&self, _: &Parameter) -> Vec<Parameter> {
        Vec::new()
    }

    fn coefficients(&self, _: u64) -> Vec<f64> {
        Vec::new()
    }

    fn direction<'g>(
        &self,
        _: Tensor<'g>,
        gradient: Tensor<'g>,
        _: &mut [Tensor<'g>],
        _: &[Tensor<'g>],
    ) -> Tensor<'g> {
        gradient
    }
}
