//! The device side of tpuft: models traced to StableHLO, and the loop that runs them through PJRT.

mod array;
mod checkpoint;
#[cfg(test)]
mod checks;
mod choice;
mod diagnosis;
mod graph;
mod mesh;
mod models;
mod nn;
mod optim;
mod pjrt;
mod placement;
mod report;

pub mod bench;
pub mod eval;
pub mod export;
pub mod generate;
pub mod runtime;
pub mod train;
pub mod transcribe;

pub use mesh::Mesh;
pub use nn::{Precision, Remat};
pub use optim::{Optimizer, Schedule};
