//! Keeps the next steps' arguments on the device before they are wanted.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::Scope;

use crossbeam_channel::Receiver;
use tpuft_pipeline::Result;
use tpuft_pipeline::infeed::{Batch, Infeed};

use super::options::Plan;
use super::step::Step;
use crate::placement::Devices;
use crate::runtime::DeviceArray;

/// How many steps' arguments wait on the device.
const DEPTH: usize = 2;

/// All that one step takes besides the model's state.
pub(super) struct Inputs {
    pub arrays: Vec<DeviceArray>,
    /// Real tokens in the global batch, scaled up from this host's share.
    pub tokens: f64,
}

/// Starts a thread that feeds the steps after `done`. It ends after the last step, after sending
/// an error, or when the receiver is dropped.
pub(super) fn start<'scope>(
    scope: &'scope Scope<'scope, '_>,
    infeed: Infeed,
    done: u64,
    (devices, step, plan): (&'scope Devices, &'scope Step, &'scope Plan),
    stop: &'scope AtomicBool,
) -> Receiver<Result<Inputs>> {
    let prepare = move |number: u64, batch: Batch| {
        let mut arrays = devices.upload_batch(&batch, &step.features, step.batch_size)?;
        let (rate, stop) = (plan.rate.at(number), stop.load(Ordering::Relaxed));
        for (array, sharding) in step.controls(plan.seed, number, rate, stop) {
            arrays.push(devices.upload(&array, &sharding)?);
        }
        arrays.iter().try_for_each(DeviceArray::wait)?;
        let tokens = batch.tokens() as f64 * step.batch_size as f64 / batch.rows() as f64;
        Ok(Inputs { arrays, tokens })
    };
    let (sender, receiver) = crossbeam_channel::bounded(DEPTH);
    scope.spawn(move || {
        for (number, batch) in (done + 1..=plan.steps).zip(infeed) {
            let inputs = batch.and_then(|batch| prepare(number, batch));
            let failed = inputs.is_err();
            if sender.send(inputs).is_err() || failed {
                break;
            }
        }
    });
    receiver
}
