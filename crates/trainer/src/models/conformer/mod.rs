//! The Conformer transducer.

use tpuft_pipeline::infeed::Dataset;
use tpuft_pipeline::{Error, Result};

use super::Model;

pub(super) const PRESETS: &[&str] = &[];

pub(super) fn preset(name: &str, _: Option<&Dataset>) -> Result<Vec<u8>> {
    Err(Error::usage(format!("the preset {name} is not in this build")))
}

pub(super) fn from_config(_: &[u8]) -> Result<Box<dyn Model>> {
    Err(Error::usage("the Conformer is not in this build"))
}
