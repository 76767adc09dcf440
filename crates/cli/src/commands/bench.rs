//! `tpuft bench`

use clap::Args;
use tpuft_pipeline::{Error, Result};

use super::Context;

#[derive(Args)]
pub(crate) struct BenchArgs {}

impl BenchArgs {
    pub(crate) fn run(self, _: &Context) -> Result<()> {
        Err(Error::usage("`tpuft bench` is not in this build"))
    }
}
