//! `tpuft transcribe`

use clap::Args;
use tpuft_pipeline::{Error, Result};

use super::Context;

#[derive(Args)]
pub(crate) struct TranscribeArgs {}

impl TranscribeArgs {
    pub(crate) fn run(self, _: &Context) -> Result<()> {
        Err(Error::usage("`tpuft transcribe` is not in this build"))
    }
}
