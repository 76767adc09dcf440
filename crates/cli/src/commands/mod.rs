//! The subcommands, a file each.

mod cache_tasks;
mod doctor;
mod estimate;
mod plugin;
mod tasks;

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
            Self::Doctor(args) => args.run(context),
            Self::Plugin(args) => args.run(context),
            Self::Estimate(args) => args.run(context),
            Self::Tasks(command) => command.run(context),
        }
    }
}
