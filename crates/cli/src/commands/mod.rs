//! The subcommands, a file each.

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
pub(crate) enum Command {}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        match self {}
    }
}
