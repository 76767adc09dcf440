//! A run's real step and device feed with nothing around them, to be timed. It writes nothing.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tpuft_pipeline::Result;
use tpuft_pipeline::infeed::{Dataset, Infeed};
use tpuft_pipeline::progress::Sink;

use super::feed::{Feeder, Inputs};
use super::meter::Lap;
use super::step::Step;
use super::stepper::Stepper;
use super::{Options, advice, start};
use crate::placement::Devices;
use crate::runtime::Runtime;

pub(crate) struct Rig<'a> {
    dataset: &'a Dataset,
    options: &'a Options,
    feeder: Feeder<'a>,
    stepper: Stepper,
}

impl Rig<'_> {
    /// Opens the model, compiles its step and loads its weights as `train` does, and calls `work`.
    pub(crate) fn with<T>(
        dataset: &Dataset,
        options: &Options,
        runtime: &Runtime,
        sink: &Arc<dyn Sink>,
        work: impl FnOnce(&mut Rig) -> Result<T>,
    ) -> Result<T> {
        options.validate()?;
        let devices = &Devices::new(runtime, options.step.mesh, options.step.precision)?;
        let (_, pretrained) = start::afresh(dataset, options, sink)?;
        let model = pretrained.model.as_ref();
        let steps = &options.step.resolve_buckets(model, dataset, devices.layout)?;
        let plan = &options.plan(&steps[0], dataset.rows_per_epoch("train")?);
        let run = || {
            let feeder = Feeder { devices, steps, plan };
            // With no threads it reads nothing, so the infeeds that are timed start cold.
            let idle = Options { threads: Some(0), local_copy: None, ..options.clone() };
            let buckets = feeder.infeed(dataset, &idle, 0)?.buckets();
            let stepper = Stepper::new(devices, steps, &buckets, &pretrained, None)?;
            work(&mut Rig { dataset, options, feeder, stepper })
        };
        run().map_err(|error| advice::for_step(error, &steps[0]))
    }

    /// One for each bucket.
    pub(crate) fn steps(&self) -> &[Step<'_>] {
        self.feeder.steps
    }

    /// The infeed that a new run would start.
    pub(crate) fn infeed(&self) -> Result<Infeed> {
        self.feeder.infeed(self.dataset, self.options, 0)
    }

    /// Takes steps on batches that are already on the device, until there are `enough` laps. The
    /// batches are the first few of `infeed`, again and again, so buckets come in their shares.
    pub(crate) fn alone(
        &mut self,
        infeed: Infeed,
        enough: impl Fn(&[Lap]) -> bool,
    ) -> Result<Vec<Lap>> {
        let count = if self.feeder.steps.len() == 1 { 1 } else { 4 * self.feeder.steps.len() };
        let upload = |batch| self.feeder.upload(1, &batch?, false).map(Arc::new);
        let inputs = infeed.take(count).map(|batch: Result<_>| upload(batch));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?.into_iter().cycle();
        self.time(enough, |_| Ok(inputs.next().expect("a training infeed has no end")))
    }

    /// Takes steps on the batches of `infeed` as `train` does, until there are `enough` laps.
    pub(crate) fn fed(
        &mut self,
        infeed: Infeed,
        enough: impl Fn(&[Lap]) -> bool,
    ) -> Result<Vec<Lap>> {
        let (feeder, stop) = (self.feeder, AtomicBool::new(false));
        std::thread::scope(|scope| {
            let feed = feeder.start(scope, infeed, 1..=u64::MAX, &stop)?;
            self.time(enough, |stepper| stepper.next_inputs(&feed)?.map(Arc::new))
        })
    }

    fn time(
        &mut self,
        enough: impl Fn(&[Lap]) -> bool,
        mut next: impl FnMut(&mut Stepper) -> Result<Arc<Inputs>>,
    ) -> Result<Vec<Lap>> {
        let (stepper, mut laps) = (&mut self.stepper, Vec::new());
        stepper.restart_clock();
        for number in 1.. {
            let ending = enough(&laps);
            if !ending {
                let inputs = next(stepper)?;
                stepper.dispatch(number, inputs)?;
            }
            stepper.settle(if ending { 0 } else { stepper.lag() })?;
            laps.extend(std::iter::from_fn(|| stepper.take_finished()).map(|step| step.lap));
            if ending {
                break;
            }
        }
        Ok(laps)
    }
}
