//! How devices are arranged, and which part of an array each one holds.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use tpuft_pipeline::{Error, Result};

/// A named axis of a [`Mesh`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Axis {
    /// Splits the batch.
    Data,
    /// Splits the batch, and also the parameters and optimizer slots.
    Fsdp,
    /// Splits heads, feed-forward units and the vocabulary.
    Model,
}

impl Axis {
    /// Outermost first: neighbouring devices differ along `Model`, which talks the most.
    pub(crate) const ALL: [Self; 3] = [Self::Data, Self::Fsdp, Self::Model];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Fsdp => "fsdp",
            Self::Model => "model",
        }
    }
}

/// A grid of devices with the axes `data`, `fsdp` and `model`, written `data=2,fsdp=2,model=2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mesh([usize; 3]);

impl Mesh {
    /// Every device holds the whole model and a share of the batch.
    pub fn data_parallel(devices: usize) -> Self {
        Self([devices, 1, 1])
    }

    /// How many devices it spans.
    pub fn devices(&self) -> usize {
        self.0.iter().product()
    }

    pub(crate) fn size(&self, axis: Axis) -> usize {
        self.0[axis as usize]
    }

    /// Into how many parts the rows of a batch are split.
    pub(crate) fn batch_ways(&self) -> usize {
        self.size(Axis::Data) * self.size(Axis::Fsdp)
    }

    fn coordinate(&self, position: usize, axis: Axis) -> usize {
        position / self.0[axis as usize + 1..].iter().product::<usize>() % self.size(axis)
    }
}

impl FromStr for Mesh {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = |why: String| {
            Error::usage(format!("the mesh `{text}` {why}"))
                .with_hint("write it as data=2,fsdp=2,model=2; an axis left out has size 1")
        };
        let mut sizes = [None; 3];
        for part in text.split(',') {
            let (name, size) = part.split_once('=').unwrap_or((part, ""));
            let axis = Axis::ALL.into_iter().find(|axis| axis.name() == name.trim());
            let axis = axis.ok_or_else(|| wrong(format!("has the unknown axis `{name}`")))?;
            let size = size.trim().parse::<u16>().ok().filter(|&size| size > 0);
            let size = size.ok_or_else(|| wrong(format!("needs a size from 1 up for `{name}`")))?;
            if sizes[axis as usize].replace(usize::from(size)).is_some() {
                return Err(wrong(format!("names `{name}` twice")));
            }
        }
        Ok(Self(sizes.map(|size| size.unwrap_or(1))))
    }
}

impl fmt::Display for Mesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [data, fsdp, model] = self.0;
        write!(f, "data={data},fsdp={fsdp},model={model}")
    }
}

/// The mesh axes that split each dimension of an array. Dimensions past the end are whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Sharding(Vec<Vec<Axis>>);

impl Sharding {
    pub(crate) fn new(dims: &[&[Axis]]) -> Self {
        Self(dims.iter().map(|axes| axes.to_vec()).collect())
    }

    /// Every device holds the whole array.
    pub(crate) fn replicated() -> Self {
        Self::default()
    }

    /// The first dimension is the rows of a batch.
    pub(crate) fn batch() -> Self {
        Self::new(&[&[Axis::Data, Axis::Fsdp]])
    }

    pub(crate) fn axes(&self, dim: usize) -> &[Axis] {
        self.0.get(dim).map_or(&[], Vec::as_slice)
    }

    /// The sharding of the same array with dimension `dim` reduced away.
    pub(crate) fn without(&self, dim: usize) -> Self {
        let kept = self.0.iter().enumerate().filter(|&(index, _)| index != dim);
        Self(kept.map(|(_, axes)| axes.clone()).collect())
    }

    /// The part of an array of size `dims` that the device at `position` in the mesh holds.
    pub(crate) fn tile(&self, mesh: &Mesh, dims: &[usize], position: usize) -> Vec<Range<usize>> {
        let part = |(dim, &size): (usize, &usize)| {
            let (index, parts) = self.axes(dim).iter().fold((0, 1), |(index, parts), &axis| {
                (index * mesh.size(axis) + mesh.coordinate(position, axis), parts * mesh.size(axis))
            });
            assert_eq!(size % parts, 0, "{self:?} does not divide {dims:?} on {mesh}");
            index * (size / parts)..(index + 1) * (size / parts)
        };
        dims.iter().enumerate().map(part).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_follow_the_order_of_the_axes() {
        let mesh: Mesh = "model=2, data=2,fsdp=2".parse().unwrap();
        let rows: Vec<_> =
            (0..8).map(|p| Sharding::batch().tile(&mesh, &[8], p)[0].start).collect();
        assert_eq!(rows, [0, 0, 2, 2, 4, 4, 6, 6]);
        let weights = Sharding::new(&[&[Axis::Model], &[Axis::Fsdp]]);
        assert_eq!(weights.tile(&mesh, &[4, 6], 5), [2..4, 0..3]);
    }

    #[test]
    fn a_wrong_mesh_is_a_usage_error() {
        for text in ["", "data", "data=0", "rows=2", "data=2,data=2"] {
            assert!(text.parse::<Mesh>().unwrap_err().is_usage(), "{text}");
        }
    }
}
