//! The data side of tpuft: files in, host batches out. Nothing here knows a model or a device.

pub mod cache;

mod error;

pub mod infeed;

pub mod progress;

pub mod schema;

pub mod store;

pub mod tokenize;

pub use error::{Error, Result};
