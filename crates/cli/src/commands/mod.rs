//! The subcommands, a file each.

mod bench;
mod cache_tasks;
mod compile;
mod completions;
mod doctor;
mod estimate;
mod eval;
mod export;
mod generate;
mod inspect;
mod plugin;
mod report;
mod tasks;
mod train;
mod transcribe;

use std::sync::Arc;

use clap::Subcommand;
use tpuft_pipeline::Result;
use tpuft_pipeline::progress::Sink;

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
    CacheTasks(Box<cache_tasks::CacheTasksArgs>),
    /// Fine-tune a model, or resume a run
    Train(Box<train::TrainArgs>),
    /// Score a model on a cache's split
    Eval(Box<eval::EvalArgs>),
    /// Measure the infeed against the step, and say what holds a run back
    Bench(Box<bench::BenchArgs>),
    /// Draw a run's loss, metrics and infeed wait as a web page
    Report(Box<report::ReportArgs>),
    /// Write text from prompts
    Generate(Box<generate::GenerateArgs>),
    /// Write a run's model as a folder that transformers loads
    Export(Box<export::ExportArgs>),
    /// Turn audio files into text
    Transcribe(Box<transcribe::TranscribeArgs>),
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
    /// Print a script that completes commands and flags in a shell
    Completions(completions::CompletionsArgs),
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::CacheTasks(args) => args.run(context),
            Self::Train(args) => args.run(context),
            Self::Eval(args) => args.run(context),
            Self::Bench(args) => args.run(context),
            Self::Report(args) => args.run(context),
            Self::Generate(args) => args.run(context),
            Self::Export(args) => args.run(context),
            Self::Transcribe(args) => args.run(context),
            Self::Compile(args) => args.run(context),
            Self::Inspect(args) => args.run(context),
            Self::Doctor(args) => args.run(context),
            Self::Plugin(args) => args.run(context),
            Self::Estimate(args) => args.run(context),
            Self::Completions(args) => args.run(context),
            Self::Tasks(command) => command.run(context),
        }
    }
}
