//! Finding a plugin on this machine, and loading it quietly.

use std::path::{Path, PathBuf};
use std::sync::Once;
use std::{env, fs};

use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::{Error, Result};

use super::DeviceKind;
use super::device::Hardware;
use super::install::Wheel;
use crate::pjrt::{self, Plugin};

/// The folder of plugins and compiled executables: `TPUFT_HOME`, or `tpuft` in the user's cache.
pub fn home() -> Result<PathBuf> {
    let cache = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("TPUFT_HOME").or_else(|| Some(cache()?.join("tpuft"))).ok_or_else(|| {
        Error::new("this user has no home folder to keep plugins in").with_hint("set TPUFT_HOME")
    })
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// A PJRT plugin's library on the local disk.
#[derive(Clone, Debug)]
pub struct PluginFile {
    path: PathBuf,
    origin: String,
}

impl PluginFile {
    /// Looks at `TPU_LIBRARY_PATH`, then among Python's packages, then at the installed plugins.
    pub fn find(kind: DeviceKind) -> Result<Option<Self>> {
        if let (DeviceKind::Tpu, Some(path)) = (kind, variable("TPU_LIBRARY_PATH")) {
            return Self::given(&path, "TPU_LIBRARY_PATH").map(Some);
        }
        let wheel = Wheel::of(kind);
        let sites = package_folders();
        let paths =
            sites.iter().flat_map(|site| wheel.libraries.iter().map(|name| site.join(name)));
        if let Some(path) = paths.into_iter().find(|path| path.is_file()) {
            return Ok(Some(Self { path, origin: "the Python environment".into() }));
        }
        let path = wheel.installed_path(&home()?);
        Ok(path.is_file().then(|| Self { path, origin: wheel.requirement() }))
    }

    /// Fetches the pinned plugin with pip, unless it is already installed.
    pub fn install(kind: DeviceKind, sink: &dyn Sink) -> Result<Self> {
        let wheel = Wheel::of(kind);
        Ok(Self { path: wheel.install(&home()?, sink)?, origin: wheel.requirement() })
    }

    /// Only the CPU plugin is fetched unasked: the others come under their vendors' terms.
    pub(super) fn require(kind: DeviceKind, sink: &dyn Sink) -> Result<Self> {
        match Self::find(kind)? {
            Some(file) => Ok(file),
            None if kind == DeviceKind::Cpu => Self::install(kind, sink),
            None => Err(Error::new(format!("the {} plugin is not installed", kind.label()))
                .with_hint(format!("run `tpuft plugin install {}`", kind.plugin_name()))),
        }
    }

    pub(super) fn given(path: &Path, origin: &str) -> Result<Self> {
        if !path.is_file() {
            return Err(Error::new(format!(
                "{origin} names {}, which is not a file",
                path.display()
            ))
            .with_hint(format!("point {origin} at a PJRT plugin's .so file, or leave it out")));
        }
        Ok(Self { path: path.into(), origin: origin.into() })
    }

    /// Where the library is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How it was found, or the package and version that it was installed from.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Loads the library, touching no device, and gives its version of the C API, such as `0.81`.
    pub fn api_version(&self) -> Result<String> {
        self.load().map(Plugin::version).map(|(major, minor)| format!("{major}.{minor}"))
    }

    pub(super) fn load(&self) -> Result<Plugin> {
        static ENVIRONMENT: Once = Once::new();
        ENVIRONMENT.call_once(prepare_environment);
        Plugin::load(&self.path).map_err(|cause| {
            Error::new(format!(
                "cannot load the plugin {} (from {})",
                self.path.display(),
                self.origin
            ))
            .with_cause(cause)
            .with_hint("`tpuft plugin install cpu|tpu|cuda` fetches a good one and prints its path")
        })
    }
}

/// Covers every plugin at once, because the environment cannot safely change after one is loaded.
fn prepare_environment() {
    let logs = variable("TPUFT_PLUGIN_LOGS").is_some_and(|value| value != Path::new("0"));
    let level = if logs { "0" } else { "3" };
    pjrt::set_default_variables(&[
        ("TF_CPP_MIN_LOG_LEVEL", level),
        ("TPU_STDERR_LOG_LEVEL", level),
        ("TPU_LOG_STARTUP_SUMMARY", if logs { "1" } else { "0" }),
    ]);
    if Hardware::detect().tpus == 0 {
        pjrt::set_default_variables(&[
            // Without these, libtpu asks the cloud's metadata server who it is, and hangs.
            ("TPU_SKIP_MDS_QUERY", "1"),
            ("TPU_WORKER_HOSTNAMES", "localhost"),
            ("TPU_WORKER_ID", "0"),
            // Any valid name will do: a compilation takes its devices from its topology.
            ("TPU_ACCELERATOR_TYPE", "v5litepod-4"),
            // Otherwise it tries to move our code to huge pages, and complains on stderr.
            ("LIBTPU_INIT_ARGS", "--nohugepage_text"),
            ("TPU_LOG_DIR", "disabled"),
            ("ALLOW_MULTIPLE_LIBTPU_LOAD", "1"),
        ]);
    }
}

/// The folders of `TPUFT_PLUGIN_PATH`, which the Python package sets to those of its environment.
/// Without it, those of the active Python, found without the cost of starting it.
fn package_folders() -> Vec<PathBuf> {
    match variable("TPUFT_PLUGIN_PATH") {
        Some(folders) => env::split_paths(&folders).collect(),
        None => python_prefixes().iter().flat_map(|prefix| sites(prefix)).collect(),
    }
}

fn python_prefixes() -> Vec<PathBuf> {
    if let Some(prefix) = variable("VIRTUAL_ENV").or_else(|| variable("CONDA_PREFIX")) {
        return vec![prefix];
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let bin = env::split_paths(&path).find(|folder| folder.join("python3").is_file());
    let prefix = bin.and_then(|bin| Some(bin.parent()?.to_owned()));
    let user = env::home_dir().map(|home| home.join(".local"));
    [user, prefix, Some("/usr/local".into())].into_iter().flatten().collect()
}

fn sites(prefix: &Path) -> Vec<PathBuf> {
    let mut pythons: Vec<_> =
        fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten().collect();
    pythons.retain(|entry| entry.file_name().to_string_lossy().starts_with("python3"));
    pythons.sort_by_key(fs::DirEntry::file_name);
    let names = ["site-packages", "dist-packages"];
    pythons.iter().flat_map(|python| names.map(|name| python.path().join(name))).collect()
}
