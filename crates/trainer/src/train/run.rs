//! The loop: steps, and between them logging, evaluation and checkpoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crossbeam_channel::Receiver;
use tpuft_pipeline::Result;
use tpuft_pipeline::infeed::Batch;
use tpuft_pipeline::progress::{Bar, Silent, Sink, Unit};
use tracing::info_span;

use super::feed::{Feeder, Inputs};
use super::meter::{Seconds, Span};
use super::options::Plan;
use super::samples::Samples;
use super::step::Step;
use super::stepper::{Finished, Stepper};
use super::watch::Watch;
use super::{Control, Summary, advice};
use crate::checkpoint::{Score, State, Writer};
use crate::eval::{Evaluation, Evaluator};
use crate::placement::Devices;
use crate::report::Report;
use crate::runtime::DeviceArray;

/// What stays the same throughout a run.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub devices: &'a Devices,
    /// One for each bucket. They differ only in their features.
    pub steps: &'a [Step<'a>],
    pub plan: &'a Plan,
    pub control: &'a dyn Control,
    pub evaluators: &'a [Evaluator],
    pub samples: Option<&'a Samples>,
}

pub(super) struct Run<'a> {
    setting: Setting<'a>,
    sink: &'a dyn Sink,
    bar: Box<dyn Bar>,
    /// `None` on every host but the first.
    report: Option<Report>,
    writer: Writer,

    /// Its state is that after step `position.step`.
    stepper: Stepper,
    position: State,
    stop: Arc<AtomicBool>,
    /// The step after which all hosts stop, once one of them has asked to.
    agreed_stop: Option<u64>,

    watch: Watch<'a>,
    seconds: Seconds,
    since_log: Span,
    whole_run: Span,
    loss: Option<f64>,
    evaluations: Vec<Evaluation>,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        setting: Setting<'a>,
        stepper: Stepper,
        position: State,
        report: Option<Report>,
        writer: Writer,
        watch: Watch<'a>,
        sink: &'a dyn Sink,
    ) -> Self {
        Self {
            setting,
            sink: if report.is_some() { sink } else { &Silent },
            bar: Box::new(Silent),
            report,
            writer,
            stepper,
            position,
            stop: Arc::default(),
            agreed_stop: None,
            watch,
            seconds: Seconds::default(),
            since_log: Span::default(),
            whole_run: Span::default(),
            loss: None,
            evaluations: Vec::new(),
        }
    }

    /// Takes the remaining steps, and fills in `summary`.
    pub(super) fn finish(
        mut self,
        infeed: impl Iterator<Item = Result<Batch>> + Send,
        summary: Summary,
    ) -> Result<Summary> {
        let Setting { devices, steps, plan, control, evaluators, .. } = self.setting;
        if self.position.step == 0 {
            self.evaluate()?;
        }
        self.stop = control.stop_flag()?;
        self.bar = self.sink.bar("step", Unit::Count, Some(plan.steps));
        self.bar.skip(self.position.step);

        let (stop, numbers) = (self.stop.clone(), self.position.step + 1..=plan.steps);
        std::thread::scope(|scope| {
            self.take_steps(Feeder { devices, steps, plan }.start(scope, infeed, numbers, &stop)?)
        })?;
        if plan.steps == 0 {
            self.save()?;
        }
        let start = Instant::now();
        self.writer.finish()?;
        let Span { elapsed, starved, .. } = self.whole_run;
        let seconds = Seconds {
            starting: summary.seconds.starting,
            stepping: elapsed.saturating_sub(starved).as_secs_f64(),
            waiting: starved.as_secs_f64(),
            saving: self.seconds.saving + start.elapsed().as_secs_f64(),
            ..self.seconds
        };
        Ok(Summary {
            step: self.position.step,
            interrupted: self.position.step < plan.steps
                || (self.may_stop_now() && self.evaluations.len() < evaluators.len()),
            loss: self.loss,
            tokens_per_second: self.whole_run.tokens_per_second(),
            infeed_wait: self.whole_run.infeed_wait(),
            compilations: devices.runtime.compilations(),
            evaluations: self.evaluations,
            seconds,
            ..summary
        })
    }

    fn take_steps(&mut self, feed: Receiver<Result<Inputs>>) -> Result<()> {
        let (plan, first) = (self.setting.plan, self.position.step + 1);
        let mut saved = self.position.step;
        self.stepper.restart_clock();
        for number in first..=plan.steps {
            let inputs = match self.stepper.next_inputs(&feed)? {
                Ok(inputs) => inputs,
                // The steps so far are sound, so a bad block costs none of them. On a pod the
                // other hosts would not join the save.
                Err(error) if self.position.step > saved && self.is_alone() => {
                    self.settle(0).and_then(|()| self.save())?;
                    return self.writer.finish().and(Err(error));
                }
                Err(error) => return Err(error),
            };
            self.stepper.dispatch(number, Arc::new(inputs))?;
            (self.position.step, self.position.validation) = (number, None);
            self.evaluations.clear();
            if number == first {
                self.setting.control.first_step_dispatched();
            }
            self.settle(self.stepper.lag())?;
            self.writer.poll()?;

            let stopping = self.agreed_stop == Some(number) || self.may_stop_now();
            let evaluating =
                !self.setting.evaluators.is_empty() && plan.is_due(plan.eval_every, number);
            let saving = stopping || plan.is_due(plan.save_every, number);
            let samples = self.setting.samples.filter(|samples| plan.is_due(samples.every, number));
            if evaluating || saving || samples.is_some() {
                self.settle(0)?;
                // The checkpoint records the score, but must not be lost if evaluation fails.
                let evaluated = if evaluating && !stopping { self.evaluate() } else { Ok(()) };
                let samples = samples.filter(|_| !stopping);
                let evaluated =
                    evaluated.and_then(|()| samples.map_or(Ok(()), |samples| self.sample(samples)));
                if saving || evaluated.is_err() {
                    self.save()?;
                    saved = number;
                }
                evaluated?;
                self.stepper.restart_clock();
            }
            if stopping {
                break;
            }
        }
        Ok(())
    }

    /// Waits for the oldest steps and records them, until at most `keep` are in flight.
    fn settle(&mut self, keep: usize) -> Result<()> {
        let plan = self.setting.plan;
        self.stepper.settle(keep)?;
        while let Some(Finished { number, outcome, lap }) = self.stepper.take_finished() {
            outcome.check(number)?;
            if outcome.stop {
                // Every host has read this outcome by the time that it dispatches that step.
                self.agreed_stop.get_or_insert(number + self.stepper.lag() as u64);
            }
            self.since_log.add(lap);
            self.whole_run.add(lap);
            self.watch.observe(lap, number == plan.steps, self.sink)?;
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
        let start = Instant::now();
        let result = info_span!("evaluate").in_scope(|| self.run_evaluators());
        self.seconds.evaluating += start.elapsed().as_secs_f64();
        result
    }

    fn sample(&mut self, samples: &Samples) -> Result<()> {
        let (_span, start) = (info_span!("sample").entered(), Instant::now());
        let (devices, stop) = (self.setting.devices, || self.may_stop_now());
        samples.show(devices, self.weights(), self.position.step, &stop, self.sink)?;
        self.seconds.evaluating += start.elapsed().as_secs_f64();
        Ok(())
    }

    fn weights(&self) -> &[DeviceArray] {
        &self.stepper.state()[..self.setting.steps[0].parameters().len()]
    }

    fn run_evaluators(&mut self) -> Result<()> {
        let (Setting { devices, evaluators, .. }, weights) = (self.setting, self.weights());
        let (number, mut evaluations) = (self.position.step, Vec::new());
        for evaluator in evaluators {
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
        let (_span, start) = (info_span!("save").entered(), Instant::now());
        let step = &self.setting.steps[0];
        let (parameters, slots) = (step.parameters(), step.slots());
        let (values, slot_values) = self.stepper.state().split_at(parameters.len());
        let parameters = parameters.into_iter().map(|parameter| parameter.name).zip(values);
        // Those are read from the model that the run began with.
        let parameters = parameters.filter(|(name, _)| !step.model.is_frozen(name));
        let slots = slots.into_iter().map(|slot| slot.name).zip(slot_values);
        self.writer.save(self.position.clone(), parameters, slots)?;
        self.seconds.saving += start.elapsed().as_secs_f64();
        Ok(())
    }
}

/// What the best checkpoint is chosen by: the main metric of a single split, or else the mean loss.
fn score(evaluations: &[Evaluation]) -> Option<Score> {
    if let [only] = evaluations
        && let Some(score) = only.score()
    {
        return Some(score);
    }
    let total = evaluations.iter().map(|evaluation| evaluation.loss).reduce(|a, b| a + b)?;
    let value = total / evaluations.len() as f64;
    Some(Score { metric: "loss".into(), value, higher_is_better: false })
}
