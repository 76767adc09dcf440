//! Training: settings are resolved and checked, the step is compiled, and the loop runs.

mod advice;
mod feed;
pub mod fit;
mod folder;
mod meter;
mod options;
mod rig;
mod run;
mod samples;
mod settings;
mod start;
pub(crate) mod step;
mod stepper;
mod watch;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use serde::Serialize;
use tpuft_pipeline::Result;
use tpuft_pipeline::infeed::{Dataset, ORDER_VERSION};
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::store::Location;

use self::feed::Feeder;
pub(crate) use self::meter::Lap;
pub use self::meter::Seconds;
pub use self::options::{Options, StepOptions};
pub(crate) use self::rig::Rig;
use self::run::Run;
use self::samples::Samples;
use self::start::Start;
use self::step::Step;
use self::stepper::Stepper;
use self::watch::Watch;
use crate::checkpoint::State;
use crate::eval::{Evaluation, Evaluator};
use crate::models::Pretrained;
use crate::placement::Devices;
use crate::runtime::Runtime;

/// How a run ended.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The run folder.
    pub run_dir: String,
    /// The devices, in words.
    pub device: String,
    /// The last step taken.
    pub step: u64,
    /// The step of the checkpoint that the run went on from.
    pub resumed_from: Option<u64>,
    /// Whether it was asked to stop before the end.
    pub interrupted: bool,
    /// The last step's loss, if a step was taken.
    pub loss: Option<f64>,
    /// Real tokens a second, over the steps taken.
    pub tokens_per_second: f64,
    /// The share of that time in which the device waited for a batch.
    pub infeed_wait: f64,
    /// How many programs were compiled, or loaded already compiled.
    pub compilations: usize,
    /// The evaluation of each validation split at the last step, if there was one.
    pub evaluations: Vec<Evaluation>,
    /// Where its time went.
    pub seconds: Seconds,
}

/// What a front end can do to a run.
pub trait Control: Sync {
    /// Called once, when there is state worth saving. From then on, setting the flag makes the run
    /// save and return early.
    fn stop_flag(&self) -> Result<Arc<AtomicBool>> {
        Ok(Arc::default())
    }

    /// Called once, when this process has handed its first step to the device.
    fn first_step_dispatched(&self) {}
}

/// Trains on the `train` split of `dataset`, or goes on with the run in the run folder.
pub fn train(
    dataset: &Dataset,
    options: &Options,
    runtime: &Runtime,
    sink: Arc<dyn Sink>,
    control: &dyn Control,
) -> Result<Summary> {
    let began = Instant::now();
    options.validate()?;
    let default_folder = || Location::parse(&format!("runs/{}", dataset.name()));
    let folder = options.run_dir.clone().map_or_else(default_folder, Ok)?;
    let devices = Devices::new(runtime, options.step.mesh, options.step.precision)?;
    dataset.rows_per_epoch("train")?;
    let Start { ref dataset, options, model, model_as_given, pretrained, saved } =
        Start::find(&folder, dataset, options, &sink)?;

    let steps =
        &options.step.resolve_buckets(pretrained.model.as_ref(), dataset, devices.layout)?;
    let step = &steps[0];
    let plan = options.plan(step, dataset.rows_per_epoch("train")?);
    let resumed_from = saved.as_ref().map(|checkpoint| checkpoint.state().step);
    let done = resumed_from.unwrap_or(0);
    if runtime.process_count() > 1 {
        folder::check_shared(&folder, done, runtime)?;
    }
    let mut summary = Summary {
        run_dir: folder.to_string(),
        device: runtime.describe(),
        step: done,
        resumed_from,
        ..Summary::default()
    };
    if resumed_from.is_some() && done >= plan.steps {
        sink.note(&format!("{folder} is already at step {done}; to go on, pass a larger --steps"));
        return Ok(summary);
    }
    sink.note(&format!(
        "training {model} on {}: steps {} to {}, {} rows each, {}, {}",
        dataset.name(),
        done + 1,
        plan.steps,
        step.batch_size,
        plan.optimizer,
        step.precision
    ));
    if resumed_from.is_some() {
        sink.note(&format!(
            "resuming {folder} from step {done}, with its own settings where none are given"
        ));
    }

    // Whatever can fail quickly, such as a folder that cannot be written, comes before compiling.
    // This needs no permission, but warns of a bucket in another region.
    dataset.caches().iter().try_for_each(|cache| cache.location().check(&[]))?;
    let feeder = Feeder { devices: &devices, steps, plan: &plan };
    let infeed = feeder.infeed(dataset, &options, done)?;
    let threads = options.feed(step.batch_size, plan.seed).threads;
    let buckets = infeed.buckets();
    let (watch, infeed) = Watch::new(dataset, steps, infeed, threads);
    let evaluators = &evaluators(dataset, &devices, &pretrained, step, plan.eval_every > 0)?;
    let samples = Samples::new(&devices, &pretrained, step, &options)?;
    let settings = settings::resolved(&folder, &model, &options, step, &plan);
    let is_first_host = runtime.process_index() == 0;
    let claim = folder::Claim::take(&folder, resumed_from, runtime, &sink)?;
    let report = is_first_host.then(|| {
        settings::write(&folder, &settings)?;
        pretrained.describe_in(&folder)?;
        claim.report()
    });
    let report = report.transpose()?;
    let position = State {
        step: done,
        seed: plan.seed,
        batch_size: step.batch_size,
        cache_name: dataset.name().into(),
        cache_fingerprint: dataset.fingerprint().into(),
        order_version: ORDER_VERSION,
        model,
        model_as_given,
        settings,
        optimizer: plan.optimizer.name().into(),
        validation: None,
    };

    let run = || {
        let stepper = Stepper::new(&devices, steps, &buckets, &pretrained, saved.as_ref())?;
        let writer = claim.writer(plan.keep, runtime, report.as_ref())?;
        let setting = run::Setting {
            devices: &devices,
            steps,
            plan: &plan,
            control,
            evaluators,
            samples: samples.as_ref(),
        };
        summary.seconds.starting = began.elapsed().as_secs_f64();
        Run::new(setting, stepper, position, report, writer, watch, sink.as_ref())
            .finish(infeed, summary)
    };
    run().map_err(|error| advice::for_step(error, step))
}

/// One for each validation split of each task.
fn evaluators(
    dataset: &Dataset,
    devices: &Devices,
    pretrained: &Pretrained,
    step: &Step,
    wanted: bool,
) -> Result<Vec<Evaluator>> {
    let (parameters, rows) = (step.parameters(), Some(step.batch_size / step.microbatches));
    let splits = dataset
        .caches()
        .iter()
        .flat_map(|cache| cache.splits().iter().map(move |split| (cache, split.name())));
    splits
        .filter(|(_, split)| wanted && split.starts_with("validation"))
        .map(|(cache, split)| {
            Evaluator::new(devices, pretrained, &parameters, cache, split, rows, false)
        })
        .collect()
}
