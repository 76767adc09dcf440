//! What a user can ask of a run, and the defaults for the rest.

use globset::Glob;
use tpuft_pipeline::infeed::{self, Dataset, LocalCopy, SpecAugment};
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};

use super::step::Step;
use crate::mesh::Mesh;
use crate::models::{Lengths, Model};
use crate::nn::{Precision, Remat};
use crate::optim::{LearningRate, Optimizer, Schedule};
use crate::placement::Layout;

/// More infeed threads than this only get in each other's way.
const MOST_THREADS: usize = 64;

/// A language model's logits and attention take megabytes for each token, and on the CPU a process
/// that outgrows memory is killed without a word.
const CPU_TOKENS_AT_ONCE: usize = 2048;

/// What shapes the compiled step. What is left as `None` gets a default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StepOptions {
    /// Rows per step, over all devices. The default is the model family's for each.
    pub batch_size: Option<usize>,
    /// Gives the batch size as this number over the longest feature's length.
    pub tokens_per_batch: Option<usize>,
    /// How many parts of a batch run one after the other within a step. The default is one, except
    /// for a language model's large batch on the CPU.
    pub microbatches: Option<usize>,
    /// The default is all devices, data-parallel.
    pub mesh: Option<Mesh>,
    /// The default is bf16 on an accelerator, and f32 on the CPU.
    pub precision: Option<Precision>,
    /// The default is the model family's on an accelerator, and recomputes nothing on the CPU.
    pub remat: Option<Remat>,
    /// The default is the model family's.
    pub optimizer: Option<Optimizer>,
    /// The default is the model family's.
    pub dropout: Option<f64>,
    /// The weight of the squared log normaliser. The default is the model family's.
    pub z_loss: Option<f64>,
    /// Shrinks matrices by this times the learning rate each step. The default is the family's.
    pub weight_decay: Option<f64>,
    /// Scales the gradient down to this norm when it is larger. The default is the family's.
    pub clip_norm: Option<f64>,
    /// Patterns such as `encoder.*`, for parameters that do not train.
    pub freeze: Vec<String>,
    /// Trains LoRA adapters of this rank, and leaves the weights as they are.
    pub lora_rank: Option<usize>,
}

/// A whole run. What is left as `None` gets a default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// What shapes the compiled step.
    pub step: StepOptions,
    /// A hub id, a model folder or a run folder. The default is the model the cache was made for.
    pub model: Option<String>,
    /// Takes only the model's configuration and tokenizer, and starts from random weights.
    pub from_scratch: bool,
    /// The default is `runs/NAME`.
    pub run_dir: Option<Location>,
    /// The length of the whole run, counting steps before a resume.
    pub steps: Option<u64>,
    /// The same in passes over the data. The default is one.
    pub epochs: Option<f64>,
    /// The peak rate. The default is the model family's, or else the optimizer's.
    pub learning_rate: Option<f64>,
    /// The default is the model family's.
    pub schedule: Option<Schedule>,
    /// The default is the model family's, or else a tenth of the run for the inverse square root.
    pub warmup_steps: Option<u64>,
    /// Decides the data order and dropout. The default is 0.
    pub seed: Option<u64>,
    /// Steps between checkpoints; 0 saves only at the end.
    pub save_every: Option<u64>,
    /// How many checkpoints to keep, beside the best; 0 keeps all.
    pub keep: Option<usize>,
    /// Steps between evaluations, beside those at the start and the end; 0 never evaluates.
    pub eval_every: Option<u64>,
    /// Steps between lines of `metrics.jsonl`, beside the first and the last.
    pub log_every: Option<u64>,
    /// Steps between samples of the model's text, beside one at the end. The default is none.
    pub sample_every: Option<u64>,
    /// What the samples start from. With none, a language model starts a document.
    pub sample_prompts: Vec<String>,
    /// The most tokens of a sample. The default is that of [`crate::generate::Options`].
    pub sample_tokens: Option<usize>,
    /// How speech is masked. The default is the model's.
    pub spec_augment: Option<SpecAugment>,
    /// The infeed's threads.
    pub threads: Option<usize>,
    /// How many reads from a bucket are in flight at once.
    pub read_requests: Option<usize>,
    /// Where blocks from a bucket are kept for later epochs.
    pub local_copy: Option<LocalCopy>,
    /// Cache folders in which a resumed run may look for the build that it started on. Without them,
    /// a cache that has been rebuilt is refused.
    pub pinned_in: Vec<Location>,
    /// Settings that only the caller knows, as flags and their values, for the run's `config.toml`.
    pub recorded: Vec<(String, String)>,
}

/// Fails unless the value of `--flag`, if there is one, is finite and `allowed`.
fn check(flag: &str, value: Option<f64>, range: &str, allowed: fn(f64) -> bool) -> Result<()> {
    match value.filter(|&value| !value.is_finite() || !allowed(value)) {
        None => Ok(()),
        Some(value) => Err(Error::usage(format!("--{flag} cannot be {value}"))
            .with_hint(format!("give it a number {range}"))),
    }
}

fn exclusive(flags: &str, both: bool) -> Result<()> {
    let error = || Error::usage(format!("{flags} set the same thing")).with_hint("pass only one");
    if both { Err(error()) } else { Ok(()) }
}

impl StepOptions {
    /// Fails on values that are wrong whatever the model and the devices.
    pub fn validate(&self) -> Result<()> {
        let both = self.batch_size.is_some() && self.tokens_per_batch.is_some();
        exclusive("--batch-size and --tokens-per-batch", both)?;
        check("microbatches", self.microbatches.map(|n| n as f64), "from 1 to 10^6", |n| {
            (1.0..=1e6).contains(&n)
        })?;
        check("lora-rank", self.lora_rank.map(|n| n as f64), "from 1 up", |rank| rank >= 1.0)?;
        check("dropout", self.dropout, "from 0 up to, but not, 1", |p| (0.0..1.0).contains(&p))?;
        check("z-loss", self.z_loss, "from 0 up", |weight| weight >= 0.0)?;
        check("weight-decay", self.weight_decay, "from 0 up", |decay| decay >= 0.0)?;
        check("clip-norm", self.clip_norm, "above 0", |norm| norm > 0.0)
    }

    /// The batch size that was asked for, in either way.
    pub(crate) fn rows(&self, lengths: Lengths) -> Option<usize> {
        self.batch_size.or(self.tokens_per_batch.map(|tokens| tokens / lengths.longest()))
    }

    pub(crate) fn optimizer_for(&self, model: &dyn Model) -> Optimizer {
        self.optimizer.unwrap_or(model.recipe().optimizer)
    }

    /// A step for each of the data's buckets. All take the rows that the longest can.
    pub(crate) fn resolve_buckets<'a>(
        &self,
        model: &'a dyn Model,
        dataset: &Dataset,
        layout: Layout,
    ) -> Result<Vec<Step<'a>>> {
        let resolve = |bucket: infeed::Lengths| {
            let features = model.features(bucket.into())?;
            Ok(Step { features, ..self.resolve(model, Lengths::of(dataset), layout)? })
        };
        dataset.buckets().into_iter().map(resolve).collect()
    }

    pub(crate) fn resolve<'a>(
        &self,
        model: &'a dyn Model,
        lengths: Lengths,
        layout: Layout,
    ) -> Result<Step<'a>> {
        let (recipe, microbatches) = (model.recipe(), self.microbatches.unwrap_or(1));
        let rows = self.rows(lengths).unwrap_or(layout.rows(recipe.rows_per_device, microbatches));
        let batch_size = layout.batch_size(Some(rows), microbatches, lengths.longest());
        let batch_size = batch_size.map_err(|error| match self.tokens_per_batch {
            Some(tokens) => {
                let unit =
                    layout.mesh.batch_ways().saturating_mul(microbatches * lengths.longest());
                let hint = format!("pass a --tokens-per-batch that is a multiple of {unit}");
                error
                    .at(format!("{tokens} tokens in rows of {}", lengths.longest()))
                    .with_hint(hint)
            }
            None => error,
        })?;
        let microbatches =
            self.microbatches.unwrap_or_else(|| default_microbatches(batch_size, lengths, layout));
        let parameters = model.parameters();
        layout.check(&parameters)?;

        let mut patterns = Vec::new();
        for pattern in &self.freeze {
            let (first, last) = (&parameters[0].name, &parameters[parameters.len() - 1].name);
            let wrong = |why: &str| {
                Error::usage(format!("--freeze {pattern}: {why}")).with_hint(format!(
                    "match whole names, such as {first} or {last}; `*` stands for any text"
                ))
            };
            let glob = Glob::new(pattern).map_err(|error| wrong(&error.kind().to_string()))?;
            let glob = glob.compile_matcher();
            if !parameters.iter().any(|parameter| glob.is_match(&parameter.name)) {
                return Err(wrong("no parameter has such a name"));
            }
            patterns.push(glob);
        }
        let (frozen, trained): (Vec<_>, Vec<_>) = parameters.into_iter().partition(|p| {
            model.is_frozen(&p.name) || patterns.iter().any(|glob| glob.is_match(&p.name))
        });
        if trained.is_empty() {
            return Err(Error::usage("--freeze leaves nothing to train").with_hint("narrow it"));
        }

        Ok(Step {
            model,
            rule: self.optimizer_for(model).rule(),
            trained,
            frozen,
            features: model.features(lengths)?,
            mesh: layout.mesh,
            is_accelerator: layout.is_accelerator,
            batch_size,
            microbatches,
            precision: layout.precision,
            remat: self.remat.unwrap_or(if layout.is_accelerator {
                recipe.remat
            } else {
                Remat::None
            }),
            dropout: self.dropout.unwrap_or(recipe.dropout),
            z_loss: self.z_loss.unwrap_or(recipe.z_loss),
            weight_decay: self.weight_decay.unwrap_or(recipe.weight_decay),
            clip_norm: self.clip_norm.or(recipe.clip_norm),
        })
    }
}

/// The fewest equal parts that respect [`CPU_TOKENS_AT_ONCE`], or as many as there can be.
fn default_microbatches(batch_size: usize, lengths: Lengths, layout: Layout) -> usize {
    if layout.is_accelerator || lengths.inputs.is_some() {
        return 1;
    }
    let rows = batch_size / layout.mesh.batch_ways();
    let fewest = (batch_size * lengths.targets).div_ceil(CPU_TOKENS_AT_ONCE);
    (fewest..rows).find(|&parts| rows.is_multiple_of(parts)).unwrap_or(rows)
}

/// When things happen in a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub steps: u64,
    pub seed: u64,
    pub optimizer: Optimizer,
    pub rate: LearningRate,
    pub augment: SpecAugment,
    pub save_every: u64,
    pub keep: usize,
    pub eval_every: u64,
    pub log_every: u64,
}

impl Options {
    /// Fails on values that are wrong whatever the data, the model and the devices.
    pub fn validate(&self) -> Result<()> {
        exclusive("--steps and --epochs", self.steps.is_some() && self.epochs.is_some())?;
        check("steps", self.steps.map(|n| n as f64), "from 0 to 10^12", |steps| steps <= 1e12)?;
        check("epochs", self.epochs, "above 0, up to 10^6", |n| n > 0.0 && n <= 1e6)?;
        check("learning-rate", self.learning_rate, "from 0 up", |rate| rate >= 0.0)?;
        if self.sample_every.is_none()
            && (!self.sample_prompts.is_empty() || self.sample_tokens.is_some())
        {
            return Err(Error::usage(
                "--sample-prompt and --sample-tokens have no samples to shape",
            )
            .with_hint("pass --sample-every too"));
        }
        self.step.validate()
    }

    /// How the infeed of a whole batch is set up.
    pub(crate) fn feed(&self, batch_size: usize, seed: u64) -> infeed::Options {
        let mut feed = infeed::Options::new(batch_size);
        feed.seed = seed;
        feed.requests = self.read_requests.unwrap_or(feed.requests);
        feed.local_copy.clone_from(&self.local_copy);
        feed.augment = self.spec_augment.unwrap_or(feed.augment);
        feed.threads = self.threads.map_or(feed.threads, |threads| threads.min(MOST_THREADS));
        feed
    }

    pub(crate) fn plan(&self, step: &Step, rows_per_epoch: u64) -> Plan {
        let rows = self.epochs.unwrap_or(1.0) * rows_per_epoch as f64;
        let steps = self.steps.unwrap_or((rows / step.batch_size as f64).ceil() as u64);
        let optimizer = self.step.optimizer_for(step.model);
        let recipe = step.model.recipe();
        let schedule = self.schedule.unwrap_or(recipe.schedule);
        let warmup = recipe.warmup_steps.filter(|_| schedule == recipe.schedule);
        let warmup =
            warmup.unwrap_or(if schedule == Schedule::InverseSqrt { steps / 10 } else { 0 });
        let rate = LearningRate {
            peak: self.learning_rate.unwrap_or(recipe.rate_for(optimizer)),
            schedule,
            warmup_steps: self.warmup_steps.unwrap_or(warmup),
            total_steps: steps,
        };
        Plan {
            steps,
            seed: self.seed.unwrap_or(0),
            optimizer,
            rate,
            augment: self.spec_augment.unwrap_or(recipe.augment),
            save_every: self.save_every.unwrap_or(1000),
            keep: self.keep.unwrap_or(3),
            eval_every: self.eval_every.unwrap_or(1000),
            log_every: self.log_every.unwrap_or(10),
        }
    }
}

impl Plan {
    /// Whether something that happens `every` so many steps, and at the end, happens after `step`.
    pub(crate) fn is_due(&self, every: u64, step: u64) -> bool {
        step == self.steps || (every > 0 && step.is_multiple_of(every))
    }
}
