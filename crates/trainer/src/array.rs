//! Element types, shapes and arrays in host memory: what graphs, devices and files all speak of.

use std::fmt;

use bytes::Bytes;

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum DType {
    Bool,
    I32,
    U32,
    BF16,
    F32,
    /// For checking gradients against finite differences.
    F64,
}

impl DType {
    /// Bytes per element in host memory.
    pub(crate) fn size(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::BF16 | Self::F32 | Self::F64)
    }
}

/// An element type and dimensions, outermost first.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub dtype: DType,
    pub dims: Vec<usize>,
}

impl Shape {
    pub(crate) fn new(dtype: DType, dims: &[usize]) -> Self {
        Self { dtype, dims: dims.to_vec() }
    }

    pub(crate) fn elements(&self) -> usize {
        self.dims.iter().product()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.elements() * self.dtype.size()
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{:?}", self.dtype, self.dims)
    }
}

/// A Rust type that stands for a [`DType`].
pub(crate) trait Element: bytemuck::Pod + Send {
    const DTYPE: DType;
}

impl Element for i32 {
    const DTYPE: DType = DType::I32;
}

impl Element for u32 {
    const DTYPE: DType = DType::U32;
}

impl Element for f32 {
    const DTYPE: DType = DType::F32;
}

impl Element for f64 {
    const DTYPE: DType = DType::F64;
}

/// A dense row-major array in host memory. Clones share the bytes, which may be unaligned.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HostArray {
    shape: Shape,
    bytes: Bytes,
}

impl HostArray {
    pub(crate) fn from_bytes(shape: Shape, bytes: Bytes) -> Self {
        assert_eq!(shape.bytes(), bytes.len(), "the bytes do not fill {shape:?}");
        Self { shape, bytes }
    }

    /// Takes the values without copying them.
    pub(crate) fn new<T: Element>(dims: &[usize], values: Vec<T>) -> Self {
        struct Owner<T>(Vec<T>);
        impl<T: Element> AsRef<[u8]> for Owner<T> {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        Self::from_bytes(Shape::new(T::DTYPE, dims), Bytes::from_owner(Owner(values)))
    }

    #[cfg(test)]
    pub(crate) fn scalar<T: Element>(value: T) -> Self {
        Self::new(&[], vec![value])
    }

    pub(crate) fn zeros(shape: Shape) -> Self {
        let bytes = vec![0; shape.bytes()].into();
        Self { shape, bytes }
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub(crate) fn to_vec<T: Element>(&self) -> Vec<T> {
        assert_eq!(self.shape.dtype, T::DTYPE, "wrong element type for {:?}", self.shape);
        self.bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
    }
}
