//! The loop. It runs ahead of the device, and reads each step's outcome a little later.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_channel::Receiver;
use tpuft_pipeline::Result;
use tpuft_pipeline::infeed::Infeed;
use tpuft_pipeline::progress::{Bar, Silent, Sink, Unit};

use super::feed::{self, Inputs};
use super::meter::{Meter, Span};
use super::options::Plan;
use super::step::{Outcome, Step};
use super::{Control, Summary, advice};
use crate::checkpoint::{Score, State, Writer};
use crate::eval::{Evaluation, Evaluator};
use crate::placement::{Compiled, Devices};
use crate::report::Report;
use crate::runtime::{Arg, DeviceArray};

/// What stays the same throughout a run.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub devices: &'a Devices,
    pub step: &'a Step<'a>,
    pub plan: &'a Plan,
    pub control: &'a dyn Control,
}

/// A step that has been dispatched, and whose outcome has not been read.
struct InFlight {
    number: u64,
    outcome: DeviceArray,
    /// Held until the step is done, since freeing an array waits for the programs that read it.
    inputs: Inputs,
}

pub(super) struct Run<'a> {
    setting: Setting<'a>,
    evaluators: &'a [Evaluator],
    sink: &'a dyn Sink,
    bar: Box<dyn Bar>,
    /// `None` on every host but the first.
    report: Option<Report>,
    writer: Writer,

    /// The parameters and slots, as they will be after step `position.step`.
    state: Vec<DeviceArray>,
    position: State,
    in_flight: VecDeque<InFlight>,
    /// How many steps may be in flight when the next is dispatched.
    lag: usize,
    stop: Arc<AtomicBool>,
    /// The step after which all hosts stop, once one of them has asked to.
    agreed_stop: Option<u64>,

    meter: Meter,
    since_log: Span,
    whole_run: Span,
    loss: Option<f64>,
    evaluations: Vec<Evaluation>,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        setting: Setting<'a>,
        state: Vec<DeviceArray>,
        position: State,
        report: Option<Report>,
        writer: Writer,
        evaluators: &'a [Evaluator],
        sink: &'a dyn Sink,
    ) -> Self {
        Self {
            setting,
            evaluators,
            sink: if report.is_some() { sink } else { &Silent },
            bar: Box::new(Silent),
            report,
            writer,
            state,
            position,
            in_flight: VecDeque::new(),
            // A CPU's steps are long, and one more in flight would only delay a stop.
            lag: if setting.devices.runtime.is_accelerator() { 3 } else { 1 },
            stop: Arc::default(),
            agreed_stop: None,
            meter: Meter::start(),
            since_log: Span::default(),
            whole_run: Span::default(),
            loss: None,
            evaluations: Vec::new(),
        }
    }

    /// Takes the remaining steps, and fills in `summary`.
    pub(super) fn finish(
        mut self,
        step: &Compiled,
        infeed: Infeed,
        summary: Summary,
    ) -> Result<Summary> {
        let Setting { devices, plan, control, .. } = self.setting;
        if self.position.step == 0 {
            self.evaluate()?;
        }
        self.stop = control.stop_flag()?;
        self.bar = self.sink.bar("step", Unit::Count, Some(plan.steps));
        self.bar.skip(self.position.step);

        let (stop, done) = (self.stop.clone(), self.position.step);
        let shared = (devices, self.setting.step, plan);
        std::thread::scope(|scope| {
            self.take_steps(step, feed::start(scope, infeed, done, shared, &stop))
        })?;
        if plan.steps == 0 {
            self.save()?;
        }
        self.writer.finish()?;
        Ok(Summary {
            step: self.position.step,
            interrupted: self.position.step < plan.steps
                || (self.may_stop_now() && self.evaluations.len() < self.evaluators.len()),
            loss: self.loss,
            tokens_per_second: self.whole_run.tokens_per_second(),
            infeed_wait: self.whole_run.infeed_wait(),
            compilations: devices.runtime.compilations(),
            evaluations: self.evaluations,
            ..summary
        })
    }

    fn take_steps(&mut self, step: &Compiled, feed: Receiver<Result<Inputs>>) -> Result<()> {
        let (plan, first) = (self.setting.plan, self.position.step + 1);
        let mut saved = self.position.step;
        self.meter = Meter::start();
        for number in first..=plan.steps {
            let inputs = match self.next_inputs(&feed)? {
                Ok(inputs) => inputs,
                // The steps so far are sound, so a bad block costs none of them. On a pod the
                // other hosts would not join the save.
                Err(error) if self.position.step > saved && self.is_alone() => {
                    self.settle(0).and_then(|()| self.save())?;
                    return self.writer.finish().and(Err(error));
                }
                Err(error) => return Err(error),
            };
            let state = std::mem::take(&mut self.state).into_iter();
            self.state =
                step.run(state.map(Arg::Donate).chain(inputs.arrays.iter().map(Arg::Keep)))?;
            let outcome = self.state.pop().expect("the outcome is the last result");
            self.in_flight.push_back(InFlight { number, outcome, inputs });
            (self.position.step, self.position.validation) = (number, None);
            self.evaluations.clear();
            if number == first {
                self.setting.control.first_step_dispatched();
            }
            self.settle(self.lag)?;
            self.writer.poll()?;

            let stopping = self.agreed_stop == Some(number) || self.may_stop_now();
            let evaluating = !self.evaluators.is_empty() && plan.is_due(plan.eval_every, number);
            let saving = stopping || plan.is_due(plan.save_every, number);
            if evaluating || saving {
                self.settle(0)?;
                // The checkpoint records the score, but must not be lost if evaluation fails.
                let evaluated = if evaluating && !stopping { self.evaluate() } else { Ok(()) };
                if saving || evaluated.is_err() {
                    self.save()?;
                    saved = number;
                }
                evaluated?;
                self.meter = Meter::start();
            }
            if stopping {
                break;
            }
        }
        Ok(())
    }

    /// The outer error is a step's, the inner one the infeed's.
    ///
    /// Waiting for a batch costs nothing while the device still has steps to run, so those are
    /// seen through first, and only the rest counts as infeed wait.
    fn next_inputs(&mut self, feed: &Receiver<Result<Inputs>>) -> Result<Result<Inputs>> {
        while feed.is_empty() && !self.in_flight.is_empty() {
            self.settle(self.in_flight.len() - 1)?;
        }
        let receive = || feed.recv().expect("the feed sends every step, or an error");
        Ok(if feed.is_empty() { self.meter.starve(receive) } else { receive() })
    }

    /// Waits for the oldest steps and records them, until at most `keep` are in flight.
    fn settle(&mut self, keep: usize) -> Result<()> {
        let plan = self.setting.plan;
        while self.in_flight.len() > keep {
            let InFlight { number, outcome, inputs } =
                self.in_flight.pop_front().expect("not empty");
            outcome.wait()?;
            let span = self.meter.lap(inputs.tokens);
            let outcome = Outcome::read(&outcome.to_host()?);
            outcome.check(number)?;
            if outcome.stop {
                // Every host has read this outcome by the time that it dispatches that step.
                self.agreed_stop.get_or_insert(number + self.lag as u64);
            }
            self.since_log.add(span);
            self.whole_run.add(span);
            self.loss = Some(outcome.loss);

            let (speed, wait) = (self.since_log.tokens_per_second(), self.since_log.infeed_wait());
            let (loss, percent) = (outcome.loss, 100.0 * wait);
            self.bar.status(&format!("loss {loss:.4}, {speed:.0} tokens/s, wait {percent:.1}%,"));
            self.bar.advance(1);
            if number == 1 || plan.is_due(plan.log_every, number) {
                let scalars = [
                    ("loss", loss),
                    ("learning_rate", plan.rate.at(number)),
                    ("gradient_norm", outcome.gradient_norm),
                    ("tokens_per_second", speed),
                    ("infeed_wait", wait),
                ];
                self.report.iter_mut().try_for_each(|report| report.log(number, None, &scalars))?;
                self.since_log = Span::default();
            }
        }
        Ok(())
    }

    fn is_alone(&self) -> bool {
        self.setting.devices.runtime.process_count() == 1
    }

    /// A single host has nobody to agree with.
    fn may_stop_now(&self) -> bool {
        self.is_alone() && self.stop.load(Ordering::Relaxed)
    }

    fn evaluate(&mut self) -> Result<()> {
        let Setting { devices, step, .. } = self.setting;
        let (number, weights) = (self.position.step, &self.state[..step.parameters().len()]);
        let mut evaluations = Vec::new();
        for evaluator in self.evaluators {
            let result = evaluator.run(devices, weights, self.sink, &|| self.may_stop_now());
            match result.map_err(advice::for_evaluation)? {
                Some(evaluation) => {
                    evaluations.push(Evaluation { predictions: vec![], ..evaluation })
                }
                None => return Ok(()),
            }
        }
        for evaluation @ Evaluation { task, split, loss, metrics, .. } in &evaluations {
            self.sink.note(&format!("step {number}, {evaluation}"));
            let alone = *task == self.position.cache_name;
            let name = if alone { split.clone() } else { format!("{task}/{split}") };
            let scalars = [&[("loss".to_owned(), *loss)], &metrics[..]].concat();
            self.report
                .iter_mut()
                .try_for_each(|report| report.log(number, Some(&name), &scalars))?;
        }
        self.position.validation = score(&evaluations);
        self.evaluations = evaluations;
        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        let (parameters, slots) = (self.setting.step.parameters(), self.setting.step.slots());
        let (values, slot_values) = self.state.split_at(parameters.len());
        let parameters = parameters.into_iter().map(|parameter| parameter.name).zip(values);
        let slots = slots.into_iter().map(|slot| slot.name).zip(slot_values);
        self.writer.save(self.position.clone(), parameters, slots)
    }
}

/// What the best checkpoint is chosen by: the main metric of a single split, or else the mean loss.
fn score(evaluations: &[Evaluation]) -> Option<Score> {
    if let [only] = evaluations
        && let Some((metric, value)) = only.metrics.first()
    {
        return Some(Score { metric: metric.clone(), value: *value, higher_is_better: true });
    }
    let total = evaluations.iter().map(|evaluation| evaluation.loss).reduce(|a, b| a + b)?;
    let value = total / evaluations.len() as f64;
    Some(Score { metric: "loss".into(), value, higher_is_better: false })
}
