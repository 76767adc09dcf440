//! The data side of tpuft: files in, host batches out. Nothing here knows a model or a device.

pub mod cache;

mod error;

pub mod infeed;

pub mod metrics;

mod pack;

pub mod progress;

mod random;

pub mod schema;

pub mod source;

pub mod store;

pub mod task;

pub mod tokenize;

pub use error::{Error, Result};
