//! Buckets: the server that stands in for them, and what tpuft does there.

mod bucket;
mod client;
mod credentials;
mod killing;
mod running;

pub(crate) use bucket::Bucket;
