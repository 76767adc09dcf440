//! The measurements. Each starts its clock after a warm-up.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use tpuft_pipeline::Result;
use tpuft_pipeline::infeed::{self, Batch, Dataset, Infeed, Reading};
use tpuft_pipeline::progress::{Bar, Sink, Unit};

use super::{Rate, Together};
use crate::diagnosis::Fill;
use crate::train::{Lap, Rig};

/// However slow the step, this many are timed for each bucket.
const FEWEST_STEPS: usize = 3;
/// However slow the infeed, this many are read for each bucket, to see how full they are.
const FEWEST_BATCHES: u64 = 8;
/// The paced consumer takes batches this many steps early, as a run keeps them on the device.
const AHEAD: u32 = 2;

#[derive(Clone, Copy)]
pub(super) struct Timer<'a> {
    pub dataset: &'a Dataset,
    pub duration: Duration,
    pub sink: &'a dyn Sink,
}

/// The infeed with a consumer that does nothing.
pub(super) struct Drained {
    pub rate: Rate,
    pub first_batch: Duration,
    pub reading: Reading,
    pub fill: Fill,
}

fn next(infeed: &mut Infeed) -> Result<Batch> {
    infeed.next().expect("training batches end only after an error")
}

impl Timer<'_> {
    fn announce(&self, what: &str) -> Box<dyn Bar> {
        self.sink.bar(&format!("timing {what}"), Unit::Count, None)
    }

    pub(super) fn drain(&self, feed: &infeed::Options) -> Result<Drained> {
        let _bar = self.announce(&format!("the infeed with --threads {}", feed.threads));
        let started = Instant::now();
        let mut infeed = Infeed::train(self.dataset, "train", feed.clone())?;
        let (mut fill, mut tokens, mut batches) = (Fill::new(self.dataset), 0, 0_u64);
        let fewest = FEWEST_BATCHES * self.dataset.buckets().len() as u64;
        next(&mut infeed)?;
        let (first_batch, before, start) =
            (started.elapsed(), infeed.meter().read(), Instant::now());
        while batches < fewest || start.elapsed() < self.duration {
            let batch = next(&mut infeed)?;
            fill.add(&batch);
            (tokens, batches) = (tokens + batch.tokens(), batches + 1);
        }
        let seconds = start.elapsed().as_secs_f64();
        let rate = Rate {
            threads: feed.threads,
            tokens_per_second: tokens as f64 / seconds,
            batch_seconds: seconds / batches as f64,
        };
        Ok(Drained { rate, first_batch, reading: infeed.meter().read().since(&before), fill })
    }

    /// Feeds a device that is only imagined, and that takes `step` for every batch.
    pub(super) fn paced(&self, feed: &infeed::Options, step: Duration) -> Result<Together> {
        let _bar = self.announce("the infeed at the step's pace");
        let mut infeed = Infeed::train(self.dataset, "train", feed.clone())?;
        next(&mut infeed)?;
        let (start, mut laps) = (Instant::now(), Vec::new());
        // When the device will have finished all that it has been given.
        let mut idle_at = start + step;
        while laps.is_empty() || idle_at - start < self.duration {
            let early = idle_at.saturating_duration_since(Instant::now());
            std::thread::sleep(early.saturating_sub(step * AHEAD));
            // To sleep for too long is not the infeed's fault.
            idle_at = idle_at.max(Instant::now());
            next(&mut infeed)?;
            let starved = idle_at.elapsed();
            idle_at += starved + step;
            laps.push(Lap { elapsed: starved + step, starved, ..Lap::default() });
        }
        Ok(Together::of(&laps))
    }

    /// The mean seconds of a step.
    pub(super) fn step_alone(&self, rig: &mut Rig) -> Result<f64> {
        let _bar = self.announce("the step alone");
        let laps = warm(rig.alone(rig.infeed()?, self.enough())?);
        Ok(mean(&laps, |lap| lap.elapsed))
    }

    /// The real loop, and the mean seconds of a batch's copy to the devices.
    pub(super) fn together(&self, rig: &mut Rig) -> Result<(Together, f64)> {
        let _bar = self.announce("the infeed and the step together");
        let laps = warm(rig.fed(rig.infeed()?, self.enough())?);
        Ok((Together::of(&laps), mean(&laps, |lap| lap.transfer)))
    }

    fn enough(&self) -> impl Fn(&[Lap]) -> bool {
        let (start, duration) = (OnceCell::new(), self.duration);
        let fewest = (1 + FEWEST_STEPS) * self.dataset.buckets().len();
        move |laps| {
            !laps.is_empty()
                && start.get_or_init(Instant::now).elapsed() >= duration
                && laps.len() >= fewest
        }
    }
}

/// Drops the first run of each bucket's program, which is slower.
fn warm(mut laps: Vec<Lap>) -> Vec<Lap> {
    let mut seen = std::collections::BTreeSet::new();
    laps.retain(|lap| !seen.insert(lap.bucket));
    laps
}

fn mean(laps: &[Lap], time: fn(&Lap) -> Duration) -> f64 {
    laps.iter().map(time).sum::<Duration>().as_secs_f64() / laps.len() as f64
}
