//! The data side of tpuft: files in, host batches out. Nothing here knows a model or a device.

mod error;

pub mod progress;

pub mod store;

pub use error::{Error, Result};
