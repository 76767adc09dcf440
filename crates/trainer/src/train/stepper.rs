//! Hands steps to the device ahead of time, and reads each one's outcome a little later.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crossbeam_channel::Receiver;
use tpuft_pipeline::{Error, Result};
use tracing::info_span;

use super::feed::Inputs;
use super::meter::{Lap, Meter};
use super::step::{Outcome, Step};
use crate::array::HostArray;
use crate::checkpoint::Checkpoint;
use crate::models::Pretrained;
use crate::placement::{Compiled, Devices};
use crate::runtime::{Arg, DeviceArray};

/// A step that has been dispatched, and whose outcome has not been read.
struct InFlight {
    number: u64,
    outcome: DeviceArray,
    /// Held until the step is done, since freeing an array waits for the programs that read it.
    inputs: Arc<Inputs>,
}

/// A step that the device has finished.
pub(super) struct Finished {
    pub number: u64,
    pub outcome: Outcome,
    pub lap: Lap,
}

pub(super) struct Stepper {
    /// By bucket.
    programs: BTreeMap<usize, Arc<Compiled>>,
    /// The parameters and slots, as they will be after the last step that was dispatched.
    state: Vec<DeviceArray>,
    in_flight: VecDeque<InFlight>,
    finished: VecDeque<Finished>,
    /// How many steps may be in flight when the next is dispatched.
    lag: usize,
    meter: Meter,
}

impl Stepper {
    /// Compiles the `steps` of these `buckets`, while the weights and slots go to the devices.
    pub(super) fn new(
        devices: &Devices,
        steps: &[Step],
        buckets: &[usize],
        pretrained: &Pretrained,
        saved: Option<&Checkpoint>,
    ) -> Result<Self> {
        let compile = |&bucket: &usize| {
            let _span = info_span!("compile", bucket).entered();
            Ok((bucket, devices.compile(steps[bucket].trace())?))
        };
        let (programs, state) = std::thread::scope(|scope| {
            let state = scope.spawn(|| load_state(devices, &steps[0], pretrained, saved));
            let programs = buckets.iter().map(compile).collect::<Result<_>>();
            (programs, state.join().expect("loading does not panic"))
        });
        Ok(Self {
            programs: programs?,
            state: state?,
            in_flight: VecDeque::new(),
            finished: VecDeque::new(),
            // A CPU's steps are long, and one more in flight would only delay a stop.
            lag: if devices.runtime.is_accelerator() { 3 } else { 1 },
            meter: Meter::start(),
        })
    }

    pub(super) fn state(&self) -> &[DeviceArray] {
        &self.state
    }

    pub(super) fn lag(&self) -> usize {
        self.lag
    }

    /// Starts the clock again, so that a pause is no part of the next step's time.
    pub(super) fn restart_clock(&mut self) {
        self.meter = Meter::start();
    }

    /// The outer error is a step's, the inner one the infeed's.
    ///
    /// Waiting for a batch costs nothing while the device still has steps to run, so those are
    /// seen through first, and only the rest counts as infeed wait.
    pub(super) fn next_inputs(
        &mut self,
        feed: &Receiver<Result<Inputs>>,
    ) -> Result<Result<Inputs>> {
        while feed.is_empty() && !self.in_flight.is_empty() {
            self.settle(self.in_flight.len() - 1)?;
        }
        let receive = || feed.recv().expect("the feed sends every step, or an error");
        if !feed.is_empty() {
            return Ok(receive());
        }
        Ok(info_span!("wait for a batch").in_scope(|| self.meter.starve(receive)))
    }

    /// Starts step `number`, and returns without waiting for it.
    pub(super) fn dispatch(&mut self, number: u64, inputs: Arc<Inputs>) -> Result<()> {
        let _span = info_span!("dispatch", step = number).entered();
        let state = std::mem::take(&mut self.state).into_iter().map(Arg::Donate);
        let arguments = state.chain(inputs.arrays.iter().map(Arg::Keep));
        self.state = self.programs[&inputs.bucket].run(arguments)?;
        let outcome = self.state.pop().expect("the outcome is the last result");
        self.in_flight.push_back(InFlight { number, outcome, inputs });
        Ok(())
    }

    /// Waits for the oldest steps, until at most `keep` are in flight.
    pub(super) fn settle(&mut self, keep: usize) -> Result<()> {
        while self.in_flight.len() > keep {
            let InFlight { number, outcome, inputs } =
                self.in_flight.pop_front().expect("not empty");
            info_span!("step", step = number).in_scope(|| outcome.wait())?;
            let lap = self.meter.lap(&inputs);
            let outcome = Outcome::read(&outcome.to_host()?);
            self.finished.push_back(Finished { number, outcome, lap });
        }
        Ok(())
    }

    /// The oldest step that has been waited for and not yet taken.
    pub(super) fn take_finished(&mut self) -> Option<Finished> {
        self.finished.pop_front()
    }
}

/// The step's first arguments: the parameters, and then the optimizer's slots.
fn load_state(
    devices: &Devices,
    step: &Step,
    pretrained: &Pretrained,
    saved: Option<&Checkpoint>,
) -> Result<Vec<DeviceArray>> {
    let _span = info_span!("load weights").entered();
    let mut state = devices.load(&step.parameters(), |parameter| pretrained.weight(parameter))?;
    let slots = saved.map(Checkpoint::slots);
    state.extend(devices.load(&step.slots(), |slot| {
        match &slots {
            None => Ok(HostArray::zeros(slot.shape())),
            Some(slots) if slots.dims(&slot.name).is_some() => {
                slots.read(&slot.name, &slot.shape())
            }
            Some(_) => {
                Err(Error::new(format!("the checkpoint has no optimizer slot {}", slot.name))
                    .with_hint("pass the --freeze patterns that the run started with"))
            }
        }
    })?);
    Ok(state)
}
