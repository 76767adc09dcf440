//! `tpuft compile`

use clap::Args;
use indicatif::HumanBytes;
use tpuft_pipeline::cache::Length;
use tpuft_pipeline::{Error, Result};
use tpuft_trainer::runtime::Target;
use tpuft_trainer::train::fit::{self, Program, Verdict};

use super::Context;
use crate::cache_args::{CacheArgs, DEFAULT_MODEL};
use crate::device_args::DeviceArgs;
use crate::output;
use crate::run_args::{RunArgs, one_of};

#[derive(Args)]
#[command(after_help = "Examples:
  tpuft compile --target v5e-8 --model google-t5/t5-base --inputs-length 512 --targets-length 128
  tpuft compile --target v3-8 --task boolq --batch-size 256 --microbatches 2")]
pub(crate) struct CompileArgs {
    /// The TPU slice, such as v3-8, v4-8, v5e-1, v5e-256 or v6e-8
    #[arg(long)]
    target: String,

    /// Which of a run's programs to compile
    #[arg(long, default_value = "train", value_parser = one_of::<Program>(Program::NAMES))]
    program: Program,

    /// Also write the program as StableHLO text
    #[arg(long, value_name = "FILE")]
    stablehlo: Option<String>,

    /// Take the model and the lengths from the only cache, as --task does from the one it names
    #[arg(long)]
    cached: bool,

    #[command(flatten)]
    cache: CacheArgs,

    // Accepted, so that a command or a config.toml for `train` works here as it is.
    #[command(flatten)]
    device: DeviceArgs,

    #[command(flatten)]
    run: RunArgs,
}

impl CompileArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let target = Target::parse(&self.target)?;
        let device = self.device.options();
        if device.count.is_some() || device.plugin.is_some() {
            context.sink.warn("--devices and --plugin have no effect: --target gives the devices, and TPU_LIBRARY_PATH another libtpu");
        }
        let step = self.run.options()?.step;
        let mut options = self.model_and_lengths(context)?;
        (options.step, options.program) = (step, self.program);

        let verdict = fit::compile(&target, &options, context.sink.clone())?;
        if let Some(file) = &self.stablehlo {
            output::write_file(file, verdict.stablehlo.as_bytes())?;
        }
        context.output.result(&verdict, describe(&verdict, &options))?;
        match verdict.advice {
            None => Ok(()),
            Some(advice) => Err(Error::new(format!(
                "it does not fit: each device of a {target} would need {}, and has {}",
                HumanBytes(verdict.fit.peak_bytes),
                HumanBytes(verdict.fit.hbm_bytes)
            ))
            .with_hint(advice)),
        }
    }

    /// Flags come first, and then a cache if one is named.
    fn model_and_lengths(&self, context: &Context) -> Result<fit::Options> {
        let fixed =
            |length| if let Some(Length::Exactly(length)) = length { Some(length) } else { None };
        let (inputs, targets) = (fixed(self.cache.inputs_length), fixed(self.cache.targets_length));
        let lengths_given = targets.is_some();
        let named = self.cached || self.cache.choice.is_given() || self.cache.name.is_some();
        let dataset = match named.then(|| self.cache.open()).transpose() {
            Ok(dataset) => dataset,
            Err(error) if lengths_given => {
                context.sink.warn(&format!("{error}; going by the flags alone"));
                None
            }
            Err(error) => {
                let hint = "build the cache, or pass --inputs-length and --targets-length";
                return Err(error.with_hint(hint));
            }
        };
        let cached = dataset.as_ref().map(|dataset| dataset.lengths());
        let cached_model = dataset.as_ref().map_or(DEFAULT_MODEL, |dataset| dataset.model());
        let model = self.cache.model.as_deref().unwrap_or(cached_model);
        let mut options = fit::Options::new(model);
        options.inputs_length = inputs.or(cached.and_then(|cached| cached.inputs));
        options.targets_length = targets.or(cached.map(|cached| cached.targets));
        Ok(options)
    }
}

fn lengths(verdict: &Verdict) -> String {
    match (verdict.inputs_length, verdict.targets_length) {
        (Some(inputs), targets) => format!("({inputs}, {targets})"),
        (None, targets) => targets.to_string(),
    }
}

fn describe(verdict: &Verdict, options: &fit::Options) -> String {
    let Verdict { fit, batch_size, mesh, .. } = verdict;
    let (peak, all) = (HumanBytes(fit.peak_bytes), HumanBytes(fit.hbm_bytes));
    let mut lines = vec![
        format!(
            "{}, {} program, {batch_size} x {}",
            options.model,
            options.program,
            lengths(verdict)
        ),
        format!("target  {}: {} devices as {mesh}; compiled, not run", fit.target, fit.devices),
        format!(
            "memory  {peak} of {all} per device: {}",
            if fit.fits { "fits" } else { "too much" }
        ),
    ];
    lines.extend(fit.flops.map(|flops| format!("work    {:.1} GFLOP per device", flops / 1e9)));
    lines.extend(fit.estimated_step_seconds.zip(fit.estimated_cycles).map(|(seconds, cycles)| {
        let (ms, millions) = (seconds * 1e3, cycles as f64 / 1e6);
        format!("time    {ms:.2} ms ({millions:.1} million cycles), by the compiler's estimate")
    }));
    lines.join("\n")
}
