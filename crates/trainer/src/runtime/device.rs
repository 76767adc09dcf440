//! Which accelerators this machine has, and which kind of device to use.

use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use serde::Serialize;
use tpuft_pipeline::{Error, Result};

const GOOGLE: u32 = 0x1ae0;
const NVIDIA: u32 = 0x10de;
/// The PCI device ids of TPU v2 to tpu7x. The vendor is not enough: every Compute Engine machine
/// has Google's disks or network card.
const TPU_IDS: [u32; 7] = [0x27, 0x56, 0x5e, 0x62, 0x63, 0x6f, 0x76];
const DISPLAY_CLASS: u32 = 0x03;
const ACCELERATOR_CLASS: u32 = 0x12;

/// A kind of device, each driven by a plugin of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DeviceKind {
    /// Google's TPUs, through libtpu.
    Tpu,
    /// NVIDIA's GPUs, through the CUDA plugin.
    Gpu,
    /// This machine's processor.
    Cpu,
}

impl DeviceKind {
    /// Its plugin's name, as `tpuft plugin install` takes it.
    pub fn plugin_name(self) -> &'static str {
        super::install::Wheel::of(self).name
    }

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Tpu => "TPU",
            Self::Gpu => "GPU",
            Self::Cpu => "CPU",
        }
    }

    /// The usual reasons that a plugin loads but does not start.
    pub(super) fn trouble_hint(self) -> &'static str {
        match self {
            Self::Tpu => {
                "only one process can hold a TPU, so stop any other, and check that this user may \
                 open /dev/accel* or /dev/vfio/*"
            }
            Self::Gpu => {
                "check that nvidia-smi works, and that CUDA 12 and cuDNN are installed; \
                 `pip install 'jax[cuda12]'` brings both and a plugin"
            }
            Self::Cpu => "run `tpuft plugin install cpu`",
        }
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label().to_lowercase())
    }
}

/// Which devices to open.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DeviceOptions {
    /// `None` takes a TPU if there is one, then a GPU, then the CPU.
    pub kind: Option<DeviceKind>,
    /// How many to use. By default, every accelerator, or the CPU as one device.
    pub count: Option<usize>,
    /// The plugin to load, instead of searching for one.
    pub plugin: Option<PathBuf>,
}

/// The accelerators on the PCI bus. Counting them loads no driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Hardware {
    pub tpus: usize,
    pub gpus: usize,
}

impl Hardware {
    pub(super) fn detect() -> Self {
        let found = Self::scan(Path::new("/sys/bus/pci/devices"));
        let hidden = env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|ids| matches!(&*ids, "" | "-1"));
        if hidden { Self { gpus: 0, ..found } } else { found }
    }

    fn scan(bus: &Path) -> Self {
        let mut found = Self::default();
        for device in fs::read_dir(bus).into_iter().flatten().flatten() {
            let read = |name: &str| {
                let text = fs::read_to_string(device.path().join(name)).unwrap_or_default();
                u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap_or(0)
            };
            match (read("vendor"), read("class") >> 16) {
                (GOOGLE, ACCELERATOR_CLASS) => found.tpus += 1,
                (GOOGLE, _) if TPU_IDS.contains(&read("device")) => found.tpus += 1,
                (NVIDIA, DISPLAY_CLASS) => found.gpus += 1,
                _ => {}
            }
        }
        found
    }

    /// The kind to open, unless that is up to the given plugin, and the reason in words.
    pub(super) fn choose(&self, options: &DeviceOptions) -> Result<(Option<DeviceKind>, String)> {
        let found =
            |count, what| format!("found {count} {what}{}", if count > 1 { "s" } else { "" });
        Ok(match (options.kind, &options.plugin) {
            (Some(DeviceKind::Tpu), None) if self.tpus == 0 => {
                return Err(Error::new("--device tpu: this machine has no TPU").with_hint(
                    "run this on a TPU VM, or check the run without one: \
                     tpuft compile --target v5e-8",
                ));
            }
            (Some(kind), _) => (Some(kind), format!("chosen by --device {kind}")),
            (None, Some(_)) => (None, "chosen by --plugin".into()),
            (None, None) if self.tpus > 0 => (Some(DeviceKind::Tpu), found(self.tpus, "TPU chip")),
            (None, None) if self.gpus > 0 => {
                (Some(DeviceKind::Gpu), found(self.gpus, "NVIDIA GPU"))
            }
            (None, None) => (Some(DeviceKind::Cpu), "found no TPU or GPU".into()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(devices: &[[&str; 3]]) -> Hardware {
        let bus = tempfile::tempdir().unwrap();
        for (slot, values) in devices.iter().enumerate() {
            let folder = bus.path().join(format!("0000:00:{slot:02}.0"));
            fs::create_dir(&folder).unwrap();
            for (name, value) in ["vendor", "device", "class"].iter().zip(values) {
                fs::write(folder.join(name), format!("{value}\n")).unwrap();
            }
        }
        Hardware::scan(bus.path())
    }

    #[test]
    fn auto_prefers_a_tpu_then_a_gpu_and_ignores_their_vendors_other_cards() {
        let network = ["0x1ae0", "0x0042", "0x020000"];
        let audio = ["0x10de", "0x22ba", "0x040300"];
        let (tpu, gpu) = (["0x1ae0", "0x0063", "0xff0000"], ["0x10de", "0x2330", "0x030200"]);
        let choice = |devices: &[_]| scan(devices).choose(&DeviceOptions::default()).unwrap();
        let expect = |kind, reason: &str| (Some(kind), reason.to_owned());
        assert_eq!(choice(&[network, audio]), expect(DeviceKind::Cpu, "found no TPU or GPU"));
        assert_eq!(choice(&[network, audio, gpu]), expect(DeviceKind::Gpu, "found 1 NVIDIA GPU"));
        assert_eq!(choice(&[gpu, tpu, tpu]), expect(DeviceKind::Tpu, "found 2 TPU chips"));
    }
}
