//! The data side of tpuft: files in, host batches out. Nothing here knows a model or a device.

mod error;
mod pack;
mod random;

pub mod audio;
pub mod cache;
pub mod infeed;
pub mod metrics;
pub mod progress;
pub mod schema;
pub mod source;
pub mod store;
pub mod task;
pub mod tokenize;

pub use error::{Error, Result};
