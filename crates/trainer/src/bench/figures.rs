//! What a benchmark found. `docs/bench.md` describes it as JSON.

use serde::Serialize;

use crate::choice::choice;
use crate::diagnosis::{Finding, Padding, Stage, Stages, Verdict};
use crate::train::Lap;

/// The timeline has about this many points.
const TIMELINE_POINTS: f64 = 60.0;

choice! {
    /// How a figure came about.
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum Source {
        /// It was timed here.
        Measured = "measured",
        /// The user said so.
        Given = "given",
        /// It was worked out.
        Estimated = "estimated",
    }
}

/// Every figure. Those that need a side which was not measured are `None`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The name of the cache or mixture.
    pub task: String,
    /// The model, as it was named.
    pub model: String,
    /// Rows in the global batch.
    pub batch_size: usize,
    /// Real tokens, or frames and labels, in a mean global batch.
    pub tokens_per_step: f64,
    /// The infeed alone.
    pub infeed: Option<InfeedFigures>,
    /// The step alone.
    pub step: Option<StepFigures>,
    /// The two at once.
    pub together: Option<Together>,
    /// The share of its time that the device waits in a long run: what [`Self::together`] saw, or
    /// what the two rates imply if that is more.
    pub infeed_wait: Option<f64>,
    /// Which of those it is.
    pub infeed_wait_source: Option<Source>,
    /// The share of the step's FLOPs that goes to padding.
    pub padding: f64,
    /// The same in detail.
    pub flops: Flops,
    /// What some TPU hosts could take.
    pub appetites: Vec<Appetite>,
    /// Which side sets the pace.
    pub verdict: Option<Verdict>,
    /// How many batches the infeed makes in the time of one step.
    pub headroom: Option<f64>,
    /// The stage that sets the pace.
    pub limiting_stage: Option<Stage>,
    /// What costs time, the most pressing first.
    pub findings: Vec<Finding>,
}

impl Report {
    /// `peak` is the FLOP/s of all the devices together.
    pub(super) fn set_step(&mut self, step: StepFigures, peak: Option<f64>) {
        self.flops.utilisation =
            peak.map(|peak| self.flops.padding.step_flops / step.seconds / peak);
        self.step = Some(step);
    }
}

/// The infeed of one host, with a consumer that does nothing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct InfeedFigures {
    /// On the threads that a run would use.
    #[serde(flatten)]
    pub rate: Rate,
    /// From before the cache is opened.
    pub first_batch_seconds: f64,
    /// This host's rows of a batch.
    pub rows: usize,
    /// Seconds for each batch.
    pub stages: Stages,
    /// Every thread count that was tried.
    pub by_threads: Vec<Rate>,
    /// Always measured.
    pub source: Source,
}

/// The infeed's speed after its first batch.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Rate {
    /// Its workers.
    pub threads: usize,
    /// Padding does not count.
    pub tokens_per_second: f64,
    /// The mean time from one batch to the next.
    pub batch_seconds: f64,
}

/// The step when it never waits.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepFigures {
    /// The mean, over the buckets as they occur.
    pub seconds: f64,
    /// How that is known.
    pub source: Source,
    /// What it ran on, or was compiled for.
    pub device: Option<String>,
}

/// The infeed feeding the step, or a consumer that keeps the step's pace.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Together {
    /// How many steps were timed.
    pub steps: usize,
    /// The share of the time in which there was no batch.
    pub wait: f64,
    /// The median time from the end of a step to the end of the next.
    pub p50_seconds: f64,
    /// The 99th percentile of the same.
    pub p99_seconds: f64,
    /// The second at which each stretch of steps ended, and its wait.
    pub timeline: Vec<(f64, f64)>,
    /// Always measured.
    pub source: Source,
}

impl Together {
    /// There must be a lap.
    pub(super) fn of(laps: &[Lap]) -> Self {
        let mut times: Vec<_> = laps.iter().map(|lap| lap.elapsed.as_secs_f64()).collect();
        let total: f64 = times.iter().sum();
        let (mut timeline, mut now, mut since, mut starved) = (Vec::new(), 0.0, 0.0, 0.0);
        for (index, (lap, time)) in laps.iter().zip(&times).enumerate() {
            (now, starved) = (now + time, starved + lap.starved.as_secs_f64());
            if now - since >= total / TIMELINE_POINTS || index + 1 == laps.len() {
                timeline.push((now, starved / (now - since)));
                (since, starved) = (now, 0.0);
            }
        }
        times.sort_by(f64::total_cmp);
        let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
        Self {
            steps: laps.len(),
            wait: laps.iter().map(|lap| lap.starved.as_secs_f64()).sum::<f64>() / total,
            p50_seconds: percentile(50),
            p99_seconds: percentile(99),
            timeline,
            source: Source::Measured,
        }
    }
}

/// The step's work, counted from its graph.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Flops {
    /// How much there is, and how much of it is padding.
    #[serde(flatten)]
    pub padding: Padding,
    /// The step's FLOP/s, padding included, over the devices' peak, where that is known.
    pub utilisation: Option<f64>,
    /// Always estimated.
    pub source: Source,
}

/// The most that one host's TPUs could take of this data, with this model.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Appetite {
    /// The slice, such as `v6e-8`.
    pub target: String,
    /// Real tokens a second at its peak FLOP/s, which no step reaches.
    pub tokens_per_second: f64,
    /// Always estimated.
    pub source: Source,
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn one_stall_in_fifty_steps_shows_in_the_tail_and_on_the_timeline() {
        let lap = |number| {
            let starved = Duration::from_secs(if number == 10 { 50 } else { 0 });
            Lap { elapsed: Duration::from_secs(1) + starved, starved, ..Lap::default() }
        };
        let together = Together::of(&(0..50).map(lap).collect::<Vec<_>>());
        assert_eq!((together.wait, together.p50_seconds, together.p99_seconds), (0.5, 1.0, 51.0));
        let stalls: Vec<_> = together.timeline.iter().filter(|point| point.1 > 0.0).collect();
        assert_eq!(stalls, [&(61.0, 50.0 / 51.0)]);
        assert_eq!(together.timeline.last(), Some(&(100.0, 0.0)));
    }
}
