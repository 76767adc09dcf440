//! `tpuft generate`

use clap::Args;
use tpuft_pipeline::{Error, Result};

use super::Context;

#[derive(Args)]
pub(crate) struct GenerateArgs {}

impl GenerateArgs {
    pub(crate) fn run(self, _: &Context) -> Result<()> {
        Err(Error::usage("`tpuft generate` is not in this build"))
    }
}
