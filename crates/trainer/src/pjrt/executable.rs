//! Compiled programs: running, saving and measuring them.

use std::ptr;
use std::sync::Arc;

use super::ffi::{self, Handle};
use super::{Buffer, Client, CompileOptions, Device, Failure, Plugin};

/// What the compiler says that one run takes on each device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Costs {
    pub peak_bytes: u64,
    pub flops: f64,
    pub bytes_accessed: f64,
}

/// A compiled program apart from any device.
pub(super) struct Executable {
    plugin: Plugin,
    executable: Handle,
}

impl Executable {
    /// # Safety
    /// `executable` must be an executable of `plugin` that nothing else destroys.
    pub(super) unsafe fn new(plugin: Plugin, executable: Handle) -> Self {
        Self { plugin, executable }
    }

    pub(super) fn costs(&self) -> Result<Costs, Failure> {
        let Self { plugin, executable } = *self;
        let memory = ffi::Executable_GetCompiledMemoryStats { executable, ..Default::default() };
        let analysis = ffi::Executable_GetCostAnalysis { executable, ..Default::default() };
        // SAFETY: the executable is alive and owns the properties, whose kind says which member
        // of the union is set.
        unsafe {
            let analysis = plugin.call(analysis)?;
            let properties = ffi::slice(analysis.properties, analysis.num_properties);
            // The compiler leaves out a property that is zero.
            let property = |name: &str| {
                let named =
                    |p: &&ffi::NamedValue| ffi::slice(p.name, p.name_size) == name.as_bytes();
                let found = properties.iter().find(named).filter(|p| p.kind == ffi::VALUE_FLOAT);
                found.map_or(0.0, |property| f64::from(property.value.float))
            };
            Ok(Costs {
                peak_bytes: plugin.call(memory)?.peak_memory_in_bytes as u64,
                flops: property("flops"),
                bytes_accessed: property("bytes accessed"),
            })
        }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        let args = ffi::Executable_Destroy { executable: self.executable, ..Default::default() };
        // SAFETY: we own the executable.
        let _ = unsafe { self.plugin.call(args) };
    }
}

/// A compiled program that is ready to run on its devices.
pub(crate) struct LoadedExecutable {
    client: Arc<Client>,
    executable: Handle,
    outputs: usize,
}

// SAFETY: PJRT's executables are thread-safe.
unsafe impl Send for LoadedExecutable {}
// SAFETY: as above.
unsafe impl Sync for LoadedExecutable {}

impl LoadedExecutable {
    pub(crate) fn compile(
        client: &Arc<Client>,
        stablehlo: &str,
        options: &CompileOptions,
    ) -> Result<Self, Failure> {
        let (program, options) = (ffi::Program::mlir(stablehlo), options.to_bytes());
        let args = ffi::Client_Compile {
            client: client.client,
            program: &raw const program,
            compile_options: options.as_ptr(),
            compile_options_size: options.len(),
            ..Default::default()
        };
        // SAFETY: the program and the options outlive the call, and the result is ours.
        unsafe { Self::new(client, client.plugin.call(args)?.executable) }
    }

    /// Loads what [`Self::serialize`] gave. The bytes hold machine code: check them first.
    pub(crate) fn deserialize(client: &Arc<Client>, bytes: &[u8]) -> Result<Self, Failure> {
        let args = ffi::Executable_DeserializeAndLoad {
            client: client.client,
            serialized_executable: bytes.as_ptr(),
            serialized_executable_size: bytes.len(),
            ..Default::default()
        };
        // SAFETY: the bytes outlive the call, and the result is ours.
        unsafe { Self::new(client, client.plugin.call(args)?.loaded_executable) }
    }

    /// # Safety
    /// `executable` must be a loaded executable of `client` that nothing else destroys.
    unsafe fn new(client: &Arc<Client>, executable: Handle) -> Result<Self, Failure> {
        let mut this = Self { client: client.clone(), executable, outputs: 0 };
        let inner = this.inner()?;
        let args =
            ffi::Executable_NumOutputs { executable: inner.executable, ..Default::default() };
        // SAFETY: `inner` is alive.
        this.outputs = unsafe { client.plugin.call(args) }?.num_outputs;
        Ok(this)
    }

    fn inner(&self) -> Result<Executable, Failure> {
        let (plugin, loaded_executable) = (self.client.plugin, self.executable);
        let args = ffi::LoadedExecutable_GetExecutable { loaded_executable, ..Default::default() };
        // SAFETY: we are alive, and the result is ours.
        unsafe { Ok(Executable::new(plugin, plugin.call(args)?.executable)) }
    }

    pub(crate) fn serialize(&self) -> Result<Vec<u8>, Failure> {
        let inner = self.inner()?;
        let args = ffi::Executable_Serialize { executable: inner.executable, ..Default::default() };
        // SAFETY: `inner` is alive, and the bytes are copied before their deleter runs.
        unsafe {
            let done = self.client.plugin.call(args)?;
            let bytes = ffi::slice(done.serialized_bytes, done.serialized_bytes_size).to_vec();
            if let Some(delete) = done.serialized_executable_deleter {
                delete(done.serialized_executable);
            }
            Ok(bytes)
        }
    }

    /// Whether [`Self::execute`] takes its argument lists for exactly these devices, in order.
    pub(crate) fn runs_on(&self, devices: &[Device]) -> Result<bool, Failure> {
        let executable = self.executable;
        let args = ffi::LoadedExecutable_AddressableDevices { executable, ..Default::default() };
        // SAFETY: the executable is alive, and owns the list.
        let actual = unsafe {
            let list = self.client.plugin.call(args)?;
            ffi::slice(list.addressable_devices, list.num_addressable_devices)
        };
        let expected: Result<Vec<_>, _> = devices.iter().map(|d| self.client.handle(d)).collect();
        Ok(expected? == actual)
    }

    /// Starts a run with a list of arguments for each local device, and gives each device's
    /// results. A failure during the run shows when a result is used.
    ///
    /// Arguments whose index is not in `kept` may be donated; using one afterwards is an error.
    pub(crate) fn execute(
        &self,
        arguments: &[Vec<&Buffer>],
        kept: &[i64],
    ) -> Result<Vec<Vec<Buffer>>, Failure> {
        let num_args = arguments.first().map_or(0, Vec::len);
        let ours = |buffer: &&Buffer| Arc::ptr_eq(&buffer.client, &self.client);
        assert!(arguments.iter().all(|list| list.len() == num_args && list.iter().all(ours)));
        let handles = |list: &Vec<&Buffer>| list.iter().map(|buffer| buffer.buffer).collect();
        let inputs: Vec<Vec<Handle>> = arguments.iter().map(handles).collect();
        let input_lists: Vec<_> = inputs.iter().map(Vec::as_ptr).collect();
        let mut outputs = vec![vec![ptr::null_mut(); self.outputs]; arguments.len()];
        let output_lists: Vec<_> = outputs.iter_mut().map(Vec::as_mut_ptr).collect();
        let mut options = ffi::ExecuteOptions {
            non_donatable_input_indices: kept.as_ptr(),
            num_non_donatable_input_indices: kept.len(),
            ..Default::default()
        };
        let args = ffi::LoadedExecutable_Execute {
            executable: self.executable,
            options: &raw mut options,
            argument_lists: input_lists.as_ptr(),
            num_devices: arguments.len(),
            num_args,
            output_lists: output_lists.as_ptr(),
            ..Default::default()
        };
        // SAFETY: every list outlives the call and has the length that the header asks for, and
        // the buffers are this client's. The plugin checks the number of devices.
        unsafe { self.client.plugin.call(args) }?;
        let own = |buffer| Buffer { client: self.client.clone(), buffer };
        Ok(outputs.into_iter().map(|list| list.into_iter().map(own).collect()).collect())
    }
}

impl Drop for LoadedExecutable {
    fn drop(&mut self) {
        let executable = self.executable;
        let args = ffi::LoadedExecutable_Destroy { executable, ..Default::default() };
        // SAFETY: we own the executable.
        let _ = unsafe { self.client.plugin.call(args) };
    }
}
