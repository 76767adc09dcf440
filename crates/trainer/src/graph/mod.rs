//! Tracing: tensor code records primitives in an arena, which is differentiated and then printed
//! as StableHLO. Nothing here does I/O or touches a device.
//!
//! Two invariants carry the rest. A node's inputs come before it, so one pass in either direction
//! visits the graph in order. And a region's nodes are contiguous, so a value from before its
//! range is one that it captures.
//!
//! A shape mistake is a bug in the model, not in the user's input, so it panics with the name of
//! the operation and the shapes.

mod control;
mod convolution;
mod cost;
mod einsum;
mod elementwise;
mod gradient;
mod layout;
mod op;
mod program;
mod region;
mod stablehlo;

use std::cell::{Cell, RefCell};
use std::fmt;

use self::op::Op;
pub(crate) use self::program::{Program, ProgramBuilder};
use crate::array::{DType, Element, HostArray, Shape};

/// One result of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Value {
    node: usize,
    index: usize,
}

#[derive(Clone, Debug)]
struct Node {
    op: Op,
    inputs: Vec<Value>,
    shapes: Vec<Shape>,
    /// How many regions enclose it.
    depth: usize,
}

/// The arena that tensors are traced into.
#[derive(Default)]
pub(crate) struct Graph {
    nodes: RefCell<Vec<Node>>,
    depth: Cell<usize>,
    is_accelerator: bool,
}

/// A symbolic array: a shape and a place in a [`Graph`], but no data.
#[derive(Clone, Copy)]
pub(crate) struct Tensor<'g> {
    graph: &'g Graph,
    value: Value,
}

impl Graph {
    /// A few products are written another way for the CPU, which is the default.
    pub(crate) fn new(is_accelerator: bool) -> Self {
        Self { is_accelerator, ..Self::default() }
    }

    /// A scalar constant.
    pub(crate) fn scalar(&self, dtype: DType, value: f64) -> Tensor<'_> {
        self.push_one(Op::Scalar(value), &[], Shape::new(dtype, &[]))
    }

    /// An array of zeros, or of `false`.
    pub(crate) fn zeros(&self, shape: &Shape) -> Tensor<'_> {
        self.scalar(shape.dtype, 0.0).broadcast_to(&shape.dims)
    }

    /// A constant vector. It is printed into the program, so keep it small.
    pub(crate) fn vector<T: Element>(&self, values: Vec<T>) -> Tensor<'_> {
        let array = HostArray::new(&[values.len()], values);
        let shape = array.shape().clone();
        self.push_one(Op::Constant(array), &[], shape)
    }

    /// An `I32` array whose elements are their own index along `axis`.
    pub(crate) fn iota(&self, dims: &[usize], axis: usize) -> Tensor<'_> {
        assert!(axis < dims.len(), "iota: no axis {axis} in {dims:?}");
        self.push_one(Op::Iota(axis), &[], Shape::new(DType::I32, dims))
    }

    fn push(&self, op: Op, inputs: &[Tensor], shapes: Vec<Shape>) -> Vec<Tensor<'_>> {
        assert!(inputs.iter().all(|t| std::ptr::eq(t.graph, self)), "{op:?}: mixed graphs");
        let mut nodes = self.nodes.borrow_mut();
        let results = (0..shapes.len()).map(|index| Value { node: nodes.len(), index });
        let results = results.map(|value| self.tensor(value)).collect();
        let inputs = inputs.iter().map(|input| input.value).collect();
        nodes.push(Node { op, inputs, shapes, depth: self.depth.get() });
        results
    }

    fn push_one(&self, op: Op, inputs: &[Tensor], shape: Shape) -> Tensor<'_> {
        self.push(op, inputs, vec![shape])[0]
    }

    fn len(&self) -> usize {
        self.nodes.borrow().len()
    }

    fn node(&self, id: usize) -> Node {
        self.nodes.borrow()[id].clone()
    }

    fn tensor(&self, value: Value) -> Tensor<'_> {
        Tensor { graph: self, value }
    }

    fn tensors(&self, values: &[Value]) -> Vec<Tensor<'_>> {
        values.iter().map(|&value| self.tensor(value)).collect()
    }
}

impl<'g> Tensor<'g> {
    pub(crate) fn graph(self) -> &'g Graph {
        self.graph
    }

    pub(crate) fn shape(self) -> Shape {
        self.graph.nodes.borrow()[self.value.node].shapes[self.value.index].clone()
    }

    pub(crate) fn dtype(self) -> DType {
        self.shape().dtype
    }

    pub(crate) fn dims(self) -> Vec<usize> {
        self.shape().dims
    }

    pub(crate) fn dim(self, axis: usize) -> usize {
        self.dims()[axis]
    }

    pub(crate) fn rank(self) -> usize {
        self.dims().len()
    }

    /// The dimensions of a tensor whose rank is known: `let [rows, length] = x.sizes();`.
    pub(crate) fn sizes<const RANK: usize>(self) -> [usize; RANK] {
        self.dims().try_into().unwrap_or_else(|_| panic!("expected rank {RANK}, got {self:?}"))
    }

    /// Applies a one-input primitive that keeps the element type.
    fn derive(self, op: Op, dims: &[usize]) -> Self {
        self.graph.push_one(op, &[self], Shape::new(self.dtype(), dims))
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shape().fmt(f)
    }
}

fn shapes_of(tensors: &[Tensor]) -> Vec<Shape> {
    tensors.iter().map(|tensor| tensor.shape()).collect()
}
