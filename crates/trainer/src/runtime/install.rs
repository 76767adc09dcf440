//! The pinned plugins, and fetching one with pip.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sha2::{Digest, Sha256};
use tpuft_pipeline::progress::{Sink, Unit};
use tpuft_pipeline::{Error, Result};

use super::DeviceKind;

/// A Python wheel that holds a plugin.
pub(super) struct Wheel {
    /// As `tpuft plugin install` takes it.
    pub name: &'static str,
    package: &'static str,
    version: &'static str,
    platform: &'static str,
    sha256: &'static str,
    /// Paths under `site-packages` that hold such a plugin. The first is this wheel's.
    pub libraries: &'static [&'static str],
    /// Other files to unpack beside the library.
    extras: &'static [&'static str],
}

const CPU: Wheel = Wheel {
    name: "cpu",
    package: "xla-cpu-pjrt",
    version: "0.0.1",
    platform: "manylinux_2_27_x86_64",
    sha256: "55837b6b7b47daa717f2d9a5a03563ea0ceaa338d06a81a1e2d3f060d960decc",
    libraries: &["xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"],
    extras: &["xla_plugins/xla_cpu_pjrt/include/pjrt_c_api.h"],
};

const TPU: Wheel = Wheel {
    name: "tpu",
    package: "libtpu",
    version: "0.0.55",
    platform: "manylinux_2_31_x86_64",
    sha256: "42f11fcd905b03e50d555eb1abfe769a1483695a30cd80e52f7c6c86b8902abc",
    libraries: &["libtpu/libtpu.so"],
    extras: &["libtpu/LICENSE", "libtpu/THIRD_PARTY_NOTICES.txt"],
};

const CUDA: Wheel = Wheel {
    name: "cuda",
    package: "jax-cuda12-pjrt",
    version: "0.10.2",
    platform: "manylinux_2_27_x86_64",
    sha256: "806d1fd29038b6acf5a2b289dd62192abea977ee26aef60ea295b1d28a23acf8",
    libraries: &[
        "jax_plugins/xla_cuda12/xla_cuda_plugin.so",
        "jax_plugins/xla_cuda13/xla_cuda_plugin.so",
    ],
    extras: &[],
};

fn file_name(member: &str) -> &str {
    member.rsplit_once('/').map_or(member, |(_, name)| name)
}

impl Wheel {
    pub(super) fn of(kind: DeviceKind) -> &'static Self {
        match kind {
            DeviceKind::Cpu => &CPU,
            DeviceKind::Tpu => &TPU,
            DeviceKind::Gpu => &CUDA,
        }
    }

    pub(super) fn requirement(&self) -> String {
        format!("{}=={}", self.package, self.version)
    }

    fn folder(&self, home: &Path) -> PathBuf {
        home.join("plugins").join(format!("{}-{}", self.package, self.version))
    }

    pub(super) fn installed_path(&self, home: &Path) -> PathBuf {
        self.folder(home).join(file_name(self.libraries[0]))
    }

    pub(super) fn install(&self, home: &Path, sink: &dyn Sink) -> Result<PathBuf> {
        self.install_with(home, sink, |into| self.download(into))
    }

    /// The library appears last and whole, so its presence means that the plugin is installed.
    fn install_with(
        &self,
        home: &Path,
        sink: &dyn Sink,
        download: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let (folder, library) = (self.folder(home), self.installed_path(home));
        if library.is_file() {
            return Ok(library);
        }
        let cannot = |cause: io::Error| {
            Error::new(format!("cannot install the {} plugin in {}", self.name, folder.display()))
                .with_cause(cause)
                .with_hint("set TPUFT_HOME to a writable folder with 1 GB free")
        };
        let _bar = sink.bar(&format!("installing the {} plugin", self.name), Unit::Count, None);
        fs::create_dir_all(&folder).map_err(cannot)?;
        let lock = File::create(folder.join(".lock")).map_err(cannot)?;
        lock.lock().map_err(cannot)?;
        if library.is_file() {
            return Ok(library);
        }
        sink.note(&format!("fetching {} with pip, into {}", self.requirement(), folder.display()));
        // The lock makes this folder ours, along with whatever a killed install left in it.
        let scratch = folder.join(".partial");
        let _ = fs::remove_dir_all(&scratch);
        fs::create_dir(&scratch).map_err(cannot)?;
        let result = download(&scratch).and_then(|()| {
            let (wheel, digest) = open_download(&scratch).map_err(cannot)?;
            if digest != self.sha256 {
                let (what, pinned) = (self.requirement(), self.sha256);
                return Err(Error::new(format!("{what} has the SHA-256 {digest}, not {pinned}"))
                    .with_hint("nothing was installed; check pip's index, and try again"));
            }
            self.unpack(wheel, &scratch, &folder).map_err(cannot)
        });
        let _ = fs::remove_dir_all(&scratch);
        result.map(|()| library)
    }

    /// pip honours the user's index, proxy and certificates. The fixed tags make it choose the same
    /// file under any version of Python.
    fn download(&self, into: &Path) -> Result<()> {
        let what = self.requirement();
        let fix = format!("or unpack {what} yourself and pass --plugin with its library");
        if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            return Err(Error::new(format!("{what} is built only for x86-64 Linux"))
                .with_hint("pass --plugin with a PJRT plugin built for this machine"));
        }
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--no-input"]);
        pip.args(["--no-deps", "--only-binary=:all:", "--python-version", "3.11"]);
        pip.args(["--platform", self.platform, &what, "--dest"]).arg(into);
        let output = pip.stdin(Stdio::null()).output().map_err(|cause| {
            Error::new(format!("cannot run python3 to fetch {what}"))
                .with_cause(cause)
                .with_hint(format!("install Python 3 with pip, {fix}"))
        })?;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let last_line = said.trim().lines().last().unwrap_or("it gave no reason");
        Err(Error::new(format!("pip cannot fetch {what}: {last_line}"))
            .with_hint(format!("check that `python3 -m pip` works and reaches its index, {fix}")))
    }

    fn unpack(&self, wheel: File, scratch: &Path, folder: &Path) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(io::BufReader::new(wheel))?;
        for member in self.extras.iter().chain(&self.libraries[..1]) {
            let partial = scratch.join(file_name(member));
            let mut file = io::BufWriter::with_capacity(1 << 20, File::create(&partial)?);
            io::copy(&mut archive.by_name(member)?, &mut file)?;
            file.into_inner()?.sync_all()?;
            fs::rename(partial, folder.join(file_name(member)))?;
        }
        Ok(())
    }
}

/// Opens the one file in `folder`, and gives its SHA-256.
fn open_download(folder: &Path) -> io::Result<(File, String)> {
    let entry = fs::read_dir(folder)?.next().ok_or_else(|| io::Error::other("pip saved nothing"));
    let mut file = File::open(entry??.path())?;
    let mut hash = Sha256::new();
    io::copy(&mut file, &mut hash)?;
    Ok((file, format!("{:x}", hash.finalize())))
}

/// The pinned plugins, fetched if need be.
#[cfg(test)]
pub(crate) mod test_plugins {
    use std::path::PathBuf;

    use tpuft_pipeline::progress::Silent;

    use crate::runtime::{DeviceKind, PluginFile};

    pub(crate) fn cpu() -> PathBuf {
        PluginFile::install(DeviceKind::Cpu, &Silent).unwrap().path().into()
    }

    pub(crate) fn tpu() -> PathBuf {
        PluginFile::install(DeviceKind::Tpu, &Silent).unwrap().path().into()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tpuft_pipeline::progress::Silent;

    use super::*;

    fn tiny_wheel() -> (Wheel, Vec<u8>) {
        let mut zip = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
        zip.start_file("tiny/tiny.so", zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(b"machine code").unwrap();
        let bytes = zip.finish().unwrap().into_inner();
        let sha256 = format!("{:x}", Sha256::digest(&bytes)).leak();
        (Wheel { sha256, libraries: &["tiny/tiny.so"], extras: &[], ..CPU }, bytes)
    }

    #[test]
    fn racing_installs_download_once_and_all_get_the_whole_library() {
        let (home, (wheel, bytes)) = (tempfile::tempdir().unwrap(), tiny_wheel());
        let downloads = AtomicUsize::new(0);
        let download = |into: &Path| {
            downloads.fetch_add(1, Ordering::Relaxed);
            fs::write(into.join("tiny.whl"), &bytes).unwrap();
            Ok(())
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let library = wheel.install_with(home.path(), &Silent, download).unwrap();
                    assert_eq!(fs::read(library).unwrap(), b"machine code");
                });
            }
        });
        assert_eq!(downloads.into_inner(), 1);
    }

    #[test]
    fn a_wheel_with_another_hash_installs_nothing() {
        let (home, (wheel, mut bytes)) = (tempfile::tempdir().unwrap(), tiny_wheel());
        bytes[40] ^= 1;
        let download = |into: &Path| {
            fs::write(into.join("tiny.whl"), &bytes).unwrap();
            Ok(())
        };
        let error = wheel.install_with(home.path(), &Silent, download).unwrap_err();
        assert!(error.to_string().contains(wheel.sha256), "{error}");
        assert!(!wheel.installed_path(home.path()).exists());
    }
}
