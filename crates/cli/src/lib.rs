//! The `tpuft` command as a function, which the binary and the Python package both call.

mod cache_args;
mod commands;
mod config_file;
mod device_args;
mod output;
mod page;
mod run_args;
mod source_args;
mod terminal;
mod trace;

use std::ffi::OsString;
use std::sync::Arc;

use clap::Parser;
use tpuft_pipeline::Result;

use crate::commands::{Command, Context};
use crate::output::Output;
use crate::terminal::Terminal;
use crate::trace::Trace;

/// Fine-tune models on TPUs without letting the accelerator wait.
#[derive(Parser)]
#[command(name = "tpuft", bin_name = "tpuft", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print the result as one JSON document
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,

    /// Write a timeline of every thread's work, which Perfetto opens
    #[arg(long, global = true, help_heading = "Output", value_name = "FILE")]
    trace: Option<String>,
}

impl Cli {
    fn run(self, context: &Context) -> Result<()> {
        let trace = self.trace.as_deref().map(Trace::start).transpose()?;
        let result = self.command.run(context);
        // The timeline of a run that failed or was stopped is worth as much as any other.
        match trace.map(Trace::finish) {
            Some(Ok(place)) => context.sink.note(&format!("wrote the timeline to {place}")),
            Some(Err(error)) if result.is_ok() => return Err(error),
            Some(Err(error)) => context.sink.warn(&error.to_string()),
            None => {}
        }
        result
    }
}

/// Runs a command line, whose first word is the program's name, and gives its exit status.
///
/// It acts as the process's `main`: it prints, handles signals and may exit. Call it once.
pub fn run(words: impl IntoIterator<Item = OsString>) -> u8 {
    let terminal = Arc::new(Terminal::new());
    tpuft_pipeline::store::report_to(terminal.clone());
    let run = |cli: Cli| {
        let context = Context { sink: terminal.clone(), output: Output::new(cli.json) };
        cli.run(&context)
    };
    match config_file::parse(words.into_iter().collect()).and_then(run) {
        Ok(()) => 0,
        Err(error) => {
            terminal.fail(&error);
            if error.is_usage() { 2 } else { 1 }
        }
    }
}
