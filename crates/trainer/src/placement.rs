//! Where traced programs meet devices: checks a layout, and compiles and uploads for a mesh.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use tpuft_pipeline::infeed::Batch;
use tpuft_pipeline::{Error, Result, store};

use crate::array::{HostArray, Shape};
use crate::graph::Program;
use crate::mesh::{Mesh, Sharding};
use crate::models::Feature;
use crate::nn::{Parameter, Precision};
use crate::runtime::{Arg, DeviceArray, Executable, Runtime};

/// Rows that each device takes unless the user says otherwise.
const DEFAULT_ROWS_PER_DEVICE: usize = 8;

/// Programs index a batch with 32 bits.
const MOST_BATCH_TOKENS: usize = 1 << 28;

/// The devices that a program is traced for, whether or not they are present.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub mesh: Mesh,
    pub is_accelerator: bool,
    pub precision: Precision,
}

impl Layout {
    /// Fills in the defaults: all devices, data-parallel, and bf16 on an accelerator.
    pub(crate) fn new(
        devices: usize,
        is_accelerator: bool,
        mesh: Option<Mesh>,
        precision: Option<Precision>,
    ) -> Result<Self> {
        let mesh = mesh.unwrap_or(Mesh::data_parallel(devices));
        if mesh.devices() != devices {
            let wanted = mesh.devices();
            return Err(Error::usage(format!(
                "the mesh {mesh} has {wanted} places, but there are {devices} devices"
            ))
            .with_hint(format!("choose sizes whose product is {devices}, or use {wanted} devices (--devices, --target)")));
        }
        let default = if is_accelerator { Precision::Bf16 } else { Precision::F32 };
        Ok(Self { mesh, is_accelerator, precision: precision.unwrap_or(default) })
    }

    /// The smallest batch that can be split, and gives each device at least `per_device` rows.
    pub(crate) fn rows(&self, per_device: usize, microbatches: usize) -> usize {
        let unit = self.mesh.batch_ways().saturating_mul(microbatches);
        (per_device * self.mesh.devices()).next_multiple_of(unit)
    }

    /// The global batch size: `wanted` if it can be split, or a default.
    pub(crate) fn batch_size(
        &self,
        wanted: Option<usize>,
        microbatches: usize,
        row_length: usize,
    ) -> Result<usize> {
        let ways = self.mesh.batch_ways();
        let unit = ways.saturating_mul(microbatches);
        let size = wanted.unwrap_or(self.rows(DEFAULT_ROWS_PER_DEVICE, microbatches));
        if size.saturating_mul(row_length) > MOST_BATCH_TOKENS {
            return Err(Error::usage(format!(
                "a batch of {size} rows of {row_length} has more than {MOST_BATCH_TOKENS} tokens"
            ))
            .with_hint("pass a smaller --batch-size"));
        }
        if size > 0 && size.is_multiple_of(unit) {
            return Ok(size);
        }
        let (below, above) = (size / unit * unit, (size / unit + 1) * unit);
        let nearest = if below == 0 { above.to_string() } else { format!("{below} or {above}") };
        let count =
            |n: usize, one: &str, many: &str| format!("{n} {}", if n == 1 { one } else { many });
        Err(Error::usage(format!(
            "a batch of {size} rows does not divide among {} and {}",
            count(ways, "data-parallel device", "data-parallel devices"),
            count(microbatches, "microbatch", "microbatches"),
        ))
        .with_hint(format!("pass --batch-size {nearest}")))
    }

    /// Fails unless the mesh splits every parameter evenly.
    pub(crate) fn check(&self, parameters: &[Parameter]) -> Result<()> {
        for Parameter { name, dims, sharding } in parameters {
            for (dim, size) in dims.iter().enumerate() {
                let uneven = |axis: &&_| !size.is_multiple_of(self.mesh.size(**axis));
                if let Some(&axis) = sharding.axes(dim).iter().find(uneven) {
                    let (ways, axis) = (self.mesh.size(axis), axis.name());
                    return Err(Error::usage(format!(
                        "the mesh axis {axis}={ways} cannot split {name}, of size {dims:?}"
                    ))
                    .with_hint(format!("choose a size for {axis} that divides {size}")));
                }
            }
        }
        Ok(())
    }
}

/// A runtime's devices, arranged as a mesh.
pub(crate) struct Devices {
    pub runtime: Runtime,
    pub layout: Layout,
    /// By program text: the tasks of a mixture often share their evaluation program.
    compiled: Mutex<HashMap<String, Arc<Compiled>>>,
}

/// A compiled [`Program`].
pub(crate) struct Compiled {
    executable: Executable,
    results: Vec<(Shape, Sharding)>,
}

impl Compiled {
    /// Starts a run, and returns without waiting for it.
    pub(crate) fn run<'a>(
        &self,
        arguments: impl Iterator<Item = Arg<'a>>,
    ) -> Result<Vec<DeviceArray>> {
        self.executable.run(arguments.collect(), &self.results)
    }
}

impl Devices {
    pub(crate) fn new(
        runtime: &Runtime,
        mesh: Option<Mesh>,
        precision: Option<Precision>,
    ) -> Result<Self> {
        let layout =
            Layout::new(runtime.device_count(), runtime.is_accelerator(), mesh, precision)?;
        Ok(Self { runtime: runtime.clone(), layout, compiled: Mutex::default() })
    }

    pub(crate) fn compile(&self, program: Program) -> Result<Arc<Compiled>> {
        let mut compiled = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = compiled.get(&program.text) {
            return Ok(known.clone());
        }
        let executable = self.runtime.compile(&program.text, &program.mesh)?;
        let new = Arc::new(Compiled { executable, results: program.results });
        compiled.insert(program.text, new.clone());
        Ok(new)
    }

    pub(crate) fn upload(&self, array: &HostArray, sharding: &Sharding) -> Result<DeviceArray> {
        self.runtime.upload(array, &self.layout.mesh, sharding)
    }

    /// Sends tensors to their shards one at a time, so that the host never holds the whole model.
    /// A few are read together, since each may be a round trip to a bucket.
    pub(crate) fn load(
        &self,
        tensors: &[Parameter],
        read: impl Fn(&Parameter) -> Result<HostArray> + Sync,
    ) -> Result<Vec<DeviceArray>> {
        let mut arrays = Vec::new();
        for group in tensors.chunks(store::AT_ONCE) {
            for (tensor, values) in group.iter().zip(store::concurrently(group, &read)?) {
                let array = self.upload(&values, &tensor.sharding)?;
                array.wait()?;
                arrays.push(array);
            }
        }
        Ok(arrays)
    }

    /// Starts sending a batch's features. It holds all `batch_size` rows, or this host's share.
    pub(crate) fn upload_batch(
        &self,
        batch: &Batch,
        features: &[Feature],
        batch_size: usize,
    ) -> Result<Vec<DeviceArray>> {
        let upload = |feature @ Feature { name, .. }: &Feature| {
            let values = batch.feature(name).unwrap_or_else(|| panic!("a batch has no {name}"));
            let array = HostArray::from_bytes(feature.shape(batch.rows()), values.bytes().clone());
            if batch.rows() == batch_size {
                return self.upload(&array, &Sharding::batch());
            }
            self.runtime.upload_rows(&array, batch_size, &self.layout.mesh)
        };
        features.iter().map(upload).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(mesh: &str) -> Layout {
        Layout { mesh: mesh.parse().unwrap(), is_accelerator: false, precision: Precision::F32 }
    }

    #[test]
    fn a_batch_that_does_not_divide_names_the_nearest_sizes() {
        let layout = layout("data=2,fsdp=2,model=2");
        let hint =
            |size| layout.batch_size(Some(size), 3, 8).unwrap_err().hint().unwrap().to_owned();
        assert_eq!(hint(30), "pass --batch-size 24 or 36");
        assert_eq!(hint(5), "pass --batch-size 12");
        assert_eq!(hint(0), "pass --batch-size 12");
        assert_eq!(layout.batch_size(None, 1, 8).unwrap(), 64);
        assert_eq!(layout.batch_size(None, 3, 8).unwrap(), 72);
    }
}
