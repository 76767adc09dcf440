//! Compiling for a TPU that is not there, to learn whether a program fits and what it will cost.

mod estimate;
mod hlo;
mod slice;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::{cmp, fs};

use serde::Serialize;
use tpuft_pipeline::progress::{Sink, Unit};
use tpuft_pipeline::{Error, Result};

use self::estimate::Estimate;
pub use self::estimate::Kernel;
pub use self::slice::Target;
use super::{DeviceKind, PluginFile, failed};
use crate::mesh::Mesh;
use crate::pjrt::{CompileOptions, Topology};

/// What libtpu says of a program, per device. Cycles and seconds are estimates, not timings.
///
/// When libtpu refuses a program as too large, only its memory is known.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Fit {
    /// The slice's name.
    pub target: String,
    /// How many devices it has.
    pub devices: usize,
    /// Whether the program fits in what the runtime leaves free of `hbm_bytes`.
    pub fits: bool,
    /// The most HBM that the program uses at once, arguments included.
    pub peak_bytes: u64,
    /// The HBM that a device has.
    pub hbm_bytes: u64,
    /// Floating-point operations, with the matrix products in a loop counted on every trip.
    pub flops: Option<f64>,
    /// Bytes that the kernels read and write, with a loop's body counted once.
    pub bytes_accessed: Option<f64>,
    /// The sum over the kernels that carry an estimate.
    pub estimated_cycles: Option<u64>,
    /// `estimated_cycles` at the chip's clock rate.
    pub estimated_step_seconds: Option<f64>,
    /// How many runs of each kind of kernel the estimate leaves out.
    pub kernels_without_estimate: BTreeMap<String, u64>,
    /// Loops whose trip count depends on the data, and whose body is therefore counted once.
    pub loops_counted_once: usize,
    /// Every kernel, heaviest first.
    #[serde(skip)]
    pub kernels: Vec<Kernel>,
}

impl Target {
    /// Compiles StableHLO with libtpu, on any Linux machine. The mesh must span the whole slice.
    pub fn compile(&self, stablehlo: &str, mesh: &Mesh, sink: &dyn Sink) -> Result<Fit> {
        let devices = self.devices();
        if mesh.devices() != devices {
            let wanted = mesh.devices();
            return Err(Error::usage(format!(
                "the mesh {mesh} needs {wanted} devices, and {self} has {devices}"
            ))
            .with_hint(format!("choose sizes whose product is {devices}")));
        }
        let plugin = PluginFile::require(DeviceKind::Tpu, sink)?.load()?;
        let _bar = sink.bar(&format!("compiling for {self}"), Unit::Count, None);
        let describe = failed("describe the slice to libtpu");
        let topology =
            Topology::new(plugin, &self.topology(), self.options()).map_err(&describe)?;
        let mut chips = topology.devices().map_err(&describe)?;
        if chips.len() != devices {
            return Err(Error::new(format!("libtpu gives {self} {} devices", chips.len()))
                .with_hint(OTHER_LIBTPU));
        }
        chips.sort_by_key(|device| (device.process, device.id));

        let dump = tempfile::tempdir().map_err(|cause| {
            let error = Error::new("cannot make a folder for the compiler's output");
            error.with_cause(cause).with_hint("set TMPDIR to a writable folder")
        })?;
        let options = CompileOptions::spmd(chips.iter().map(|device| device.id))
            .with_flag("xla_dump_to", &dump.path().to_string_lossy());
        let (target, hbm_bytes) = (self.to_string(), self.hbm_bytes());
        let fit = Fit { target, devices, hbm_bytes, ..Fit::default() };
        let costs = match topology.compile(stablehlo, &options) {
            Ok(costs) => costs,
            Err(failure) => {
                let wanted = wanted_bytes(failure.message()).filter(|_| failure.is_out_of_memory());
                let refused = wanted.map(|peak_bytes| Fit { peak_bytes, ..fit });
                return refused.ok_or_else(|| failed("compile the program")(failure));
            }
        };

        let Estimate { mut kernels, repeated_flops, loops_counted_once } = read_dump(dump.path())?;
        kernels.sort_by_key(|kernel| cmp::Reverse(kernel.total_cycles()));
        let cycles: u64 = kernels.iter().map(Kernel::total_cycles).sum();
        let mut kernels_without_estimate = BTreeMap::new();
        for kernel in kernels.iter().filter(|kernel| kernel.cycles.is_none()) {
            *kernels_without_estimate.entry(kernel.kind.clone()).or_default() += kernel.runs;
        }
        Ok(Fit {
            fits: costs.peak_bytes <= hbm_bytes,
            peak_bytes: costs.peak_bytes,
            flops: Some(costs.flops + repeated_flops),
            bytes_accessed: Some(costs.bytes_accessed),
            estimated_cycles: Some(cycles),
            estimated_step_seconds: Some(cycles as f64 / self.hertz()),
            kernels_without_estimate,
            loops_counted_once,
            kernels,
            ..fit
        })
    }
}

const OTHER_LIBTPU: &str = "this libtpu differs from the one that tpuft knows; set \
                            TPU_LIBRARY_PATH to the path that `tpuft plugin install tpu` prints";

fn read_dump(folder: &Path) -> Result<Estimate> {
    let mut files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let file = files.find(|path| path.to_string_lossy().ends_with(".after_codegen.txt"));
    let text = file.and_then(|file| fs::read_to_string(file).ok());
    text.and_then(|text| Estimate::of(&hlo::Module::parse(&text))).ok_or_else(|| {
        Error::new("libtpu left no readable listing of the program's kernels")
            .with_hint(format!("check that TMPDIR has space; otherwise {OTHER_LIBTPU}"))
    })
}

/// The HBM that a refused program wanted. libtpu has three ways of saying it.
fn wanted_bytes(message: &str) -> Option<u64> {
    let lower = message.to_lowercase();
    let after = |marker| lower.split_once(marker).map(|(_, rest)| rest);
    let amount = match after("total memory required for") {
        Some(rest) => rest.split_once('(')?.1,
        None => after("allocation (size=").or_else(|| after("used "))?,
    };
    let (number, unit) = amount.split_at(amount.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let power = "kmgtp".find(unit.chars().next()?).map_or(0, |index| index as i32 + 1);
    // The other memories, such as VMEM, run out for reasons that no batch size cures.
    lower.contains("hbm").then_some((number.parse::<f64>().ok()? * 1024f64.powi(power)) as u64)
}
