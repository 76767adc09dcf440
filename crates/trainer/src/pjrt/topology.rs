//! Devices that are described but need not exist, for compiling ahead of time.

use super::executable::Executable;
use super::ffi::{self, Handle};
use super::{CompileOptions, Costs, Device, Failure, Plugin};

pub(crate) struct Topology {
    plugin: Plugin,
    topology: Handle,
}

impl Topology {
    /// `name` is in the plugin's terms, such as `v5e:2x4`.
    pub(crate) fn new(
        plugin: Plugin,
        name: &str,
        options: &[(&'static str, &'static str)],
    ) -> Result<Self, Failure> {
        let options: Vec<_> = options.iter().map(|&(k, v)| ffi::NamedValue::string(k, v)).collect();
        let args = ffi::TopologyDescription_Create {
            topology_name: name.as_ptr(),
            topology_name_size: name.len(),
            create_options: options.as_ptr(),
            num_options: options.len(),
            ..Default::default()
        };
        // SAFETY: the name and the options outlive the call.
        Ok(Self { plugin, topology: unsafe { plugin.call(args) }?.topology })
    }

    pub(crate) fn devices(&self) -> Result<Vec<Device>, Failure> {
        let Self { plugin, topology } = *self;
        let args =
            ffi::TopologyDescription_GetDeviceDescriptions { topology, ..Default::default() };
        // SAFETY: the topology is alive, and owns the descriptions.
        unsafe {
            let list = plugin.call(args)?;
            let list = ffi::slice(list.descriptions, list.num_descriptions);
            list.iter().map(|&description| Device::read(plugin, description)).collect()
        }
    }

    /// Compiles a program only to learn what it costs.
    pub(crate) fn compile(
        &self,
        stablehlo: &str,
        options: &CompileOptions,
    ) -> Result<Costs, Failure> {
        let (program, options) = (ffi::Program::mlir(stablehlo), options.to_bytes());
        let args = ffi::Compile {
            topology: self.topology,
            program: &raw const program,
            compile_options: options.as_ptr(),
            compile_options_size: options.len(),
            ..Default::default()
        };
        // SAFETY: the program and the options outlive the call, and the result is ours.
        unsafe { Executable::new(self.plugin, self.plugin.call(args)?.executable) }.costs()
    }
}

impl Drop for Topology {
    fn drop(&mut self) {
        let args =
            ffi::TopologyDescription_Destroy { topology: self.topology, ..Default::default() };
        // SAFETY: we own the topology.
        let _ = unsafe { self.plugin.call(args) };
    }
}
