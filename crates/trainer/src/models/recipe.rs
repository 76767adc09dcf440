//! The defaults of a run that depend on the model.

use tpuft_pipeline::infeed::SpecAugment;

use crate::nn::Remat;
use crate::optim::{Optimizer, Schedule};

/// What a family of models is usually trained with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recipe {
    pub optimizer: Optimizer,
    /// The peak rate, for that optimizer.
    pub learning_rate: f64,
    pub schedule: Schedule,
    /// `None` leaves it to the schedule.
    pub warmup_steps: Option<u64>,
    pub dropout: f64,
    pub z_loss: f64,
    pub weight_decay: f64,
    pub clip_norm: Option<f64>,
    /// On an accelerator. The CPU has the memory to keep everything.
    pub remat: Remat,
    pub rows_per_device: usize,
    /// The masks on speech.
    pub augment: SpecAugment,
}

impl Recipe {
    /// An optimizer at its usual constant rate, with no regularisation.
    pub(crate) fn new(optimizer: Optimizer) -> Self {
        Self {
            optimizer,
            learning_rate: optimizer.default_rate(),
            schedule: Schedule::Constant,
            warmup_steps: None,
            dropout: 0.0,
            z_loss: 0.0,
            weight_decay: 0.0,
            clip_norm: None,
            remat: Remat::FeedForward,
            rows_per_device: 8,
            augment: SpecAugment::default(),
        }
    }

    /// The peak rate for the optimizer that a run has chosen.
    pub(crate) fn rate_for(&self, optimizer: Optimizer) -> f64 {
        if optimizer == self.optimizer { self.learning_rate } else { optimizer.default_rate() }
    }
}
