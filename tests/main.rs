//! The `tpuft` binary, driven as a user would. One test target, so that it links once.

mod cache_content;
mod caching;
mod compiling;
mod devices;
mod folders;
mod inspect;
mod layers;
mod models;
mod real_sources;
mod resuming;
mod sources;
mod support;
mod toy;
mod training;
