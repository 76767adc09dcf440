//! Agreement between the hosts of a pod, which share nothing but their devices' links.

use std::hash::{BuildHasher, RandomState};

use tpuft_pipeline::Result;

use super::{Arg, Runtime};
use crate::array::{DType, HostArray, Shape};
use crate::mesh::{Mesh, Sharding};

impl Runtime {
    /// A new random number that every host gets alike. All hosts must ask at the same point.
    pub(crate) fn launch_id(&self) -> Result<u32> {
        let ours = RandomState::new().hash_one(self.process_index()) as u32;
        if self.process_count() == 1 {
            return Ok(ours);
        }
        self.sum_over_devices(vec![ours; self.0.local.len()])
    }

    /// Whether `condition` holds on any host. It returns once every host has asked.
    pub(crate) fn on_any_host(&self, condition: bool) -> Result<bool> {
        Ok(self.sum_over_devices(vec![condition.into(); self.0.local.len()])? > 0)
    }

    /// Adds up one number from each device, wrapping round. `values` are for this host's.
    pub(crate) fn sum_over_devices(&self, values: Vec<u32>) -> Result<u32> {
        let count = self.device_count();
        let mesh = Mesh::data_parallel(count);
        let program = format!(
            r#"sdy.mesh @mesh = <["data"={count}]>
func.func @main(%x: tensor<{count}xui32> {{sdy.sharding = #sdy.sharding<@mesh, [{{"data"}}]>}})
    -> (tensor<ui32> {{sdy.sharding = #sdy.sharding<@mesh, []>}}) {{
  %zero = stablehlo.constant dense<0> : tensor<ui32>
  %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<{count}xui32>, tensor<ui32>) -> tensor<ui32>
  return %sum : tensor<ui32>
}}"#
        );
        let values = self.upload_rows(&HostArray::new(&[values.len()], values), count, &mesh)?;
        let outputs = [(Shape::new(DType::U32, &[]), Sharding::replicated())];
        let sum = self.compile(&program, &mesh)?.run(vec![Arg::Keep(&values)], &outputs)?;
        Ok(sum[0].to_host()?.to_vec()[0])
    }

    /// Runs a small program that involves every device, and checks its result.
    pub fn self_test(&self) -> Result<()> {
        let sum = self.sum_over_devices(self.0.local.clone().map(|p| p as u32 + 1).collect())?;
        let expected: u32 = (1..=self.device_count() as u32).sum();
        if sum == expected {
            return Ok(());
        }
        Err(tpuft_pipeline::Error::new(format!(
            "a sum over the devices gave {sum}, not {expected}"
        ))
        .with_hint("a device or its driver is faulty; try another machine or plugin"))
    }
}
