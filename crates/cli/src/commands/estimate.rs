//! `tpuft estimate`, which is hidden: prices any StableHLO file on a TPU as `compile` prices our
//! own step. The benchmarks put their peers through it.

use std::fmt::Write;

use clap::Args;
use serde_json::json;
use tpuft_pipeline::Result;
use tpuft_pipeline::store::Location;
use tpuft_trainer::Mesh;
use tpuft_trainer::runtime::Target;

use super::Context;

#[derive(Args)]
pub(crate) struct EstimateArgs {
    /// A program as StableHLO text
    file: String,

    /// The TPU slice to compile for
    #[arg(long, default_value = "v5e-1")]
    target: String,
}

impl EstimateArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let (target, program) =
            (Target::parse(&self.target)?, Location::parse(&self.file)?.read()?);
        let mesh = Mesh::data_parallel(target.devices());
        let fit =
            target.compile(&String::from_utf8_lossy(&program), &mesh, context.sink.as_ref())?;
        let mut document = json!(fit);
        let mut text = format!("{document:#}");
        for kernel in &fit.kernels {
            let cycles = kernel.cycles.map_or("-".into(), |cycles| cycles.to_string());
            let (runs, name, shape, origin) =
                (kernel.runs, &kernel.name, &kernel.shape, &kernel.origin);
            let _ = write!(text, "\n{cycles:>10} x {runs:<3} {name} {shape} {origin}");
        }
        document["kernels"] = json!(fit.kernels);
        context.output.result(&document, text)
    }
}
