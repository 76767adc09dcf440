//! Measures the infeed and the step, apart and together, and says what holds a run back.

mod chips;
mod compare;
mod figures;
mod timing;

use std::sync::Arc;
use std::time::Duration;

use tpuft_pipeline::infeed::{self, Dataset};
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::{Error, Result};

pub use self::compare::{Comparison, Copies, compare};
pub use self::figures::{
    Appetite, Flops, InfeedFigures, Rate, Report, Source, StepFigures, Together,
};
use self::timing::{Drained, Timer};
use crate::choice::choice;
use crate::diagnosis::{self, Evidence, Setup};
pub use crate::diagnosis::{Finding, Padding, Side, Stage, Stages, Verdict};
use crate::models;
use crate::placement::Layout;
use crate::runtime::{Runtime, Target};
use crate::train::step::Step;
use crate::train::{self, Rig};

/// How long batches are read when only their padding is wanted.
const GLANCE: Duration = Duration::from_millis(200);

choice! {
    /// One side of a run, to measure alone.
    pub enum Part {
        /// No device is opened.
        Infeed = "infeed",
        /// The step, on batches that are on the device already.
        Step = "step",
    }
}

/// Where the step's time comes from.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Pace<'a> {
    /// The real step runs on these devices.
    Devices(&'a Runtime),
    /// A consumer takes a batch this often.
    Given(Duration),
    /// Likewise, at libtpu's estimate for this slice.
    Target(&'a Target),
    /// There is none, and so no verdict.
    Unknown,
}

/// What to measure.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The run to stand in for. Unless it sets the threads, several counts are tried.
    pub run: train::Options,
    /// The default is both sides, and the two together.
    pub only: Option<Part>,
    /// How many devices a [`Pace::Given`] or [`Pace::Unknown`] step has, for its default batch.
    pub devices: Option<usize>,
    /// How long each measurement lasts, at least.
    pub duration: Duration,
    /// What opening the caches took. It counts toward the first batch.
    pub opening: Duration,
}

impl Options {
    /// Everything about `run`, for `duration` each.
    pub fn new(run: train::Options, duration: Duration) -> Self {
        Self { run, only: None, devices: None, duration, opening: Duration::ZERO }
    }
}

/// Measures a run on the `train` split of `dataset`. It writes nothing but compiled programs.
pub fn bench(
    dataset: &Dataset,
    options: &Options,
    pace: Pace,
    sink: Arc<dyn Sink>,
) -> Result<Report> {
    options.run.validate()?;
    dataset.rows_per_epoch("train")?;
    let timer = Timer { dataset, duration: options.duration, sink: sink.as_ref() };
    match pace {
        Pace::Devices(runtime) => Rig::with(dataset, &options.run, runtime, &sink, |rig| {
            on_devices(timer, options, rig, runtime)
        }),
        _ => without_devices(timer, options, pace, sink.clone()),
    }
}

fn on_devices(timer: Timer, options: &Options, rig: &mut Rig, runtime: &Runtime) -> Result<Report> {
    // Hosts that each stopped by their own clock would leave the others waiting in a collective.
    if runtime.process_count() > 1 {
        return Err(Error::usage("`tpuft bench` runs the step on a single host")
            .with_hint("for a pod, pass its name as --target, or its step as --step-time"));
    }
    let feed = options.run.feed(rig.steps()[0].batch_size, options.run.seed.unwrap_or(0));
    let (mut report, _) = survey(timer, options, rig.steps(), &feed)?;
    let (device, seconds) = (Some(runtime.describe()), timer.step_alone(rig)?);
    let peak = chips::peak_of_kind(&runtime.describe(), runtime.device_count());
    report.set_step(StepFigures { seconds, source: Source::Measured, device }, peak);
    if let Some(infeed) = &mut report.infeed {
        let (together, transfer) = timer.together(rig)?;
        (report.together, infeed.stages.transfer) = (Some(together), Some(transfer));
    }
    Ok(conclude(report, Setup::of(timer.dataset, feed.threads)))
}

fn without_devices(
    timer: Timer,
    options: &Options,
    pace: Pace,
    sink: Arc<dyn Sink>,
) -> Result<Report> {
    let (dataset, wanted) = (timer.dataset, &options.run.step);
    let (devices, hosts) = match pace {
        Pace::Target(target) => (target.devices(), chips::hosts(target)),
        _ => (options.devices.or(wanted.mesh.map(|mesh| mesh.devices())).unwrap_or(1), 1),
    };
    let layout = Layout::new(devices, true, wanted.mesh, wanted.precision)?;
    let model = models::architecture_for(model_name(dataset, options), dataset, sink)?;
    let model = models::with_lora(model, wanted.lora_rank)?;
    let steps = wanted.resolve_buckets(model.as_ref(), dataset, layout)?;
    let mut feed = options.run.feed(steps[0].batch_size, options.run.seed.unwrap_or(0));
    feed.rows = 0..steps[0].batch_size / hosts.min(layout.mesh.batch_ways());

    let (mut report, longest) = survey(timer, options, &steps, &feed)?;
    match pace {
        Pace::Given(time) => {
            let seconds = time.as_secs_f64();
            report.set_step(StepFigures { seconds, source: Source::Given, device: None }, None);
        }
        Pace::Target(target) => {
            // A compile takes minutes, so the longest bucket stands for the rest, by their FLOPs.
            let share = report.flops.padding.step_flops / longest;
            let seconds = share * estimate(&steps[steps.len() - 1], target, timer.sink)?;
            let step = StepFigures { seconds, source: Source::Estimated, device: None };
            let step = StepFigures { device: Some(target.to_string()), ..step };
            report.set_step(step, chips::peak(target));
        }
        Pace::Devices(_) | Pace::Unknown => {}
    }
    if let (Some(step), None) = (&report.step, options.only) {
        report.together = Some(timer.paced(&feed, Duration::from_secs_f64(step.seconds))?);
    }
    Ok(conclude(report, Setup::of(dataset, feed.threads)))
}

fn model_name<'a>(dataset: &'a Dataset, options: &'a Options) -> &'a str {
    options.run.model.as_deref().unwrap_or(dataset.model())
}

fn estimate(step: &Step, target: &Target, sink: &dyn Sink) -> Result<f64> {
    let program = step.trace();
    let fit = target.compile(&program.text, &program.mesh, sink)?;
    fit.estimated_step_seconds.filter(|&seconds| fit.fits && seconds > 0.0).ok_or_else(|| {
        Error::new(format!("the step does not fit on a {target}, so it has no time there"))
            .with_hint("`tpuft compile` with the same flags says what to change")
    })
}

/// All that needs no step time, and the FLOPs of the longest bucket's step.
fn survey(
    timer: Timer,
    options: &Options,
    steps: &[Step],
    feed: &infeed::Options,
) -> Result<(Report, f64)> {
    let (dataset, is_wanted) = (timer.dataset, options.only != Some(Part::Step));
    let duration = if is_wanted { timer.duration } else { GLANCE };
    let Drained { rate, first_batch, reading, fill } = Timer { duration, ..timer }.drain(feed)?;
    let mut by_threads = vec![rate];
    if is_wanted && options.run.threads.is_none() {
        let cores = Setup::of(dataset, feed.threads).cores;
        for threads in (0..5).map(|power| 1 << power).filter(|&n| n <= cores && n != feed.threads) {
            let mut feed = feed.clone();
            (feed.threads, feed.io_threads) = (threads, threads);
            by_threads.push(timer.drain(&feed)?.rate);
        }
        by_threads.sort_by_key(|rate| rate.threads);
    }

    let step = &steps[steps.len() - 1];
    let padding = Padding::count(&fill, |inputs, targets| step.flops_at(inputs, targets))?;
    let lengths = dataset.lengths();
    let longest = match steps.len() {
        1 => padding.step_flops,
        _ => step.flops_at(lengths.inputs, lengths.targets)?,
    };
    let hosts = step.batch_size as f64 / feed.rows.len() as f64;
    let tokens_per_step = rate.tokens_per_second * rate.batch_seconds * hosts;
    let infeed = InfeedFigures {
        rate,
        first_batch_seconds: (options.opening + first_batch).as_secs_f64(),
        rows: feed.rows.len(),
        stages: Stages::of(&reading, None),
        by_threads,
        source: Source::Measured,
    };
    let report = Report {
        task: dataset.name().into(),
        model: model_name(dataset, options).into(),
        batch_size: step.batch_size,
        tokens_per_step,
        infeed: is_wanted.then_some(infeed),
        step: None,
        together: None,
        infeed_wait: None,
        infeed_wait_source: None,
        padding: padding.share(),
        appetites: chips::appetites(tokens_per_step / padding.step_flops),
        flops: Flops { padding, utilisation: None, source: Source::Estimated },
        verdict: None,
        headroom: None,
        limiting_stage: None,
        findings: Vec::new(),
    };
    Ok((report, longest))
}

fn conclude(mut report: Report, setup: Setup) -> Report {
    let (padding, utilisation) = (Some(report.flops.padding.clone()), report.flops.utilisation);
    let (Some(infeed), Some(step)) = (&report.infeed, &report.step) else {
        report.findings.extend(padding.as_ref().and_then(diagnosis::waste));
        return report;
    };
    let period = infeed.rate.batch_seconds.max(infeed.stages.transfer.unwrap_or(0.0));
    // Blocks that were read ahead can hide a slow store for longer than a measurement lasts.
    let predicted = diagnosis::predicted_wait(step.seconds, period);
    let (wait, source) = match &report.together {
        Some(together) if together.wait >= predicted => (together.wait, Source::Measured),
        _ => (predicted, Source::Estimated),
    };
    let (headroom, stages) = (Some(step.seconds / period), infeed.stages);
    let found =
        diagnosis::diagnose(&Evidence { wait, headroom, stages, setup, padding, utilisation });
    Report {
        infeed_wait: Some(wait),
        infeed_wait_source: Some(source),
        verdict: Some(found.verdict),
        headroom,
        limiting_stage: Some(found.limit),
        findings: found.findings,
        ..report
    }
}
