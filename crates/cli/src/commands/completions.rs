//! `tpuft completions`

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use serde_json::json;
use tpuft_pipeline::Result;

use super::Context;

#[derive(Args)]
#[command(after_help = "Examples:
  tpuft completions bash > ~/.local/share/bash-completion/completions/tpuft
  tpuft completions zsh > ~/.zfunc/_tpuft
  tpuft completions fish > ~/.config/fish/completions/tpuft.fish")]
pub(crate) struct CompletionsArgs {
    shell: Shell,
}

impl CompletionsArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Cli::command(), "tpuft", &mut script);
        let script = String::from_utf8_lossy(&script);
        context.output.result(&json!({"shell": self.shell.to_string(), "script": script}), &script)
    }
}
