//! The `tpuft` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    tpuft::run(std::env::args_os()).into()
}
