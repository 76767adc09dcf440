//! Warns once if a run is starved of input, and once if it mostly computes padding.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tpuft_pipeline::Result;
use tpuft_pipeline::infeed::{self, Batch, Dataset, Infeed, Reading};
use tpuft_pipeline::progress::Sink;

use super::meter::{Lap, Span};
use super::step::Step;
use crate::diagnosis::{Evidence, Fill, Padding, Setup, Stages, diagnose};

/// A stretch is judged once it has this many steps and this much time, so that a hiccup is not.
const STRETCH: (u64, Duration) = (8, Duration::from_secs(2));

/// Rows this full cannot be mostly padding, so their run is spared the traces that count FLOPs.
const FULL_ENOUGH: f64 = 0.8;

pub(super) struct Watch<'a> {
    steps: &'a [Step<'a>],
    setup: Setup,
    stages: infeed::Meter,
    /// The batches that have left the infeed, until their padding is judged.
    fill: Arc<Mutex<Option<Fill>>>,
    /// The stretch so far, and the infeed's counters at its start. The first step is in none.
    stretch: Option<(Span, Reading)>,
    /// The positions of a batch of each bucket.
    sizes: Vec<usize>,
    /// Real positions so far, and all.
    positions: (f64, f64),
    has_starved: bool,
}

impl<'a> Watch<'a> {
    /// Also gives the infeed's batches, which it counts as they pass.
    pub(super) fn new(
        dataset: &Dataset,
        steps: &'a [Step<'a>],
        infeed: Infeed,
        threads: usize,
    ) -> (Self, impl Iterator<Item = Result<Batch>> + Send + use<>) {
        let fill = Arc::new(Mutex::new(Some(Fill::new(dataset))));
        let size =
            |row: infeed::Lengths| steps[0].batch_size * (row.inputs.unwrap_or(0) + row.targets);
        let watch = Self {
            steps,
            setup: Setup::of(dataset, threads),
            stages: infeed.meter(),
            fill: fill.clone(),
            stretch: None,
            sizes: dataset.buckets().into_iter().map(size).collect(),
            positions: (0.0, 0.0),
            has_starved: false,
        };
        let count = move |batch: &Result<Batch>| {
            let mut fill = fill.lock().unwrap_or_else(PoisonError::into_inner);
            if let (Some(fill), Ok(batch)) = (fill.as_mut(), batch) {
                fill.add(batch);
            }
        };
        (watch, infeed.inspect(count))
    }

    /// Takes note of a finished step.
    pub(super) fn observe(&mut self, lap: Lap, is_last: bool, sink: &dyn Sink) -> Result<()> {
        self.positions.0 += lap.tokens;
        self.positions.1 += self.sizes[lap.bucket] as f64;
        let Some((span, start)) = &mut self.stretch else {
            self.stretch = Some((Span::default(), self.stages.read()));
            return if is_last { self.judge_padding(sink) } else { Ok(()) };
        };
        span.add(lap);
        let (span, start) = (*span, *start);
        if span.steps == STRETCH.0 || is_last {
            self.judge_padding(sink)?;
        }
        if span.steps >= STRETCH.0 && span.elapsed >= STRETCH.1 {
            let now = self.stages.read();
            self.stretch = Some((Span::default(), now));
            let transfer = span.transfer.as_secs_f64() / span.steps as f64;
            let stages = Stages::of(&now.since(&start), Some(transfer));
            let (wait, setup) = (span.infeed_wait(), self.setup);
            let evidence = Evidence { wait, stages, setup, ..Evidence::default() };
            self.has_starved = self.has_starved || warn(&evidence, sink);
        }
        Ok(())
    }

    fn judge_padding(&self, sink: &dyn Sink) -> Result<()> {
        let fill = self.fill.lock().unwrap_or_else(PoisonError::into_inner).take();
        let (real, all) = self.positions;
        if let Some(fill) = fill.filter(|_| real < FULL_ENOUGH * all) {
            let flops = |inputs, targets| self.steps[0].flops_at(inputs, targets);
            let padding = Some(Padding::count(&fill, flops)?);
            warn(&Evidence { padding, ..Evidence::default() }, sink);
        }
        Ok(())
    }
}

/// Says whether there was anything to warn of.
fn warn(evidence: &Evidence, sink: &dyn Sink) -> bool {
    let diagnosis = diagnose(evidence);
    if diagnosis.is_wasteful {
        sink.warn(&diagnosis.findings[0].to_string());
    }
    diagnosis.is_wasteful
}
