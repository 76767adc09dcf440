//! The learning rate as a function of the step.

use crate::choice::choice;

choice! {
    /// How the learning rate falls after it has warmed up.
    pub enum Schedule {
        /// It stays at its peak.
        Constant = "constant",
        /// In a straight line, to zero at the end of the run.
        Linear = "linear",
        /// Along half a cosine, to zero at the end of the run.
        Cosine = "cosine",
        /// With the inverse square root of the step.
        InverseSqrt = "inverse-sqrt",
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LearningRate {
    pub peak: f64,
    pub schedule: Schedule,
    pub warmup_steps: u64,
    pub total_steps: u64,
}

impl LearningRate {
    /// The rate of update number `step`, counting from 1. It is never zero within the run, so no
    /// step is wasted.
    pub(crate) fn at(&self, step: u64) -> f64 {
        let (step, warmup) = (step as f64, self.warmup_steps as f64);
        if step <= warmup {
            return self.peak * step / warmup;
        }
        let done = (step - 1.0 - warmup) / (self.total_steps as f64 - warmup);
        self.peak
            * match self.schedule {
                Schedule::Constant => 1.0,
                Schedule::Linear => 1.0 - done,
                Schedule::Cosine => 0.5 * (1.0 + (std::f64::consts::PI * done).cos()),
                Schedule::InverseSqrt => (warmup.max(1.0) / step).sqrt(),
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_schedule_warms_up_and_then_falls_its_own_way() {
        for (schedule, expected) in [
            (Schedule::Constant, [1.0, 2.0, 2.0, 2.0, 2.0, 2.0]),
            (Schedule::Linear, [1.0, 2.0, 2.0, 1.5, 1.0, 0.5]),
            (Schedule::Cosine, [1.0, 2.0, 2.0, 1.707, 1.0, 0.293]),
            (Schedule::InverseSqrt, [1.0, 2.0, 1.633, 1.414, 1.265, 1.155]),
        ] {
            let rate = LearningRate { peak: 2.0, schedule, warmup_steps: 2, total_steps: 6 };
            for (step, expected) in (1..).zip(expected) {
                assert!((rate.at(step) - expected).abs() < 1e-3, "{schedule} at {step}");
            }
        }
    }
}
