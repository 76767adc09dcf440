//! The `tpuft` binary, driven as a user would. One test target, so that it links once.

mod benching;
mod cache_content;
mod caching;
mod cloud;
mod cluster;
mod compiling;
mod corpora;
mod devices;
mod folders;
mod inspect;
mod language;
mod layers;
mod models;
mod packaging;
mod real_sources;
mod recordings;
mod released;
mod resuming;
mod sources;
mod speech;
mod streaming;
mod support;
mod toy;
mod training;
