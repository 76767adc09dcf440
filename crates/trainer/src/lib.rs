//! The device side of tpuft: models traced to StableHLO, and the loop that runs them through PJRT.

mod array;
mod checkpoint;
mod graph;
mod mesh;
mod pjrt;
mod report;

pub mod runtime;

pub use mesh::Mesh;
