//! A loaded plugin, the one checked path into it, and its errors and events.

use std::ffi::c_void;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;

use super::ffi::{self, Call, Handle};

/// What a plugin said when a call failed.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    message: String,
    out_of_memory: bool,
}

impl Failure {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), out_of_memory: false }
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        self.out_of_memory
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Failure {
    /// The compiler can append a whole program to its message, so only the start is shown.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.message[..self.message.floor_char_boundary(1500)];
        write!(f, "{}{}", shown.trim_end(), if shown == self.message { "" } else { " [...]" })
    }
}

impl std::error::Error for Failure {}

/// The function table of a library that stays loaded for the life of the process.
#[derive(Clone, Copy)]
pub(crate) struct Plugin(*const ffi::Api);

// SAFETY: the table is constant, and PJRT's functions may be called from any thread.
unsafe impl Send for Plugin {}
// SAFETY: as above.
unsafe impl Sync for Plugin {}

impl Plugin {
    /// Loads and initialises a library, or finds it already loaded.
    pub(crate) fn load(path: &Path) -> Result<Self, Failure> {
        static LOADED: Mutex<Vec<(PathBuf, Plugin)>> = Mutex::new(Vec::new());
        let path = path.canonicalize().map_err(|error| Failure::new(error.to_string()))?;
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, plugin)) = loaded.iter().find(|(known, _)| *known == path) {
            return Ok(*plugin);
        }
        let plugin = Self::open(&path)?;
        let (major, minor) = plugin.version();
        if major != 0 {
            return Err(Failure::new(format!("it speaks PJRT {major}.{minor}, and tpuft 0.x")));
        }
        // SAFETY: the call has no arguments.
        unsafe { plugin.call(ffi::Plugin_Initialize::default()) }?;
        loaded.push((path, plugin));
        Ok(plugin)
    }

    fn open(path: &Path) -> Result<Self, Failure> {
        let explain = |error: libloading::Error| match std::error::Error::source(&error) {
            Some(cause) => Failure::new(cause.to_string()),
            None => Failure::new(error.to_string()),
        };
        // SAFETY: loading runs the library's initialisers. The user chose it, or its hash is pinned.
        let library = unsafe { libloading::Library::new(path) }.map_err(explain)?;
        // Plugins start threads that run their code, so unloading one is never safe.
        let library = Box::leak(Box::new(library));
        // SAFETY: this is the signature that PJRT gives the symbol.
        let api = unsafe {
            library
                .get::<unsafe extern "C" fn() -> *const ffi::Api>("GetPjrtApi")
                .map_err(explain)?()
        };
        if api.is_null() { Err(Failure::new("GetPjrtApi returned nothing")) } else { Ok(Self(api)) }
    }

    /// The major and minor version of the C API.
    pub(crate) fn version(self) -> (i32, i32) {
        // SAFETY: the table lives as long as the library.
        let version = unsafe { &(*self.0).pjrt_api_version };
        (version.major_version, version.minor_version)
    }

    /// The function that takes `A`, unless the plugin is too old to have it or leaves it out.
    fn function<A: Call, R>(self) -> Result<unsafe extern "C" fn(*mut A) -> R, Failure> {
        let offset = size_of::<ffi::Api>() + A::SLOT * size_of::<Handle>();
        // SAFETY: the slot is read only if it lies within the size that the table declares.
        let function = unsafe {
            let present = offset + size_of::<Handle>() <= (*self.0).struct_size;
            if present { self.0.byte_add(offset).cast::<Option<_>>().read() } else { None }
        };
        function.ok_or_else(|| Failure::new(format!("the plugin has no PJRT_{}", A::NAME)))
    }

    /// Calls the function that takes `args`, and gives them back with their outputs filled in.
    ///
    /// # Safety
    /// Every pointer in `args` must be valid as the header describes, and every handle must come
    /// from this plugin.
    pub(super) unsafe fn call<A: Call>(self, mut args: A) -> Result<A, Failure> {
        // SAFETY: the caller's promise. The function returns null or an error that we now own.
        unsafe { self.check(self.function::<A, Handle>()?(&raw mut args)) }.map(|()| args)
    }

    /// Reads and frees an error, if there is one.
    ///
    /// # Safety
    /// `error` must be null, or an error of this plugin that nothing else frees.
    unsafe fn check(self, error: Handle) -> Result<(), Failure> {
        if error.is_null() {
            return Ok(());
        }
        let mut text = ffi::Error_Message { error, ..Default::default() };
        let mut code = ffi::Error_GetCode { error, ..Default::default() };
        let mut destroy = ffi::Error_Destroy { error, ..Default::default() };
        // SAFETY: the error is alive until the last call, and its message is copied before that.
        let message = unsafe {
            self.function::<_, ()>()?(&raw mut text);
            self.function::<_, Handle>()?(&raw mut code);
            let message = ffi::string(text.message, text.message_size);
            self.function::<_, ()>()?(&raw mut destroy);
            message
        };
        Err(Failure { message, out_of_memory: code.code == ffi::RESOURCE_EXHAUSTED })
    }
}

/// Work that a device has yet to finish.
pub(super) struct Event {
    plugin: Plugin,
    event: Handle,
}

// SAFETY: PJRT's events are thread-safe.
unsafe impl Send for Event {}

impl Event {
    /// # Safety
    /// `event` must be an event of `plugin` that nothing else destroys.
    pub(super) unsafe fn new(plugin: Plugin, event: Handle) -> Self {
        Self { plugin, event }
    }

    pub(super) fn wait(self) -> Result<(), Failure> {
        let args = ffi::Event_Await { event: self.event, ..Default::default() };
        // SAFETY: the event is alive.
        unsafe { self.plugin.call(args) }.map(drop)
    }

    /// Keeps `bytes` alive until the work is done. If that cannot be arranged they are leaked,
    /// since the device may still be reading them.
    pub(super) fn hold(self, bytes: Bytes) -> Result<(), Failure> {
        unsafe extern "C" fn release(error: Handle, held: *mut c_void) {
            // SAFETY: `held` is the box made below, and the plugin calls back exactly once. The
            // error is ours to free; the buffer's own event reports it to whoever uses the buffer.
            let _ = unsafe { Box::from_raw(held.cast::<(Plugin, Bytes)>()).0.check(error) };
        }
        let args = ffi::Event_OnReady {
            event: self.event,
            callback: Some(release),
            user_arg: Box::into_raw(Box::new((self.plugin, bytes))).cast(),
            ..Default::default()
        };
        // SAFETY: the event is alive, and the callback outlives the event's handle.
        unsafe { self.plugin.call(args) }.map(drop)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let args = ffi::Event_Destroy { event: self.event, ..Default::default() };
        // SAFETY: we own the event.
        let _ = unsafe { self.plugin.call(args) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::{DeviceKind, PluginFile};

    /// libtpu is newer than our declarations, and most of its calls cannot be tried without a TPU.
    /// But each starts by checking its arguments' size, and says how much it wants.
    #[test]
    fn libtpu_wants_no_larger_arguments_than_we_give() {
        let file = PluginFile::install(DeviceKind::Tpu, &tpuft_pipeline::progress::Silent).unwrap();
        file.api_version().unwrap();
        let plugin = Plugin::load(file.path()).unwrap();
        let check = |error: Failure, size: usize| {
            assert!(error.message.contains(&format!("expected {size}, got 0")), "{error}");
        };
        for declared in ffi::declarations() {
            // The first three handle errors, and so cannot return one.
            let Some(slot @ 3..) = declared.slot else { continue };
            let mut empty = [0usize; 32];
            // SAFETY: the slot is in the table, and a size of 0 is refused before anything is read.
            let outcome = unsafe {
                let table = plugin.0.add(1).cast::<unsafe extern "C" fn(*mut usize) -> Handle>();
                plugin.check(table.add(slot).read()(empty.as_mut_ptr()))
            };
            check(outcome.unwrap_err(), declared.size);
        }
        let mut options = ffi::ExecuteOptions::default();
        let size = std::mem::take(&mut options.struct_size);
        let args =
            ffi::LoadedExecutable_Execute { options: &raw mut options, ..Default::default() };
        // SAFETY: as above.
        check(unsafe { plugin.call(args) }.err().unwrap(), size);
    }
}
