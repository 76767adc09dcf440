//! The `tpuft` binary, driven as a user would. One test target, so that it links once.

mod devices;
mod layers;
mod support;
