//! The subcommands, a file each.

mod cache_tasks;
mod compile;
mod doctor;
mod estimate;
mod eval;
mod inspect;
mod plugin;
mod tasks;
mod train;

use std::sync::Arc;

use clap::Subcommand;
use tpuft_pipeline::Result;
use tpuft_pipeline::progress::Sink;

use crate::cache_args::CacheArgs;
use crate::output::Output;

/// What every command reports through.
pub(crate) struct Context {
    /// Progress and warnings, for stderr.
    pub sink: Arc<dyn Sink>,
    /// Results, for stdout.
    pub output: Output,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Tokenize and pack a task's data into a cache
    CacheTasks(Box<CacheArgs>),
    /// Fine-tune a model, or resume a run
    Train(Box<train::TrainArgs>),
    /// Score a model on a cache's split
    Eval(Box<eval::EvalArgs>),
    /// Compile a step for a TPU slice, with no TPU, and say whether it fits
    Compile(Box<compile::CompileArgs>),
    /// Describe a cache, print its examples or batches, or check it for damage
    Inspect(inspect::Inspect),
    /// Check devices, plugins and storage
    Doctor(doctor::DoctorArgs),
    /// Manage the PJRT plugins that drive devices
    Plugin(plugin::PluginArgs),
    /// List libtpu's estimate for each kernel of a StableHLO file
    #[command(hide = true)]
    Estimate(estimate::EstimateArgs),
    /// List the built-in tasks, print one, or preview the text that a task makes of your data
    Tasks(Box<tasks::Tasks>),
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::CacheTasks(args) => cache_tasks::run(&args, context),
            Self::Train(args) => args.run(context),
            Self::Eval(args) => args.run(context),
            Self::Compile(args) => args.run(context),
            Self::Inspect(args) => args.run(context),
            Self::Doctor(args) => args.run(context),
            Self::Plugin(args) => args.run(context),
            Self::Estimate(args) => args.run(context),
            Self::Tasks(command) => command.run(context),
        }
    }
}
