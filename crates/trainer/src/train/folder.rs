//! The run folder: whether it can be resumed, and its record of the settings.

use tpuft_pipeline::infeed::{Dataset, ORDER_VERSION};
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};

use super::options::{Options, Plan};
use super::step::Step;
use crate::checkpoint::State;
use crate::models::Lengths;

/// Takes over from a saved run whatever fixes its data order and its optimizer's slots, and
/// refuses options that contradict it. `model` is the located name of `options.model`.
pub(super) fn resume(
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
    Ok(options)
}

/// Refuses to start a run in a model's own folder, whose files it would replace and shadow.
pub(super) fn check_unused(run: &Location) -> Result<()> {
    match run.list()?.into_iter().find(|entry| entry.name.ends_with(".safetensors")) {
        None => Ok(()),
        Some(weights) => Err(Error::usage(format!("{run} holds a model ({})", weights.name))
            .with_hint("pass a --run-dir of its own")),
    }
}

/// Writes `config.toml`: each setting as resolved, under the name of its flag.
pub(super) fn record(
    run: &Location,
    model: &str,
    options: &Options,
    step: &Step,
    plan: &Plan,
) -> Result<()> {
    // TOML's integers are signed, and a seed can be larger.
    let number =
        |value: u64| i64::try_from(value).map_or(value.to_string().into(), toml::Value::from);
    let settings = [
        ("cached", true.into()),
        ("model", model.into()),
        ("steps", number(plan.steps)),
        ("batch_size", number(step.batch_size as u64)),
        ("microbatches", number(step.microbatches as u64)),
        ("optimizer", plan.optimizer.name().into()),
        ("learning_rate", plan.rate.peak.into()),
        ("schedule", plan.rate.schedule.name().into()),
        ("warmup_steps", number(plan.rate.warmup_steps)),
        ("weight_decay", step.weight_decay.into()),
        ("dropout", step.dropout.into()),
        ("z_loss", step.z_loss.into()),
        ("freeze", options.step.freeze.clone().into()),
        ("seed", number(plan.seed)),
        ("mesh", step.mesh.to_string().into()),
        ("dtype", step.precision.name().into()),
        ("remat", step.remat.name().into()),
        ("save_every", number(plan.save_every)),
        ("keep", number(plan.keep as u64)),
        ("eval_every", number(plan.eval_every)),
        ("log_every", number(plan.log_every)),
    ];
    let recorded = options.recorded.iter().map(|(key, value)| (key.clone(), value.as_str().into()));
    let mut table: toml::Table = recorded.collect();
    table.extend(settings.map(|(key, value)| (key.to_owned(), value)));
    table.extend(step.clip_norm.map(|norm| ("clip_norm".to_owned(), norm.into())));
    run.join("config.toml").put(table.to_string().as_bytes())
}
