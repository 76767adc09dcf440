//! The flags that choose devices, shared by every command that runs a program.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use tpuft_trainer::runtime::{DeviceKind, DeviceOptions};

#[derive(Args, Clone, Debug, Default)]
pub(crate) struct DeviceArgs {
    /// Where to run [default: auto, which takes a TPU, then a GPU, then the CPU]
    #[arg(long, help_heading = "Devices", value_name = "KIND", env = "TPUFT_DEVICE")]
    device: Option<Device>,

    /// How many devices to use [default: every accelerator, or the CPU as one]
    #[arg(long, help_heading = "Devices", value_name = "N")]
    devices: Option<NonZeroUsize>,

    /// The PJRT plugin to load, instead of searching for one
    #[arg(long, help_heading = "Devices", value_name = "PATH")]
    plugin: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Device {
    Auto,
    Tpu,
    #[value(alias = "cuda")]
    Gpu,
    Cpu,
}

impl DeviceArgs {
    pub(crate) fn options(&self) -> DeviceOptions {
        let mut options = DeviceOptions::default();
        options.kind = match self.device {
            None | Some(Device::Auto) => None,
            Some(Device::Tpu) => Some(DeviceKind::Tpu),
            Some(Device::Gpu) => Some(DeviceKind::Gpu),
            Some(Device::Cpu) => Some(DeviceKind::Cpu),
        };
        options.count = self.devices.map(usize::from);
        options.plugin.clone_from(&self.plugin);
        options
    }
}
