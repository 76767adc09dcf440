//! `tpuft report`

use clap::Args;
use tpuft_pipeline::{Error, Result};

use super::Context;

#[derive(Args)]
pub(crate) struct ReportArgs {}

impl ReportArgs {
    pub(crate) fn run(self, _: &Context) -> Result<()> {
        Err(Error::usage("`tpuft report` is not in this build"))
    }
}
