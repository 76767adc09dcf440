//! `tpuft doctor`: checks devices, plugins and storage, and says how to mend each failure.

use std::fmt;

use clap::Args;
use serde::Serialize;
use serde_json::json;
use tpuft_pipeline::store::{Location, Permission};
use tpuft_pipeline::{Error, Result};
use tpuft_trainer::runtime::{self, DeviceKind, PluginFile, Runtime};

use super::Context;
use crate::device_args::DeviceArgs;

#[derive(Args)]
#[command(after_help = "Examples:
  tpuft doctor
  tpuft doctor --cache-dir gs://BUCKET/caches --run-dir gs://BUCKET/runs")]
pub(crate) struct DoctorArgs {
    /// The cache folder to check
    #[arg(long, value_name = "DIR", env = "TPUFT_CACHE_DIR", default_value = "tpuft-cache")]
    cache_dir: String,

    /// The run folder to check
    #[arg(long, value_name = "DIR", default_value = "runs")]
    run_dir: String,

    #[command(flatten)]
    devices: DeviceArgs,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// A plugin that is not installed. If the devices need it, their own check fails.
    Absent,
    Failed,
}

#[derive(Serialize)]
struct Check {
    name: String,
    status: Status,
    detail: String,
    fix: Option<String>,
}

impl DoctorArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let mut checks = vec![Check::of("devices", self.run_on_devices(context))];
        checks.extend([DeviceKind::Cpu, DeviceKind::Tpu, DeviceKind::Gpu].map(check_plugin));
        let folders = [
            ("home folder", runtime::home().map(Location::from)),
            ("cache folder", Location::parse(&self.cache_dir)),
            ("run folder", Location::parse(&self.run_dir)),
        ];
        checks
            .extend(folders.map(|(name, folder)| Check::of(name, folder.and_then(check_storage))));

        let failed = checks.iter().filter(|check| check.status == Status::Failed);
        let failed: Vec<_> = failed.map(|check| &*check.name).collect();
        let text: Vec<_> = checks.iter().map(Check::to_string).collect();
        context
            .output
            .result(&json!({"ok": failed.is_empty(), "checks": checks}), text.join("\n"))?;
        if failed.is_empty() {
            Ok(())
        } else {
            Err(Error::new(format!("failed: {}", failed.join(", "))))
        }
    }

    fn run_on_devices(&self, context: &Context) -> Result<String> {
        let runtime = Runtime::open(&self.devices.options(), context.sink.clone())?;
        runtime.self_test()?;
        Ok(format!("{} ran a test program ({})", runtime.describe(), runtime.version()))
    }
}

fn check_plugin(kind: DeviceKind) -> Check {
    let name = format!("{} plugin", kind.plugin_name());
    let Some(file) = PluginFile::find(kind).transpose() else {
        let fix =
            Some(format!("if you need it, run `tpuft plugin install {}`", kind.plugin_name()));
        return Check { name, status: Status::Absent, detail: "not installed".into(), fix };
    };
    let describe = |file: PluginFile| {
        Ok(format!(
            "PJRT {} from {}: {}",
            file.api_version()?,
            file.origin(),
            file.path().display()
        ))
    };
    Check::of(&name, file.and_then(describe))
}

/// Tries each operation apart, since a bucket grants them apart.
fn check_storage(folder: Location) -> Result<String> {
    folder.check(Permission::ALL)?;
    // A local folder that does not exist yet is tried through its parent, so that none is left.
    let path = folder.as_local().and_then(|path| std::path::absolute(path).ok());
    let existing = path.and_then(|path| path.ancestors().find(|p| p.exists()).map(Location::from));
    let place = existing.unwrap_or_else(|| folder.clone());
    let probe = place.join(&format!("tpuft-doctor-{}", std::process::id()));
    probe.put(b"probe")?;
    let seen = probe.read().and_then(|bytes| {
        Ok(bytes == "probe" && place.list()?.iter().any(|entry| entry.name == probe.name()))
    });
    probe.delete()?;
    if !seen? {
        return Err(Error::new(format!(
            "{folder}: a file that was just written does not read back"
        ))
        .with_hint("choose a folder on another file system"));
    }
    Ok(format!("{folder}: can write, read, list and delete"))
}

impl Check {
    fn of(name: &str, outcome: Result<String>) -> Self {
        let (status, detail, fix) = match outcome {
            Ok(detail) => (Status::Ok, detail, None),
            Err(error) => (Status::Failed, error.to_string(), error.hint().map(String::from)),
        };
        Self { name: name.into(), status, detail, fix }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Absent => "-",
            Status::Failed => "FAILED",
        };
        write!(f, "{status:7}{:14}{}", self.name, self.detail)?;
        self.fix.iter().try_for_each(|fix| write!(f, "\n{:21}{fix}", ""))
    }
}
