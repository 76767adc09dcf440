//! The `tpuft` binary, driven as a user would. One test target, so that it links once.

mod cache_content;
mod caching;
mod devices;
mod inspect;
mod layers;
mod real_sources;
mod sources;
mod support;
