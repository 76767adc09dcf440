//! Where a run starts from: a model, or the checkpoint in its folder.

use std::sync::Arc;

use tpuft_pipeline::cache::Cache;
use tpuft_pipeline::infeed::{Dataset, ORDER_VERSION};
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::store::Location;
use tpuft_pipeline::store::hub::ModelFiles;
use tpuft_pipeline::{Error, Result};

use super::options::Options;
use super::{folder, settings};
use crate::checkpoint::{Checkpoint, State};
use crate::models::{Fresh, Lengths, Pretrained};

pub(super) struct Start {
    pub dataset: Dataset,
    pub options: Options,
    /// The model that the run began with, by its full name and as it was typed.
    pub model: String,
    pub model_as_given: Option<String>,
    pub pretrained: Pretrained,
    pub saved: Option<Checkpoint>,
}

impl Start {
    /// A saved run needs nothing but its own folder and its cache.
    pub(super) fn find(
        run: &Location,
        dataset: &Dataset,
        options: &Options,
        sink: &Arc<dyn Sink>,
    ) -> Result<Self> {
        let locate = |spec: &str| ModelFiles::locate(spec, sink.clone());
        let Some(checkpoint) = Checkpoint::latest(run, sink.as_ref())? else {
            folder::check_unused(run, sink.as_ref())?;
            let (model, pretrained) = afresh(dataset, options, sink)?;
            return Ok(Self {
                dataset: dataset.clone(),
                options: options.clone(),
                model,
                model_as_given: options.model.clone(),
                pretrained,
                saved: None,
            });
        };
        let (state, own) = (checkpoint.state(), locate(&run.to_string())?);
        // The same words mean the same model, even after the folder that holds it all has moved.
        let is_new =
            |spec: &&String| **spec != state.model && Some(*spec) != state.model_as_given.as_ref();
        let named = options.model.as_ref().filter(is_new).map(|spec| locate(spec)).transpose()?;
        let named = named.as_ref().map(ModelFiles::name).filter(|&name| name != own.name());
        let dataset = pinned(dataset, state, &options.pinned_in, sink.as_ref())?;
        Ok(Self {
            options: continued(run, state, &dataset, named, options)?,
            model: state.model.clone(),
            model_as_given: state.model_as_given.clone(),
            pretrained: Pretrained::with_checkpoint(
                &own,
                Some(&checkpoint),
                &dataset,
                sink.as_ref(),
            )?,
            dataset,
            saved: Some(checkpoint),
        })
    }
}

/// The model that a new run begins with, and its full name.
pub(super) fn afresh(
    dataset: &Dataset,
    options: &Options,
    sink: &Arc<dyn Sink>,
) -> Result<(String, Pretrained)> {
    let files =
        ModelFiles::locate(options.model.as_deref().unwrap_or(dataset.model()), sink.clone())?;
    let fresh = Fresh {
        seed: options.seed.unwrap_or(0),
        from_scratch: options.from_scratch,
        lora_rank: options.step.lora_rank,
    };
    Ok((files.name().into(), Pretrained::start(&files, dataset, fresh, sink)?))
}

/// The build that a saved run was reading, if its cache has been rebuilt since and the old build is
/// still in one of `folders`. Otherwise `dataset`.
fn pinned(
    dataset: &Dataset,
    saved: &State,
    folders: &[Location],
    sink: &dyn Sink,
) -> Result<Dataset> {
    let (name, fingerprint) = (&saved.cache_name, &saved.cache_fingerprint);
    let rebuilt = dataset.name() == name && dataset.fingerprint() != fingerprint;
    if !rebuilt || folders.is_empty() {
        return Ok(dataset.clone());
    }
    let Ok(cache) = Cache::open_pinned(folders, name, fingerprint) else {
        return Ok(dataset.clone());
    };
    sink.warn(&format!(
        "the cache {name} has been rebuilt, but this run goes on with the build that it started on \
         ({fingerprint}); to train on the new one, pass a new --run-dir, and this run as --model to \
         keep its weights"
    ));
    Dataset::new(cache)
}

/// Takes over from a saved run whatever fixes its data order and its optimizer's slots, and
/// refuses options that contradict it. `model` is the located name of `options.model`.
fn continued(
    run: &Location,
    saved: &State,
    dataset: &Dataset,
    model: Option<&str>,
    options: &Options,
) -> Result<Options> {
    let data = |name: &str, fingerprint: &str| format!("the cache {name} ({fingerprint})");
    let text = |value: Option<&dyn ToString>| value.map(ToString::to_string);
    let rows = options.step.rows(Lengths::of(dataset));
    let same_data = saved.cache_fingerprint == dataset.fingerprint();
    for (what, before, now) in [
        (
            "",
            data(&saved.cache_name, &saved.cache_fingerprint),
            (!same_data).then(|| data(dataset.name(), dataset.fingerprint())),
        ),
        ("the model ", saved.model.clone(), model.map(String::from)),
        ("--batch-size ", saved.batch_size.to_string(), text(rows.as_ref().map(|n| n as _))),
        ("--seed ", saved.seed.to_string(), text(options.seed.as_ref().map(|n| n as _))),
        ("--optimizer ", saved.optimizer.clone(), options.step.optimizer.map(|o| o.to_string())),
        (
            "--lora-rank ",
            saved.settings.get("lora_rank").map_or("unset".into(), ToString::to_string),
            options.step.lora_rank.map(|rank| rank.to_string()),
        ),
        ("data order version ", saved.order_version.to_string(), text(Some(&ORDER_VERSION))),
    ] {
        if let Some(now) = now.filter(|now| *now != before) {
            return Err(Error::new(format!(
                "{run} holds a run with {what}{before}, which cannot go on with {what}{now}"
            ))
            .with_hint(format!(
                "to start from its weights alone, pass --model {run} and a new --run-dir; to start \
                 afresh, pass only a new --run-dir"
            )));
        }
    }
    let mut options = options.clone();
    options.seed = Some(saved.seed);
    options.step.optimizer = Some(saved.optimizer.parse()?);
    (options.step.batch_size, options.step.tokens_per_batch) = (Some(saved.batch_size), None);
    settings::inherit(&mut options, &saved.settings);
    Ok(options)
}
