//! The `tpuft` command.

mod cache_args;
mod commands;
mod config_file;
mod device_args;
mod output;
mod page;
mod run_args;
mod source_args;
mod terminal;

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;

use crate::commands::{Command, Context};
use crate::output::Output;
use crate::terminal::Terminal;

/// Fine-tune models on TPUs without letting the accelerator wait.
#[derive(Parser)]
#[command(name = "tpuft", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print the result as one JSON document
    #[arg(long, global = true)]
    json: bool,
}

fn main() -> ExitCode {
    let terminal = Arc::new(Terminal::new());
    let run = |cli: Cli| {
        cli.command.run(&Context { sink: terminal.clone(), output: Output::new(cli.json) })
    };
    match config_file::parse().and_then(run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal.fail(&error);
            ExitCode::from(if error.is_usage() { 2 } else { 1 })
        }
    }
}
