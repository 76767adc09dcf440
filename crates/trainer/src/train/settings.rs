//! A run's settings as resolved, under the names of their flags. They are in `config.toml`, and in
//! each checkpoint, from where a resumed run takes those that it is not given.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};

use super::options::{Options, Plan};
use super::step::Step;

pub(super) type Settings = Map<String, Value>;

pub(super) fn resolved(
    run: &Location,
    model: &str,
    options: &Options,
    step: &Step,
    plan: &Plan,
) -> Settings {
    // TOML's integers are signed, and these can be larger.
    let number = |value: u64| i64::try_from(value).map_or(value.to_string().into(), Value::from);
    let is_speech = step.features.iter().any(|feature| feature.width.is_some());
    let own = json!({
        "cached": true,
        "run_dir": run.to_string(),
        "model": model,
        "steps": plan.steps,
        "batch_size": step.batch_size,
        "microbatches": step.microbatches,
        "optimizer": plan.optimizer.name(),
        "learning_rate": plan.rate.peak,
        "schedule": plan.rate.schedule.name(),
        "warmup_steps": number(plan.rate.warmup_steps),
        "weight_decay": step.weight_decay,
        "clip_norm": step.clip_norm,
        "dropout": step.dropout,
        "z_loss": step.z_loss,
        "freeze": options.step.freeze,
        "lora_rank": options.step.lora_rank,
        "from_scratch": options.from_scratch.then_some(true),
        "spec_augment": is_speech.then(|| plan.augment.to_string()),
        "sample_every": options.sample_every.map(number),
        "sample_prompt": Some(&options.sample_prompts).filter(|prompts| !prompts.is_empty()),
        "sample_tokens": options.sample_tokens,
        "seed": number(plan.seed),
        "mesh": step.mesh.to_string(),
        "dtype": step.precision.name(),
        "remat": step.remat.name(),
        "save_every": number(plan.save_every),
        "keep": number(plan.keep as u64),
        "eval_every": number(plan.eval_every),
        "log_every": number(plan.log_every),
    });
    let recorded = options.recorded.iter().map(|(key, value)| (key.clone(), value.as_str().into()));
    let own =
        own.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value.clone()));
    recorded.chain(own).filter(|(_, value)| !value.is_null()).collect()
}

pub(super) fn write(run: &Location, settings: &Settings) -> Result<()> {
    let text = toml::to_string(settings)
        .map_err(|cause| Error::new("cannot write the settings as TOML").with_cause(cause))?;
    run.join("config.toml").put(text.as_bytes())
}

/// Fills in what `options` leave open from a checkpoint's settings. The run's length, and what
/// depends on the devices, are not carried over.
pub(super) fn inherit(options: &mut Options, saved: &Settings) {
    fn fill<T: DeserializeOwned>(option: &mut Option<T>, saved: &Settings, key: &str) {
        *option = option.take().or_else(|| T::deserialize(saved.get(key)?).ok());
    }
    fill(&mut options.learning_rate, saved, "learning_rate");
    fill(&mut options.warmup_steps, saved, "warmup_steps");
    fill(&mut options.save_every, saved, "save_every");
    fill(&mut options.keep, saved, "keep");
    fill(&mut options.eval_every, saved, "eval_every");
    fill(&mut options.log_every, saved, "log_every");
    fill(&mut options.step.weight_decay, saved, "weight_decay");
    fill(&mut options.step.clip_norm, saved, "clip_norm");
    fill(&mut options.step.dropout, saved, "dropout");
    fill(&mut options.step.z_loss, saved, "z_loss");
    fill(&mut options.step.lora_rank, saved, "lora_rank");
    options.from_scratch = saved.contains_key("from_scratch");
    fill(&mut options.sample_every, saved, "sample_every");
    fill(&mut options.sample_tokens, saved, "sample_tokens");
    let text = |key| saved.get(key)?.as_str();
    options.schedule = options.schedule.or_else(|| text("schedule")?.parse().ok());
    options.spec_augment = options.spec_augment.or_else(|| text("spec_augment")?.parse().ok());
    for (list, key) in
        [(&mut options.step.freeze, "freeze"), (&mut options.sample_prompts, "sample_prompt")]
    {
        let mut given = Some(std::mem::take(list)).filter(|list| !list.is_empty());
        fill(&mut given, saved, key);
        *list = given.unwrap_or_default();
    }
}
