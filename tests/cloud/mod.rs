//! Buckets: the server that stands in for them, and what tpuft does there.

mod bucket;
mod client;

pub(crate) use bucket::Bucket;
