//! `tpuft plugin`: fetching the libraries that drive each kind of device.

use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;
use tpuft_pipeline::Result;
use tpuft_trainer::runtime::{DeviceKind, PluginFile};

use super::Context;

#[derive(Args)]
#[command(after_help = "Examples:
  tpuft plugin install tpu")]
pub(crate) struct PluginArgs {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Fetch a pinned plugin with pip, check its hash, and print where it is
    Install { plugin: Name },
}

#[derive(Clone, Copy, ValueEnum)]
enum Name {
    /// XLA for the CPU, which is also fetched on first use
    Cpu,
    /// libtpu, under Google Cloud's terms; `tpuft compile` needs it too
    Tpu,
    /// XLA for NVIDIA GPUs, which needs CUDA 12 and cuDNN
    #[value(alias = "gpu")]
    Cuda,
}

impl PluginArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let Action::Install { plugin } = self.action;
        let kind = match plugin {
            Name::Cpu => DeviceKind::Cpu,
            Name::Tpu => DeviceKind::Tpu,
            Name::Cuda => DeviceKind::Gpu,
        };
        let file = PluginFile::install(kind, context.sink.as_ref())?;
        if let Ok(Some(first)) = PluginFile::find(kind)
            && first.path() != file.path()
        {
            let (path, origin) = (first.path().display(), first.origin());
            context.sink.warn(&format!("{path} (from {origin}) is used unless you pass --plugin"));
        }
        let path = file.path().display().to_string();
        let document =
            json!({"plugin": kind.plugin_name(), "package": file.origin(), "path": path});
        context.output.result(&document, &path)
    }
}
