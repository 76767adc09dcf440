//! Convolutions with the channels last, zeros around the edges, and an odd kernel.

use super::Tensor;
use super::op::Op;
use crate::array::Shape;

#[derive(Clone, Debug)]
pub(super) struct Convolution {
    pub form: Form,
    /// The kernel's size: `[out, in, window...]`.
    pub kernel: Vec<usize>,
    pub stride: usize,
    /// 1, or the number of channels if each has a filter of its own.
    pub groups: usize,
}

/// A convolution's two gradients are convolutions too, with the axes in other roles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// Of the input and the kernel.
    Forward,
    /// Of the result's gradient and the kernel.
    InputGradient,
    /// Of the input and the result's gradient.
    KernelGradient,
}

impl Convolution {
    pub(super) fn gradients<'g>(&self, x: &[Tensor<'g>], gradient: Tensor<'g>) -> [Tensor<'g>; 2] {
        assert_eq!(self.form, Form::Forward, "a convolution has no second derivative");
        let push = |form, inputs: [Tensor<'g>; 2], like: Tensor| {
            let op = Op::Convolution(Self { form, ..self.clone() });
            gradient.graph.push_one(op, &inputs, like.shape())
        };
        [
            push(Form::InputGradient, [gradient, x[1]], x[0]),
            push(Form::KernelGradient, [x[0], gradient], x[1]),
        ]
    }
}

impl Tensor<'_> {
    /// Slides `kernel`, which is `[out, in, window...]` as in PyTorch, over `[rows, space..., in]`.
    /// Windows are centred on every `stride`-th position, from the first.
    ///
    /// A kernel of `[channels, 1, window...]` filters each channel by itself.
    pub(crate) fn convolve(self, kernel: Self, stride: usize) -> Self {
        let (sizes, last) = (kernel.dims(), self.rank() - 1);
        let groups = if sizes[1] == self.dim(last) { 1 } else { self.dim(last) };
        let fits = (self.dtype(), self.rank()) == (kernel.dtype(), kernel.rank())
            && sizes[2..].iter().all(|size| size % 2 == 1)
            && (groups == 1 || sizes[..2] == [groups, 1]);
        assert!(fits, "Convolution: cannot slide {kernel:?} over {self:?}");
        let mut dims = self.resized(last, sizes[0]);
        dims[1..last].iter_mut().for_each(|size| *size = size.div_ceil(stride));

        if self.graph.is_accelerator {
            let convolution = Convolution { form: Form::Forward, kernel: sizes, stride, groups };
            let shape = Shape::new(self.dtype(), &dims);
            return self.graph.push_one(Op::Convolution(convolution), &[self, kernel], shape);
        }
        // XLA's CPU backend has no fast kernel for groups, nor for a stride's gradient.
        let windows = (1..last).fold(self, |x, axis| x.windows(axis, sizes[axis + 1], stride));
        let (taps, positions) = (sizes[2..].iter().product(), dims[1..last].iter().product());
        let kernel = kernel.reshape(&[sizes[0], sizes[1], taps]).transpose(&[0, 2, 1]);
        let kernel = kernel.reshape(&[sizes[0], taps * sizes[1]]);
        let result = if groups == 1 {
            windows.reshape(&[dims[0], positions, kernel.dim(1)]).einsum("bli,oi->blo", kernel)
        } else {
            let windows = windows.reshape(&[dims[0], positions, taps, groups]);
            (windows * kernel.transpose(&[1, 0])).sum(&[2])
        };
        result.reshape(&dims)
    }

    /// The `size` neighbours of every `stride`-th position along `axis`, as a new last axis but one.
    fn windows(self, axis: usize, size: usize, stride: usize) -> Self {
        let count = self.dim(axis).div_ceil(stride);
        let after = count * stride - self.dim(axis) + size / 2;
        let padded = self.pad(axis, [size / 2, after], 0.0);
        let mut grouped = self.resized(axis, count);
        grouped.insert(axis + 1, stride);
        let tap = |start: usize| {
            let shifted = padded.slice(axis, start..start + count * stride).reshape(&grouped);
            shifted.slice(axis + 1, 0..1).squeeze(axis + 1).unsqueeze(self.rank() - 1)
        };
        Self::concatenate(&Vec::from_iter((0..size).map(tap)), self.rank() - 1)
    }
}
