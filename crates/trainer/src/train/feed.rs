//! Keeps the next steps' arguments on the device before they are wanted.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use tpuft_pipeline::infeed::{Batch, Dataset, Infeed};
use tpuft_pipeline::{Error, Result};

use super::options::{Options, Plan};
use super::step::Step;
use crate::placement::Devices;
use crate::runtime::DeviceArray;

/// How many steps' arguments wait on the device.
const DEPTH: usize = 2;

/// All that one step takes besides the model's state.
pub(super) struct Inputs {
    pub arrays: Vec<DeviceArray>,
    pub bucket: usize,
    /// Real tokens in the global batch, scaled up from this host's share.
    pub tokens: f64,
    /// How long they took to reach the device.
    pub transfer: Duration,
}

/// What turns a batch into a step's arguments.
#[derive(Clone, Copy)]
pub(super) struct Feeder<'a> {
    pub devices: &'a Devices,
    /// One for each bucket.
    pub steps: &'a [Step<'a>],
    pub plan: &'a Plan,
}

impl<'a> Feeder<'a> {
    /// Starts the infeed of this host's rows, from the batch after step `done`.
    pub(super) fn infeed(self, dataset: &Dataset, options: &Options, done: u64) -> Result<Infeed> {
        let Step { mesh, batch_size, .. } = self.steps[0];
        let mut feed = options.feed(batch_size, self.plan.seed);
        (feed.first_step, feed.rows) = (done, self.devices.runtime.local_rows(&mesh, batch_size)?);
        feed.augment = self.plan.augment;
        Infeed::train(dataset, "train", feed)
    }

    /// Returns once the arguments of step `number` are on the device.
    pub(super) fn upload(self, number: u64, batch: &Batch, stop: bool) -> Result<Inputs> {
        let (_span, start) = (tracing::info_span!("transfer").entered(), Instant::now());
        let Self { devices, plan, .. } = self;
        let (bucket, step) = (batch.bucket(), &self.steps[batch.bucket()]);
        let mut arrays = devices.upload_batch(batch, &step.features, step.batch_size)?;
        for (array, sharding) in step.controls(plan.seed, number, plan.rate.at(number), stop) {
            arrays.push(devices.upload(&array, &sharding)?);
        }
        arrays.iter().try_for_each(DeviceArray::wait)?;
        let tokens = batch.tokens() as f64 * step.batch_size as f64 / batch.rows() as f64;
        Ok(Inputs { arrays, bucket, tokens, transfer: start.elapsed() })
    }

    /// Starts a thread that feeds the steps of these `numbers`. It ends after the last one, after
    /// sending an error, or when the receiver is dropped.
    pub(super) fn start(
        self,
        scope: &'a Scope<'a, '_>,
        infeed: impl Iterator<Item = Result<Batch>> + Send + 'a,
        numbers: RangeInclusive<u64>,
        stop: &'a AtomicBool,
    ) -> Result<Receiver<Result<Inputs>>> {
        let (sender, receiver) = crossbeam_channel::bounded(DEPTH);
        let feed = move || {
            for (number, batch) in numbers.zip(infeed) {
                let stop = stop.load(Ordering::Relaxed);
                let inputs = batch.and_then(|batch| self.upload(number, &batch, stop));
                let failed = inputs.is_err();
                if sender.send(inputs).is_err() || failed {
                    break;
                }
            }
        };
        let started = thread::Builder::new().name("device feed".into()).spawn_scoped(scope, feed);
        started.map_err(|cause| Error::new("cannot start a thread").with_cause(cause))?;
        Ok(receiver)
    }
}
