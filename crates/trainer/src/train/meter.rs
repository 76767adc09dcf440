//! Where a run's time goes.

use std::time::{Duration, Instant};

/// Work and time over a stretch of steps. Evaluation and saving are not part of it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    tokens: f64,
    elapsed: Duration,
    /// The part of `elapsed` in which the device had no step to run, for want of a batch.
    starved: Duration,
}

impl Span {
    pub(super) fn add(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.elapsed += other.elapsed;
        self.starved += other.starved;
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

/// Cuts time into one [`Span`] for each step.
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
        let start = Instant::now();
        let result = wait();
        self.starved += start.elapsed();
        result
    }

    /// Ends the span of a step that has just finished.
    pub(super) fn lap(&mut self, tokens: f64) -> Span {
        let last = std::mem::replace(self, Self::start());
        Span { tokens, elapsed: self.since - last.since, starved: last.starved }
    }
}
