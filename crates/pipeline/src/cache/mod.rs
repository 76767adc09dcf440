//! Caches: tokenized, packed and shuffled examples, kept as Arrow shards under a manifest.
//!
//! `docs/cache-format.md` describes the files.

mod block;
mod build;
mod columns;
mod current;
mod ipc;
mod manifest;
mod open;
mod split;
mod summary;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod writer;

pub use block::{Block, Column};
pub use build::{Built, Length, Model, Request, Share, Steps, Truncate, build, prune};
pub use manifest::{Compression, FORMAT_VERSION, Speech, Statistics};
pub use open::{Cache, list};
pub use split::{BlockInfo, BlockReader, Split};
pub use summary::Summary;

// Blocks are used as they lie in the file.
const _: () = assert!(cfg!(target_endian = "little"), "shards are little-endian");
