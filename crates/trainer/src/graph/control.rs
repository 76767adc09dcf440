//! Loops, and control over how gradients are computed.

use super::op::Op;
use super::region::{Region, Substitution};
use super::{Graph, Tensor, shapes_of};
use crate::array::{DType, Shape};

/// Which of a scan's carries are its result.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kept {
    Last,
    All,
}

impl Graph {
    /// Replaces `state` by `body(state)` for as long as `condition(state)` holds.
    ///
    /// Gradients can be taken inside the body, but not through the loop: see [`Self::scan`].
    pub(crate) fn loop_while<'g>(
        &'g self,
        state: &[Tensor<'g>],
        condition: impl FnOnce(&[Tensor<'g>]) -> Tensor<'g>,
        body: impl FnOnce(&[Tensor<'g>]) -> Vec<Tensor<'g>>,
    ) -> Vec<Tensor<'g>> {
        self.push_loop(None, state, condition, body)
    }

    fn push_loop<'g>(
        &'g self,
        trips: Option<usize>,
        state: &[Tensor<'g>],
        condition: impl FnOnce(&[Tensor<'g>]) -> Tensor<'g>,
        body: impl FnOnce(&[Tensor<'g>]) -> Vec<Tensor<'g>>,
    ) -> Vec<Tensor<'g>> {
        let shapes = shapes_of(state);
        let condition = self.region(&shapes, |state| vec![condition(state)]);
        let body = self.region(&shapes, body);
        assert_eq!(self.tensor(condition.results[0]).shape(), Shape::new(DType::Bool, &[]));
        assert_eq!(shapes_of(&self.tensors(&body.results)), shapes, "While: the state changed");
        self.push(Op::While { condition, body, trips }, state, shapes)
    }

    /// Replaces `state` by `body(index, state)` for each index below `count`.
    pub(crate) fn repeat<'g>(
        &'g self,
        count: usize,
        state: &[Tensor<'g>],
        body: impl FnOnce(Tensor<'g>, &[Tensor<'g>]) -> Vec<Tensor<'g>>,
    ) -> Vec<Tensor<'g>> {
        self.push_loop(
            Some(count),
            &[&[self.scalar(DType::I32, 0.0)], state].concat(),
            |state| state[0].less(count as f64),
            |state| [vec![state[0] + 1], body(state[0], &state[1..])].concat(),
        )
        .split_off(1)
    }

    /// Passes `carry` through `body(index, carry, slices)` for each slice along the first axis of
    /// the `stacked` tensors, as one loop.
    ///
    /// It has a gradient, for captured tensors too. Only each step's carry is stored; the backward
    /// loop computes the rest again.
    pub(crate) fn scan<'g>(
        &'g self,
        carry: Tensor<'g>,
        stacked: &[Tensor<'g>],
        body: impl FnOnce(Tensor<'g>, Tensor<'g>, &[Tensor<'g>]) -> Tensor<'g>,
    ) -> Tensor<'g> {
        self.scan_keeping(Kept::Last, carry, stacked, body)
    }

    /// Like [`Self::scan`], but gives the carry after each step, along a new first axis.
    pub(crate) fn scan_all<'g>(
        &'g self,
        carry: Tensor<'g>,
        stacked: &[Tensor<'g>],
        body: impl FnOnce(Tensor<'g>, Tensor<'g>, &[Tensor<'g>]) -> Tensor<'g>,
    ) -> Tensor<'g> {
        self.scan_keeping(Kept::All, carry, stacked, body)
    }

    fn scan_keeping<'g>(
        &'g self,
        kept: Kept,
        carry: Tensor<'g>,
        stacked: &[Tensor<'g>],
        body: impl FnOnce(Tensor<'g>, Tensor<'g>, &[Tensor<'g>]) -> Tensor<'g>,
    ) -> Tensor<'g> {
        let count = stacked[0].dim(0);
        let arguments = |index, carry| -> Vec<_> {
            [index, carry].into_iter().chain(stacked.iter().map(|x| x.index(0, index))).collect()
        };
        let shapes = shapes_of(&arguments(self.scalar(DType::I32, 0.0), carry));
        let step = self.region(&shapes, |p| vec![body(p[0], p[1], &p[2..])]);

        let history = self.zeros(&Shape::new(carry.dtype(), &[vec![count], carry.dims()].concat()));
        let forward = self.repeat(count, &[carry, history], |index, state| {
            let next = self.replay(&step, &arguments(index, state[0]), &mut Substitution::new());
            vec![next[0], state[1].with_index(0, index, state[0])]
        });
        let result = match kept {
            Kept::Last => forward[0],
            Kept::All => Tensor::concatenate(&[forward[1], forward[0].unsqueeze(0)], 0)
                .slice(0, 1..count + 1),
        };

        let captured = self.float_captures(&step);
        let inputs = [&[carry], stacked, &captured].concat();
        self.custom_gradient(result, &inputs, |gradient| {
            let mut totals: Vec<_> = inputs.iter().map(|x| self.zeros(&x.shape())).collect();
            if kept == Kept::Last {
                totals[0] = gradient;
            }
            self.repeat(count, &totals, |done, totals| {
                let index = -done + (count - 1) as f64;
                let arguments = arguments(index, forward[1].index(0, index));
                let later = match kept {
                    Kept::Last => totals[0],
                    Kept::All => totals[0] + gradient.index(0, index),
                };
                let parts = self.pull_back(&step, &arguments, &captured, &captured, later);
                let merge = |(i, (&total, part)): (usize, (&Tensor<'g>, Tensor<'g>))| match i {
                    0 => part,
                    _ if i <= stacked.len() => total.with_index(0, index, part),
                    _ => total + part,
                };
                totals.iter().zip(parts.into_iter().skip(1)).enumerate().map(merge).collect()
            })
        })
    }

    /// Gives `body(x)`, but keeps nothing from inside it for the gradient, which runs it again.
    pub(crate) fn rematerialize<'g>(
        &'g self,
        x: Tensor<'g>,
        body: impl FnOnce(Tensor<'g>) -> Tensor<'g>,
    ) -> Tensor<'g> {
        let function = self.region(&[x.shape()], |parameters| vec![body(parameters[0])]);
        let result = self.replay(&function, &[x], &mut Substitution::new())[0];
        let captured = self.float_captures(&function);
        self.custom_gradient(result, &[&[x], &captured[..]].concat(), |gradient| {
            // Without the barrier the compiler would see the same work twice and do it once, early.
            let held = self.barrier(&[&[gradient, x], &captured[..]].concat());
            self.pull_back(&function, &held[1..2], &captured, &held[2..], held[0])
        })
    }

    /// Gives `result`, whose gradient is turned by `rule` into one for each of `inputs`, instead
    /// of flowing through the operations that made it.
    pub(crate) fn custom_gradient<'g>(
        &'g self,
        result: Tensor<'g>,
        inputs: &[Tensor<'g>],
        rule: impl FnOnce(Tensor<'g>) -> Vec<Tensor<'g>>,
    ) -> Tensor<'g> {
        let rule = self.region(&[result.shape()], |gradient| rule(gradient[0]));
        assert_eq!(shapes_of(&self.tensors(&rule.results)), shapes_of(inputs), "CustomGradient");
        self.push_one(Op::CustomGradient(rule), &[&[result], inputs].concat(), result.shape())
    }

    /// Gives the same values, but all are computed and stored before any is used.
    pub(crate) fn barrier<'g>(&'g self, tensors: &[Tensor<'g>]) -> Vec<Tensor<'g>> {
        self.push(Op::Barrier, tensors, shapes_of(tensors))
    }

    fn float_captures(&self, region: &Region) -> Vec<Tensor<'_>> {
        self.captures(region).into_iter().filter(|tensor| tensor.dtype().is_float()).collect()
    }

    /// Runs a one-result region with `stand_ins` in place of `captured`, and gives the gradients
    /// of its arguments followed by those of the captured values.
    fn pull_back<'g>(
        &'g self,
        region: &Region,
        arguments: &[Tensor<'g>],
        captured: &[Tensor<'g>],
        stand_ins: &[Tensor<'g>],
        gradient: Tensor<'g>,
    ) -> Vec<Tensor<'g>> {
        // Fresh leaves, so that one input's gradient cannot leak into another that it depends on.
        let leaves: Vec<_> = arguments.iter().chain(stand_ins).map(|x| x.stop_gradient()).collect();
        let (arguments, stand_ins) = leaves.split_at(arguments.len());
        let mut map = captured.iter().zip(stand_ins).map(|(a, b)| (a.value, b.value)).collect();
        self.replay(region, arguments, &mut map)[0].backward(gradient, &leaves)
    }
}

impl Tensor<'_> {
    /// The same value, treated as a constant by gradients.
    pub(crate) fn stop_gradient(self) -> Self {
        self.derive(Op::StopGradient, &self.dims())
    }
}
