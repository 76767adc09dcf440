//! Reverse-mode differentiation. Gradients are ordinary nodes, made by one backward walk.

use std::collections::{HashMap, HashSet};

use super::einsum::contract;
use super::op::{Binary, Op, Unary};
use super::region::Substitution;
use super::{Graph, Tensor, Value};
use crate::array::Shape;

impl<'g> Tensor<'g> {
    /// The gradient of this scalar for each of `inputs`: zeros for one that it does not depend on.
    pub(crate) fn gradients(self, inputs: &[Self]) -> Vec<Self> {
        assert_eq!(self.rank(), 0, "gradients: expected a scalar, got {self:?}");
        self.backward(self.graph.scalar(self.dtype(), 1.0), inputs)
    }

    /// Carries `gradient`, which belongs to this tensor, back to each of `inputs`.
    pub(super) fn backward(self, gradient: Self, inputs: &[Self]) -> Vec<Self> {
        let graph = self.graph;
        let first = inputs.iter().map(|input| input.value.node).min().unwrap_or(0);
        let active = graph.dependents(inputs, first..self.value.node + 1);
        let mut totals: HashMap<Value, Self> = HashMap::from([(self.value, gradient)]);

        for id in (first..=self.value.node).rev() {
            let node = graph.node(id);
            for index in 0..node.shapes.len() {
                let value = Value { node: id, index };
                let Some(&gradient) = totals.get(&value).filter(|_| active.contains(&value)) else {
                    continue;
                };
                let operands = graph.tensors(&node.inputs);
                let parts = rule(&node.op, &operands, graph.tensor(value), gradient);
                for (operand, part) in operands.into_iter().zip(parts) {
                    let Some(part) = part.filter(|_| active.contains(&operand.value)) else {
                        continue;
                    };
                    assert_eq!(part.shape(), operand.shape(), "gradient of {:?}", node.op);
                    totals.entry(operand.value).and_modify(|t| *t = *t + part).or_insert(part);
                }
            }
        }
        let total = |x: &Self| totals.get(&x.value).copied().unwrap_or(graph.zeros(&x.shape()));
        inputs.iter().map(total).collect()
    }
}

impl Graph {
    /// `inputs`, and the float values among `nodes` that vary with them.
    fn dependents(&self, inputs: &[Tensor], nodes: std::ops::Range<usize>) -> HashSet<Value> {
        let mut active: HashSet<_> = inputs.iter().map(|input| input.value).collect();
        for id in nodes {
            let node = self.node(id);
            let mut sources = node.inputs;
            match &node.op {
                Op::StopGradient => continue,
                Op::While { body, .. } => {
                    sources.extend(self.captures(body).iter().map(|x| x.value))
                }
                _ => {}
            }
            if sources.iter().any(|source| active.contains(source)) {
                let floats = (0..node.shapes.len()).filter(|&i| node.shapes[i].dtype.is_float());
                active.extend(floats.map(|index| Value { node: id, index }));
            }
        }
        active
    }
}

/// The gradient for each input `x` of `op`, given its result `y` and that result's gradient `g`.
/// Inputs past the end of the list get none.
fn rule<'g>(op: &Op, x: &[Tensor<'g>], y: Tensor<'g>, g: Tensor<'g>) -> Vec<Option<Tensor<'g>>> {
    let graph = g.graph;
    let zeros = |dims: &[usize]| graph.zeros(&Shape::new(g.dtype(), dims));
    let each = |parts: &[Tensor<'g>]| parts.iter().copied().map(Some).collect::<Vec<_>>();
    let choose = |first: Tensor<'g>| [first.select(g, 0), first.select(zeros(&g.dims()), g)];
    match op {
        Op::Parameter | Op::Scalar(_) | Op::Constant(_) | Op::Iota(_) => Vec::new(),
        Op::Compare(_) | Op::StopGradient => Vec::new(),
        Op::Binary(Binary::And | Binary::Or | Binary::Xor | Binary::ShiftRight) => Vec::new(),

        Op::Unary(Unary::Negate) => each(&[-g]),
        Op::Unary(Unary::Exp) => each(&[g * y]),
        Op::Unary(Unary::Log) => each(&[g / x[0]]),
        Op::Unary(Unary::Tanh) => each(&[g - g * y.square()]),
        Op::Unary(Unary::Sigmoid) => each(&[g * (y - y.square())]),
        Op::Unary(Unary::Sin) => each(&[g * x[0].cos()]),
        Op::Unary(Unary::Cos) => each(&[-g * x[0].sin()]),
        Op::Unary(Unary::Sqrt) => each(&[g * 0.5 / y]),
        Op::Unary(Unary::Rsqrt) => each(&[g * (y / x[0] * -0.5)]),
        Op::Binary(Binary::Add) => each(&[g, g]),
        Op::Binary(Binary::Subtract) => each(&[g, -g]),
        Op::Binary(Binary::Multiply) => each(&[g * x[1], g * x[0]]),
        Op::Binary(Binary::Divide) => each(&[g / x[1], -(g / x[1]) * y]),
        // Compares the result, not `x[0]`, so that a ReLU's input need not be kept.
        Op::Binary(Binary::Maximum) => each(&choose(x[1].less(y))),
        Op::Select => [vec![None], each(&choose(x[0]))].concat(),
        Op::Convert => each(&[g.cast(x[0].dtype())]),

        Op::Broadcast(placement) => {
            let kept = |axis: &usize| {
                placement.iter().zip(x[0].dims()).any(|(to, own)| to == axis && own == g.dim(*to))
            };
            let repeated: Vec<_> = (0..g.rank()).filter(|axis| !kept(axis)).collect();
            each(&[g.sum(&repeated).reshape(&x[0].dims())])
        }
        Op::Reshape => each(&[g.reshape(&x[0].dims())]),
        Op::Transpose(order) => {
            let mut inverse: Vec<_> = (0..order.len()).collect();
            inverse.sort_by_key(|&axis| order[axis]);
            each(&[g.transpose(&inverse)])
        }
        &Op::Slice { axis, start } => {
            each(&[g.pad(axis, [start, x[0].dim(axis) - start - g.dim(axis)], 0.0)])
        }
        &Op::Concatenate(axis) => {
            let mut end = 0;
            let part = |input: &Tensor| {
                end += input.dim(axis);
                Some(g.slice(axis, end - input.dim(axis)..end))
            };
            x.iter().map(part).collect()
        }
        &Op::Index(axis) => each(&[zeros(&x[0].dims()).with_index(axis, x[1], g.squeeze(axis))]),
        &Op::Update(axis) => {
            let part = g.index(axis, x[2]);
            each(&[g.with_index(axis, x[2], zeros(&part.dims())), part.unsqueeze(axis)])
        }
        Op::Gather => each(&[zeros(&x[0].dims()).scatter_add(x[1], g)]),
        Op::ScatterAdd => vec![Some(g), None, Some(g.gather(x[1]))],

        Op::Einsum(letters) => {
            let dtype = x[0].dtype();
            let g = (g.cast(dtype), &letters.result[..]);
            each(&[
                contract(dtype, g, (x[1], &letters.right), &letters.left),
                contract(dtype, g, (x[0], &letters.left), &letters.right),
            ])
        }
        Op::Convolution(convolution) => each(&convolution.gradients(x, g)),
        Op::Sum(axes) => each(&[g.spread(axes, &x[0].dims())]),
        Op::Max(axes) => {
            let largest = x[0].equal(y.spread(axes, &x[0].dims())).cast(g.dtype());
            each(&[largest * (g / largest.sum(axes)).spread(axes, &x[0].dims())])
        }

        Op::Shard(sharding) => each(&[g.shard(sharding.clone())]),
        Op::Barrier => (0..x.len()).map(|index| (index == y.value.index).then_some(g)).collect(),
        Op::CustomGradient(rule) => {
            [vec![None], each(&graph.replay(rule, &[g], &mut Substitution::new()))].concat()
        }
        Op::While { .. } => panic!("a loop has no gradient; use `scan` or `custom_gradient`"),
    }
}
