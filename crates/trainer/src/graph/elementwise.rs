//! Element-by-element operations. Shapes broadcast as in NumPy; element types never do.

use std::ops;

use super::Tensor;
use super::op::{Binary, Comparison, Op, Unary};
use crate::array::{DType, Shape};

/// The other side of an operation: a tensor, or a number that takes on the tensor's type.
pub(crate) trait Operand<'g> {
    fn beside(self, tensor: Tensor<'g>) -> Tensor<'g>;
}

impl<'g> Operand<'g> for Tensor<'g> {
    fn beside(self, _: Tensor<'g>) -> Tensor<'g> {
        self
    }
}

macro_rules! numbers_are_operands {
    ($($number:ty),*) => {$(
        impl<'g> Operand<'g> for $number {
            fn beside(self, tensor: Tensor<'g>) -> Tensor<'g> {
                tensor.graph.scalar(tensor.dtype(), self.into())
            }
        }
    )*};
}
numbers_are_operands!(f64, i32, u32);

/// Broadcasts tensors to one size, matching their last axes.
fn align<'g, const N: usize>(op: &Op, tensors: [Tensor<'g>; N]) -> [Tensor<'g>; N] {
    let mut dims = vec![1; tensors.iter().map(|tensor| tensor.rank()).max().unwrap_or(0)];
    for tensor in tensors {
        for (size, own) in dims.iter_mut().rev().zip(tensor.dims().into_iter().rev()) {
            assert!(own == 1 || *size == 1 || own == *size, "{op:?}: cannot broadcast {tensors:?}");
            *size = own.max(*size);
        }
    }
    tensors.map(|tensor| tensor.broadcast_to(&dims))
}

impl<'g> Tensor<'g> {
    fn unary(self, op: Unary) -> Self {
        assert!(self.dtype().is_float(), "{op:?}: expected floats, got {self:?}");
        self.derive(Op::Unary(op), &self.dims())
    }

    fn pairwise(self, op: Op, other: impl Operand<'g>, dtype: DType) -> Self {
        let other = other.beside(self);
        assert_eq!(self.dtype(), other.dtype(), "{op:?}: mixed types in {self:?} and {other:?}");
        let inputs = align(&op, [self, other]);
        self.graph.push_one(op, &inputs, Shape::new(dtype, &inputs[0].dims()))
    }

    pub(crate) fn exp(self) -> Self {
        self.unary(Unary::Exp)
    }

    pub(crate) fn log(self) -> Self {
        self.unary(Unary::Log)
    }

    pub(crate) fn tanh(self) -> Self {
        self.unary(Unary::Tanh)
    }

    pub(crate) fn sigmoid(self) -> Self {
        self.unary(Unary::Sigmoid)
    }

    pub(crate) fn sin(self) -> Self {
        self.unary(Unary::Sin)
    }

    pub(crate) fn cos(self) -> Self {
        self.unary(Unary::Cos)
    }

    pub(crate) fn sqrt(self) -> Self {
        self.unary(Unary::Sqrt)
    }

    pub(crate) fn rsqrt(self) -> Self {
        self.unary(Unary::Rsqrt)
    }

    pub(crate) fn square(self) -> Self {
        self * self
    }

    /// The larger of the two. On a tie the gradient goes to `other`, so `x.maximum(0)` is ReLU
    /// with a zero gradient at zero.
    pub(crate) fn maximum(self, other: impl Operand<'g>) -> Self {
        self.pairwise(Op::Binary(Binary::Maximum), other, self.dtype())
    }

    pub(crate) fn equal(self, other: impl Operand<'g>) -> Self {
        self.pairwise(Op::Compare(Comparison::Equal), other, DType::Bool)
    }

    pub(crate) fn less(self, other: impl Operand<'g>) -> Self {
        self.pairwise(Op::Compare(Comparison::Less), other, DType::Bool)
    }

    pub(crate) fn less_or_equal(self, other: impl Operand<'g>) -> Self {
        self.pairwise(Op::Compare(Comparison::LessOrEqual), other, DType::Bool)
    }

    /// `yes` where `self` is true, and `no` elsewhere.
    pub(crate) fn select(self, yes: Self, no: impl Operand<'g>) -> Self {
        let no = no.beside(yes);
        assert!(
            self.dtype() == DType::Bool && yes.dtype() == no.dtype(),
            "Select: wrong types in {self:?}, {yes:?} and {no:?}"
        );
        let inputs = align(&Op::Select, [self, yes, no]);
        self.graph.push_one(Op::Select, &inputs, inputs[1].shape())
    }

    pub(crate) fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype() {
            return self;
        }
        self.graph.push_one(Op::Convert, &[self], Shape::new(dtype, &self.dims()))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<'g, T: Operand<'g>> ops::$name<T> for Tensor<'g> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.pairwise(Op::Binary(Binary::$op), other, self.dtype())
            }
        }
    )*};
}
operators!(
    Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shr shr ShiftRight
);

impl ops::Neg for Tensor<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.derive(Op::Unary(Unary::Negate), &self.dims())
    }
}

#[cfg(test)]
mod tests {
    use crate::graph::Graph;

    #[test]
    #[should_panic(expected = "Binary(Add): cannot broadcast [I32[2, 3], I32[2]]")]
    fn a_shape_mistake_names_the_operation_and_both_shapes() {
        let graph = Graph::default();
        let _ = graph.iota(&[2, 3], 0) + graph.iota(&[2], 0);
    }
}
