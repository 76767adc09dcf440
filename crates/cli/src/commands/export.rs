//! `tpuft export`

use clap::Args;
use tpuft_pipeline::Result;
use tpuft_pipeline::store::Location;
use tpuft_trainer::export::export;

use super::Context;

#[derive(Args)]
#[command(after_help = "Examples:
  tpuft export --model runs/bard --out bard
  tpuft export --model runs/boolq/checkpoints/step-00001000 --out gs://my-bucket/boolq")]
pub(crate) struct ExportArgs {
    /// A run folder, for its latest checkpoint, or one of its checkpoints
    #[arg(long, value_name = "RUN")]
    model: String,

    /// The folder to write
    #[arg(long, value_name = "DIR")]
    out: String,

    /// Replace the model that is in that folder
    #[arg(long)]
    overwrite: bool,
}

impl ExportArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let out = Location::parse(&self.out)?;
        let export = export(&self.model, &out, self.overwrite, context.sink.clone())?;
        let (parameters, files) = (export.parameters, export.files.join(", "));
        context.output.result(&export, format!("wrote {parameters} parameters to {out}: {files}"))
    }
}
