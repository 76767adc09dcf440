//! The primitives. Everything else, softmax and norms included, is a composition of these.

use super::convolution::Convolution;
use super::einsum::Einsum;
use super::region::Region;
use crate::array::HostArray;
use crate::mesh::Sharding;

#[derive(Clone, Debug)]
pub(super) enum Op {
    /// An argument of the program or of a region.
    Parameter,
    Scalar(f64),
    Constant(HostArray),
    Iota(usize),

    Unary(Unary),
    Binary(Binary),
    Compare(Comparison),
    Select,
    Convert,

    /// Input axis `i` becomes result axis `self.0[i]`, and is repeated if its size is 1.
    Broadcast(Vec<usize>),
    Reshape,
    /// Result axis `i` is input axis `self.0[i]`.
    Transpose(Vec<usize>),
    Slice {
        axis: usize,
        start: usize,
    },
    Concatenate(usize),
    /// The slice of size 1 along an axis, at an index that is known only at run time.
    Index(usize),
    /// Overwrites such a slice. The inputs are the array, the slice and the index.
    Update(usize),
    /// The rows of a matrix at the given indices.
    Gather,
    /// Adds rows into a matrix. The inputs are the matrix, the indices and the rows.
    ScatterAdd,

    Einsum(Einsum),
    Convolution(Convolution),
    Sum(Vec<usize>),
    Max(Vec<usize>),

    /// Tells the partitioner how a value is split over the mesh.
    Shard(Sharding),
    /// Passes its inputs on, but the compiler may not fuse or merge work across it.
    Barrier,
    While {
        condition: Region,
        body: Region,
        /// How often the body runs, if that is known.
        trips: Option<usize>,
    },
    StopGradient,
    /// Passes on as many inputs as it has results. Their gradients do not flow back through them:
    /// the region turns them into gradients for the remaining inputs.
    CustomGradient(Region),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Unary {
    Negate,
    Exp,
    Log,
    Tanh,
    Sigmoid,
    Sin,
    Cos,
    Sqrt,
    Rsqrt,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Maximum,
    And,
    Or,
    Xor,
    ShiftRight,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Comparison {
    Equal,
    Less,
    LessOrEqual,
}

impl Op {
    pub(super) fn regions(&self) -> Vec<&Region> {
        match self {
            Self::While { condition, body, .. } => vec![condition, body],
            Self::CustomGradient(rule) => vec![rule],
            _ => Vec::new(),
        }
    }

    pub(super) fn regions_mut(&mut self) -> Vec<&mut Region> {
        match self {
            Self::While { condition, body, .. } => vec![condition, body],
            Self::CustomGradient(rule) => vec![rule],
            _ => Vec::new(),
        }
    }
}
