//! `tpuft export`

use clap::Args;
use tpuft_pipeline::{Error, Result};

use super::Context;

#[derive(Args)]
pub(crate) struct ExportArgs {}

impl ExportArgs {
    pub(crate) fn run(self, _: &Context) -> Result<()> {
        Err(Error::usage("`tpuft export` is not in this build"))
    }
}
