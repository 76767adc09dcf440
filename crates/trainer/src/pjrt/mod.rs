//! The PJRT C API made safe. It knows no graphs, meshes or files.
//!
//! Every call goes through [`Plugin::call`], which checks that the plugin has the function and
//! turns its error into a [`Failure`]. Plugins are never unloaded, and each handle keeps its
//! client alive, so handles may be dropped in any order and on any thread.

#![allow(unsafe_code)]

mod buffer;
mod client;
mod executable;
mod ffi;
mod options;
mod plugin;
mod process;
mod topology;

pub(crate) use buffer::{Buffer, Download};
pub(crate) use client::{Client, Device};
pub(crate) use executable::{Costs, LoadedExecutable};
pub(crate) use options::CompileOptions;
pub(crate) use plugin::{Failure, Plugin};
pub(crate) use process::set_default_variables;
pub(crate) use topology::Topology;
