//! Where a run's time goes.

use std::fmt;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::feed::Inputs;

/// One step's work, and the time from the end of the step before to its own.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lap {
    pub bucket: usize,
    pub tokens: f64,
    pub elapsed: Duration,
    /// The part of `elapsed` in which the device had no step to run, for want of a batch.
    pub starved: Duration,
    /// How long its batch took to reach the device, which overlaps earlier steps.
    pub transfer: Duration,
}

/// The sum of a stretch of laps. Evaluation and saving are not part of it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub steps: u64,
    tokens: f64,
    pub elapsed: Duration,
    pub starved: Duration,
    pub transfer: Duration,
}

impl Span {
    pub(super) fn add(&mut self, lap: Lap) {
        self.steps += 1;
        self.tokens += lap.tokens;
        self.elapsed += lap.elapsed;
        self.starved += lap.starved;
        self.transfer += lap.transfer;
    }

    pub(super) fn tokens_per_second(&self) -> f64 {
        self.tokens / self.seconds()
    }

    pub(super) fn infeed_wait(&self) -> f64 {
        self.starved.as_secs_f64() / self.seconds()
    }

    fn seconds(&self) -> f64 {
        self.elapsed.as_secs_f64().max(1e-9)
    }
}

/// Cuts time into one [`Lap`] for each step.
pub(super) struct Meter {
    since: Instant,
    starved: Duration,
}

impl Meter {
    /// Starts the clock, at the beginning or after a pause.
    pub(super) fn start() -> Self {
        Self { since: Instant::now(), starved: Duration::ZERO }
    }

    /// Runs `wait`, and counts its time as starvation.
    pub(super) fn starve<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        timed(&mut self.starved, wait)
    }

    /// Ends the lap of a step that has just finished.
    pub(super) fn lap(&mut self, &Inputs { bucket, tokens, transfer, .. }: &Inputs) -> Lap {
        let Self { since, starved } = std::mem::replace(self, Self::start());
        Lap { bucket, tokens, elapsed: self.since - since, starved, transfer }
    }
}

/// Runs `work`, and adds its time to `total`.
fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}

/// The wall time of a run's parts, in seconds. They do not overlap.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Seconds {
    /// Opening the model, compiling the step and loading the weights.
    pub starting: f64,
    /// The device running steps.
    pub stepping: f64,
    /// The device waiting for a batch.
    pub waiting: f64,
    /// Evaluating and writing samples, with their compilations.
    pub evaluating: f64,
    /// Copying checkpoints off the device, and waiting for an earlier or the last one to be written.
    pub saving: f64,
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            ("starting", self.starting),
            ("steps", self.stepping),
            ("waiting for batches", self.waiting),
            ("evaluating", self.evaluating),
            ("saving", self.saving),
        ];
        let total: f64 = parts.iter().map(|part| part.1).sum();
        let share = |(name, seconds)| format!("{:.0}% {name}", 100.0 * seconds / total.max(1e-9));
        write!(f, "{total:.1} s: {}", parts.map(share).join(", "))
    }
}
