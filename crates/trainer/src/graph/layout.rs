//! Operations that move, pick or reduce elements.

use std::ops::Range;

use super::Tensor;
use super::op::Op;
use crate::array::{DType, Shape};
use crate::mesh::Sharding;

impl<'g> Tensor<'g> {
    pub(crate) fn reshape(self, dims: &[usize]) -> Self {
        if dims == self.dims() {
            return self;
        }
        let fits = dims.iter().product::<usize>() == self.shape().elements();
        assert!(fits, "Reshape: cannot make {dims:?} from {self:?}");
        self.derive(Op::Reshape, dims)
    }

    /// Inserts an axis of size 1.
    pub(crate) fn unsqueeze(self, axis: usize) -> Self {
        let mut dims = self.dims();
        dims.insert(axis, 1);
        self.reshape(&dims)
    }

    /// Removes an axis of size 1.
    pub(crate) fn squeeze(self, axis: usize) -> Self {
        self.reshape(&self.without(&[axis]))
    }

    /// Repeats the tensor to fill `dims`, matching the last axes.
    pub(crate) fn broadcast_to(self, dims: &[usize]) -> Self {
        assert!(self.rank() <= dims.len(), "Broadcast: cannot make {dims:?} from {self:?}");
        self.broadcast((dims.len() - self.rank()..dims.len()).collect(), dims)
    }

    /// Repeats the tensor along `axes` of `dims`: the reverse of reducing over them.
    pub(crate) fn spread(self, axes: &[usize], dims: &[usize]) -> Self {
        self.broadcast((0..dims.len()).filter(|axis| !axes.contains(axis)).collect(), dims)
    }

    fn broadcast(self, placement: Vec<usize>, dims: &[usize]) -> Self {
        if dims == self.dims() {
            return self;
        }
        let fits = placement.len() == self.rank()
            && self.dims().iter().zip(&placement).all(|(&own, &to)| own == 1 || own == dims[to]);
        assert!(fits, "Broadcast: cannot make {dims:?} from {self:?} along {placement:?}");
        self.derive(Op::Broadcast(placement), dims)
    }

    /// Result axis `i` is axis `order[i]` of `self`.
    pub(crate) fn transpose(self, order: &[usize]) -> Self {
        let permutes = order.len() == self.rank() && (0..order.len()).all(|a| order.contains(&a));
        assert!(permutes, "Transpose: {order:?} does not permute {self:?}");
        if order.is_sorted() {
            return self;
        }
        let dims: Vec<_> = order.iter().map(|&axis| self.dim(axis)).collect();
        self.derive(Op::Transpose(order.to_vec()), &dims)
    }

    pub(crate) fn slice(self, axis: usize, range: Range<usize>) -> Self {
        assert!(range.end <= self.dim(axis), "Slice: no {range:?} along {axis} of {self:?}");
        self.derive(Op::Slice { axis, start: range.start }, &self.resized(axis, range.len()))
    }

    pub(crate) fn concatenate(parts: &[Self], axis: usize) -> Self {
        let first = parts[0];
        let alike = |part: &Self| {
            part.dtype() == first.dtype() && part.resized(axis, 0) == first.resized(axis, 0)
        };
        assert!(parts.iter().all(alike), "Concatenate: {parts:?} differ beside axis {axis}");
        let dims = first.resized(axis, parts.iter().map(|part| part.dim(axis)).sum());
        first.graph.push_one(Op::Concatenate(axis), parts, Shape::new(first.dtype(), &dims))
    }

    /// Lengthens `axis` with `value`, by so many elements before and after.
    pub(crate) fn pad(self, axis: usize, [before, after]: [usize; 2], value: f64) -> Self {
        let value = self.graph.scalar(self.dtype(), value);
        let fill = |size| (size > 0).then(|| value.broadcast_to(&self.resized(axis, size)));
        let parts = [fill(before), Some(self), fill(after)];
        Self::concatenate(&Vec::from_iter(parts.into_iter().flatten()), axis)
    }

    /// Joins tensors of one shape along a new first axis.
    pub(crate) fn stack(parts: &[Self]) -> Self {
        Self::concatenate(&parts.iter().map(|part| part.unsqueeze(0)).collect::<Vec<_>>(), 0)
    }

    /// The slice at a scalar `index` along `axis`, without that axis.
    pub(crate) fn index(self, axis: usize, index: Self) -> Self {
        assert_eq!(index.shape(), Shape::new(DType::I32, &[]), "Index: wrong index");
        let shape = Shape::new(self.dtype(), &self.resized(axis, 1));
        self.graph.push_one(Op::Index(axis), &[self, index], shape).squeeze(axis)
    }

    /// A copy whose slice at `index` along `axis` is `part`. In a loop, it is updated in place.
    pub(crate) fn with_index(self, axis: usize, index: Self, part: Self) -> Self {
        assert_eq!(index.shape(), Shape::new(DType::I32, &[]), "Update: wrong index");
        let fits = part.shape() == Shape::new(self.dtype(), &self.without(&[axis]));
        assert!(fits, "Update: {part:?} is no slice along {axis} of {self:?}");
        self.graph.push_one(Op::Update(axis), &[self, part.unsqueeze(axis), index], self.shape())
    }

    /// Looks up rows of a matrix: the result has the axes of `indices`, then the matrix's columns.
    pub(crate) fn gather(self, indices: Self) -> Self {
        let [_, width] = self.sizes();
        assert_eq!(indices.dtype(), DType::I32, "Gather: wrong indices {indices:?}");
        let shape = Shape::new(self.dtype(), &[indices.dims(), vec![width]].concat());
        self.graph.push_one(Op::Gather, &[self, indices], shape)
    }

    /// Adds `rows` into a matrix at `indices`: the reverse of [`Self::gather`].
    pub(crate) fn scatter_add(self, indices: Self, rows: Self) -> Self {
        let [_, width] = self.sizes();
        let fits =
            rows.shape() == Shape::new(self.dtype(), &[indices.dims(), vec![width]].concat());
        assert!(fits, "ScatterAdd: cannot add {rows:?} into {self:?} at {indices:?}");
        self.graph.push_one(Op::ScatterAdd, &[self, indices, rows], self.shape())
    }

    /// Sums over `axes`, which are dropped.
    pub(crate) fn sum(self, axes: &[usize]) -> Self {
        if axes.is_empty() {
            return self;
        }
        self.derive(Op::Sum(axes.to_vec()), &self.without(axes))
    }

    pub(crate) fn sum_all(self) -> Self {
        self.sum(&(0..self.rank()).collect::<Vec<_>>())
    }

    pub(crate) fn mean(self, axis: usize) -> Self {
        self.sum(&[axis]) * (self.dim(axis) as f64).recip()
    }

    /// The largest element along `axis`, which is dropped.
    pub(crate) fn max(self, axis: usize) -> Self {
        self.derive(Op::Max(vec![axis]), &self.without(&[axis]))
    }

    /// The index of the first largest element along `axis`. It is always in range, even for NaNs.
    pub(crate) fn argmax(self, axis: usize) -> Self {
        let below = self.less(self.max(axis).unsqueeze(axis));
        let past = self.graph.scalar(DType::I32, self.dim(axis) as f64);
        -(-below.select(past, self.graph.iota(&self.dims(), axis))).max(axis)
    }

    /// Pins how this value is split over the mesh. Its gradient is split the same way.
    pub(crate) fn shard(self, sharding: Sharding) -> Self {
        self.derive(Op::Shard(sharding), &self.dims())
    }

    /// The dimensions, with the one at `axis` replaced.
    pub(super) fn resized(self, axis: usize, size: usize) -> Vec<usize> {
        let mut dims = self.dims();
        dims[axis] = size;
        dims
    }

    fn without(self, axes: &[usize]) -> Vec<usize> {
        assert!(axes.iter().all(|&axis| axis < self.rank()), "no axes {axes:?} in {self:?}");
        let kept = self.dims().into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        kept.map(|(_, size)| size).collect()
    }
}
