//! Devices: finding and opening them, moving arrays to and from them, and running programs.
//!
//! A program is StableHLO text for a [`Mesh`]. Devices take their positions in a mesh host by host,
//! so that each host feeds one contiguous run of a batch's rows.

mod device;
mod executable;
mod executable_cache;
mod hosts;
mod install;
mod plugins;
mod target;
#[cfg(test)]
mod tests;
pub(crate) mod tile;
mod transfer;

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::{Error, Result};

use self::device::Hardware;
pub use self::device::{DeviceKind, DeviceOptions};
pub(crate) use self::executable::{Arg, Executable};
use self::executable_cache::ExecutableCache;
#[cfg(test)]
pub(crate) use self::install::test_plugins;
pub use self::plugins::{PluginFile, home};
pub use self::target::{Fit, Kernel, Target};
pub(crate) use self::transfer::DeviceArray;
use crate::mesh::{Mesh, Sharding};
use crate::pjrt::{Client, Device, Failure, Plugin};

/// More threads than this only get in each other's way.
const MOST_CPU_DEVICES: usize = 256;

const OUT_OF_MEMORY: &str = "the device is out of memory";

/// The devices that a run uses. Clones share them.
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

struct Inner {
    client: Arc<Client>,
    kind: DeviceKind,
    /// Every host's devices, by mesh position.
    devices: Vec<Device>,
    /// The positions of this host's devices.
    local: Range<usize>,
    version: String,
    cache: Option<ExecutableCache>,
    compilations: AtomicUsize,
    /// Devices that got two programs in different orders would wait for each other forever.
    launch: Mutex<()>,
    sink: Arc<dyn Sink>,
}

impl Runtime {
    /// Opens the devices that `options` ask for, and tells `sink` which they are and why.
    ///
    /// An accelerator that is present but unusable is an error, never a reason to use the CPU.
    pub fn open(options: &DeviceOptions, sink: Arc<dyn Sink>) -> Result<Self> {
        Self::open_on(&Hardware::detect(), PluginFile::require, options, sink)
    }

    fn open_on(
        hardware: &Hardware,
        find: impl Fn(DeviceKind, &dyn Sink) -> Result<PluginFile>,
        options: &DeviceOptions,
        sink: Arc<dyn Sink>,
    ) -> Result<Self> {
        let (kind, reason) = hardware.choose(options)?;
        let unusable = |error: Error| match kind {
            Some(kind) if kind != DeviceKind::Cpu && !error.is_usage() => {
                let fix = error.hint().unwrap_or(kind.trouble_hint()).to_owned();
                let error = error.at(format!("cannot use the {} ({reason})", kind.label()));
                error.with_hint(format!("{fix}; or pass --device cpu to do without it"))
            }
            _ => error,
        };
        let file = match (&options.plugin, kind) {
            (Some(path), _) => PluginFile::given(path, "--plugin"),
            (None, kind) => find(kind.unwrap_or(DeviceKind::Cpu), sink.as_ref()),
        };
        let file = file.map_err(unusable)?;
        let mut inner = Inner::connect(&file, kind, options.count, sink).map_err(unusable)?;
        inner.cache = ExecutableCache::open(&file, &inner.version, &inner.devices[0].kind)?;
        let runtime = Self(Arc::new(inner));
        runtime.0.sink.note(&format!("device: {} ({reason})", runtime.describe()));
        Ok(runtime)
    }

    /// `count` CPU devices of their own, with no executable cache.
    #[cfg(test)]
    pub(crate) fn cpu(count: usize) -> Self {
        let file = PluginFile::given(&test_plugins::cpu(), "a test").unwrap();
        let sink = Arc::new(tpuft_pipeline::progress::Silent);
        Self(Arc::new(Inner::connect(&file, Some(DeviceKind::Cpu), Some(count), sink).unwrap()))
    }

    /// What kind of devices they are.
    pub fn kind(&self) -> DeviceKind {
        self.0.kind
    }

    /// Whether they are anything but the CPU.
    pub fn is_accelerator(&self) -> bool {
        self.0.kind != DeviceKind::Cpu
    }

    /// How many there are, over all hosts.
    pub fn device_count(&self) -> usize {
        self.0.devices.len()
    }

    /// Their number and model, such as `16 x TPU v5 lite on 4 hosts`.
    pub fn describe(&self) -> String {
        let model = if self.is_accelerator() { &self.0.devices[0].kind } else { "CPU" };
        match self.process_count() {
            1 => format!("{} x {model}", self.device_count()),
            hosts => format!("{} x {model} on {hosts} hosts", self.device_count()),
        }
    }

    /// The versions of the plugin's C API and of the software behind it.
    pub fn version(&self) -> &str {
        &self.0.version
    }

    /// This host's number, from 0.
    pub fn process_index(&self) -> usize {
        self.0.devices[self.0.local.start].process
    }

    /// How many hosts there are.
    pub fn process_count(&self) -> usize {
        self.0.devices.chunk_by(|a, b| a.process == b.process).count()
    }

    /// The mesh positions of this host's devices. On a single host, a mesh with fewer devices
    /// takes the first ones.
    pub(crate) fn local_positions(&self, mesh: &Mesh) -> Result<Range<usize>> {
        let (wanted, present) = (mesh.devices(), self.device_count());
        if wanted > present || (wanted < present && self.process_count() > 1) {
            let found = self.describe();
            let more = if self.is_accelerator() { "" } else { ", or pass --devices" };
            return Err(Error::usage(format!(
                "the mesh {mesh} needs {wanted} devices, not {found}"
            ))
            .with_hint(format!("choose sizes whose product is {present}{more}")));
        }
        Ok(self.0.local.start..self.0.local.end.min(wanted))
    }

    /// The rows of a global batch that this host feeds.
    pub(crate) fn local_rows(&self, mesh: &Mesh, batch_size: usize) -> Result<Range<usize>> {
        Ok(rows_of(mesh, batch_size, self.local_positions(mesh)?))
    }
}

fn rows_of(mesh: &Mesh, batch_size: usize, positions: Range<usize>) -> Range<usize> {
    let rows = |position| Sharding::batch().tile(mesh, &[batch_size], position).remove(0);
    rows(positions.start).start..rows(positions.end - 1).end
}

impl Inner {
    /// `expected` is `None` when only the plugin can say what it drives.
    fn connect(
        file: &PluginFile,
        expected: Option<DeviceKind>,
        count: Option<usize>,
        sink: Arc<dyn Sink>,
    ) -> Result<Self> {
        let plugin = file.load()?;
        let place = file.path().display();
        let cannot =
            |cause| Error::new(format!("the plugin {place} cannot start")).with_cause(cause);
        let cpus = match count.unwrap_or(1) {
            count @ 1..=MOST_CPU_DEVICES => Ok([("cpu_device_count", count as i64)]),
            count => Err(Error::usage(format!("cannot split the CPU into {count} devices"))
                .with_hint(format!("pass --devices from 1 to {MOST_CPU_DEVICES}"))),
        };
        let start = |plugin: Plugin, kind| match kind {
            Some(DeviceKind::Cpu) => Client::new(plugin, &cpus.clone()?).map_err(cannot),
            Some(DeviceKind::Tpu) => {
                sink.note("starting the TPU; on a pod this waits until every host has started");
                Client::new(plugin, &[]).map_err(cannot)
            }
            _ => Client::new(plugin, &[]).map_err(cannot),
        };
        let mut client = start(plugin, expected)?;
        let (platform, version) = client.platform().map_err(cannot)?;
        let kind = match platform.as_str() {
            "cpu" => DeviceKind::Cpu,
            "tpu" => DeviceKind::Tpu,
            _ => DeviceKind::Gpu,
        };
        match expected {
            None if kind == DeviceKind::Cpu => client = start(plugin, Some(kind))?,
            Some(expected) if expected != kind => {
                return Err(Error::usage(format!(
                    "{place} is a plugin for {kind}, not {expected}"
                ))
                .with_hint("name another plugin, or pass the --device that matches it"));
            }
            _ => {}
        }
        let (devices, local) = arrange(client.devices(), |d| client.is_addressable(d), count)?;
        let (major, minor) = plugin.version();
        let version = version.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(Self {
            client,
            kind,
            devices,
            local,
            version: format!("PJRT {major}.{minor}, {version}"),
            cache: None,
            compilations: AtomicUsize::new(0),
            launch: Mutex::new(()),
            sink,
        })
    }
}

/// Orders devices by mesh position, and finds this host's. A pod's ids need not follow its hosts.
fn arrange(
    devices: &[Device],
    is_local: impl Fn(&Device) -> bool,
    count: Option<usize>,
) -> Result<(Vec<Device>, Range<usize>)> {
    let mut devices = devices.to_vec();
    devices.sort_by_key(|device| (device.process, device.id));
    let present = devices.len();
    let count = count.unwrap_or(present);
    let is_pod = !devices.iter().all(&is_local);
    if count > present || (count < present && (is_pod || count == 0)) {
        let pod = if is_pod { ", and a pod is used whole" } else { "" };
        return Err(Error::usage(format!("--devices {count}: there are {present}{pod}"))
            .with_hint("leave --devices out to use them all"));
    }
    devices.truncate(count);
    let Some(start) = devices.iter().position(&is_local) else {
        return Err(Error::new("the plugin found no device on this host"));
    };
    let end = start + devices[start..].iter().take_while(|device| is_local(device)).count();
    Ok((devices, start..end))
}

/// Turns a plugin's failure into an error that says what was being done.
fn failed(doing: &'static str) -> impl Fn(Failure) -> Error {
    move |failure| {
        if failure.is_out_of_memory() {
            return Error::new(format!("cannot {doing}: {OUT_OF_MEMORY}")).with_cause(failure);
        }
        Error::new(format!("cannot {doing}")).with_cause(failure).with_hint(
            "run `tpuft doctor` to check the devices; TPUFT_PLUGIN_LOGS=1 shows the plugin's log",
        )
    }
}

/// Whether `error` came from a device that ran out of memory while compiling, copying or running.
pub(crate) fn is_out_of_memory(error: &Error) -> bool {
    error.to_string().contains(OUT_OF_MEMORY)
}
