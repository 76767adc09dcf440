//! Training: settings are resolved and checked, the step is compiled, and the loop runs.

mod advice;
mod feed;
pub mod fit;
mod folder;
mod meter;
mod options;
mod run;
pub(crate) mod step;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::Serialize;
use tpuft_pipeline::infeed::{self, Dataset, Infeed, ORDER_VERSION};
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::store::Location;
use tpuft_pipeline::store::hub::ModelFiles;
use tpuft_pipeline::{Error, Result};

pub use self::options::{Options, StepOptions};
use self::run::Run;
use self::step::Step;
use crate::array::HostArray;
use crate::checkpoint::{Checkpoint, State, Writer};
use crate::eval::{Evaluation, Evaluator};
use crate::models::{Lengths, Pretrained};
use crate::placement::Devices;
use crate::report::Report;
use crate::runtime::{self, DeviceArray, Runtime};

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
    /// The latest evaluation of each validation split.
    pub evaluations: Vec<Evaluation>,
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
    options.validate()?;
    let default_folder = || Location::parse(&format!("runs/{}", dataset.name()));
    let folder = options.run_dir.clone().map_or_else(default_folder, Ok)?;
    let devices = Devices::new(runtime, options.step.mesh, options.step.precision)?;
    let rows_per_epoch = dataset.rows_per_epoch("train")?;
    let saved = Checkpoint::latest(&folder, sink.as_ref())?;
    let (options, model_name, pretrained) =
        starting_point(dataset, options, &folder, &saved, &sink)?;

    let step =
        options.step.resolve(pretrained.model.as_ref(), Lengths::of(dataset), devices.layout)?;
    let plan = options.plan(&step, rows_per_epoch);
    let resumed_from = saved.as_ref().map(|checkpoint| checkpoint.state().step);
    let done = resumed_from.unwrap_or(0);
    let summary = Summary {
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
        "training {model_name} on {}: steps {} to {}, {} rows each, {}, {}",
        dataset.name(),
        done + 1,
        plan.steps,
        step.batch_size,
        plan.optimizer,
        step.precision
    ));
    if resumed_from.is_some() {
        sink.note(&format!("resuming {folder} from step {done}"));
    }

    // Whatever can fail quickly, such as a folder that cannot be written, comes before compiling.
    let mut feed = infeed::Options::new(step.batch_size);
    (feed.seed, feed.first_step) = (plan.seed, done);
    feed.rows = runtime.local_rows(&step.mesh, step.batch_size)?;
    feed.threads = options.threads.unwrap_or(feed.threads);
    let infeed = Infeed::train(dataset, "train", feed)?;
    let evaluators = evaluators(dataset, &devices, &pretrained, &step, plan.eval_every > 0)?;
    let report = (runtime.process_index() == 0).then(|| {
        folder::record(&folder, &model_name, &options, &step, &plan)?;
        pretrained.describe_in(&folder)?;
        Report::open(&folder, resumed_from)
    });
    let report = report.transpose()?;
    let position = State {
        step: done,
        seed: plan.seed,
        batch_size: step.batch_size,
        cache_name: dataset.name().into(),
        cache_fingerprint: dataset.fingerprint().into(),
        order_version: ORDER_VERSION,
        model: model_name,
        optimizer: plan.optimizer.name().into(),
        validation: None,
    };

    let run = || {
        let (compiled, state) = std::thread::scope(|scope| {
            let state = scope.spawn(|| load_state(&devices, &step, &pretrained, saved.as_ref()));
            (devices.compile(step.trace()), state.join().expect("loading does not panic"))
        });
        let (compiled, state) = (compiled?, state?);
        let writer = Writer::new(&folder, plan.keep, runtime, sink.clone())?;
        let setting = run::Setting { devices: &devices, step: &step, plan: &plan, control };
        Run::new(setting, state, position, report, writer, &evaluators, sink.as_ref())
            .finish(&compiled, infeed, summary)
    };
    run().map_err(|error| match runtime::is_out_of_memory(&error) {
        true => error.with_hint(advice::to_fit(&step, None)),
        false => error,
    })
}

/// The options in force, the name of the model that the run started from, and the weights to go on
/// from. A saved run needs nothing but its own folder.
fn starting_point(
    dataset: &Dataset,
    options: &Options,
    folder: &Location,
    saved: &Option<Checkpoint>,
    sink: &Arc<dyn Sink>,
) -> Result<(Options, String, Pretrained)> {
    let locate = |spec: &str| ModelFiles::locate(spec, sink.clone());
    let Some(checkpoint) = saved else {
        folder::check_unused(folder)?;
        let files = locate(options.model.as_deref().unwrap_or(dataset.model()))?;
        let pretrained = Pretrained::open(&files, dataset, sink.as_ref())?;
        return Ok((options.clone(), files.name().into(), pretrained));
    };
    let (state, own) = (checkpoint.state(), locate(&folder.to_string())?);
    let named =
        options.model.as_deref().filter(|&spec| spec != state.model).map(locate).transpose()?;
    let named = named.as_ref().map(ModelFiles::name).filter(|&name| name != own.name());
    let options = folder::resume(folder, state, dataset, named, options)?;
    let pretrained = Pretrained::with_checkpoint(&own, Some(checkpoint), dataset, sink.as_ref())?;
    Ok((options, state.model.clone(), pretrained))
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

/// The step's first arguments: the parameters, and then the optimizer's slots.
fn load_state(
    devices: &Devices,
    step: &Step,
    pretrained: &Pretrained,
    saved: Option<&Checkpoint>,
) -> Result<Vec<DeviceArray>> {
    let mut state = devices.load(&step.parameters(), |parameter| pretrained.weight(parameter))?;
    let slots = saved.map(Checkpoint::slots);
    state.extend(devices.load(&step.slots(), |slot| {
        match &slots {
            None => Ok(HostArray::zeros(slot.shape())),
            Some(slots) if slots.dims(&slot.name).is_some() => {
                slots.read(&slot.name, &slot.shape())
            }
            Some(_) => {
                Err(Error::new(format!("the checkpoint has no optimizer slot {}", slot.name))
                    .with_hint("pass the --freeze patterns that the run started with"))
            }
        }
    })?);
    Ok(state)
}
