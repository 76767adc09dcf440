//! Cutting a box out of a row-major array, and putting boxes back together.

use std::ops::Range;

use crate::array::{HostArray, Shape};

/// A range of each dimension of an array.
pub(crate) type Region = Vec<Range<usize>>;

pub(crate) fn shape_of(whole: &Shape, region: &[Range<usize>]) -> Shape {
    Shape { dtype: whole.dtype, dims: region.iter().map(Range::len).collect() }
}

/// The byte ranges that `region` covers in an array of shape `whole`: in order, as long as can be.
fn runs(whole: &Shape, region: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
    let dims = &whole.dims;
    assert!(dims.len() == region.len() && region.iter().zip(dims).all(|(r, &size)| r.end <= size));
    let stride = |dim: usize| dims[dim + 1..].iter().product::<usize>() * whole.dtype.size();
    // Inside the last dimension that is cut, everything is contiguous.
    let (outer, first) = match (0..dims.len()).rfind(|&dim| region[dim].len() != dims[dim]) {
        Some(dim) => {
            (&region[..dim], region[dim].start * stride(dim)..region[dim].end * stride(dim))
        }
        None => (&region[..0], 0..whole.bytes()),
    };
    (0..outer.iter().map(Range::len).product()).map(move |mut index: usize| {
        let mut offset = 0;
        for (dim, range) in outer.iter().enumerate().rev() {
            offset += (range.start + index % range.len()) * stride(dim);
            index /= range.len();
        }
        offset + first.start..offset + first.end
    })
}

/// A contiguous region shares the array's bytes; any other is copied.
pub(crate) fn cut(array: &HostArray, region: &[Range<usize>]) -> HostArray {
    let shape = shape_of(array.shape(), region);
    let bytes = match runs(array.shape(), region).next() {
        Some(run) if run.len() == shape.bytes() => array.bytes().slice(run),
        _ => {
            let mut bytes = Vec::with_capacity(shape.bytes());
            runs(array.shape(), region)
                .for_each(|run| bytes.extend_from_slice(&array.bytes()[run]));
            bytes.into()
        }
    };
    HostArray::from_bytes(shape, bytes)
}

/// Joins tiles that cover an array exactly. A single tile is not copied.
pub(crate) fn join(whole: &Shape, tiles: &[(Region, HostArray)]) -> HostArray {
    if let [(_, only)] = tiles {
        return HostArray::from_bytes(whole.clone(), only.bytes().clone());
    }
    let mut bytes = vec![0; whole.bytes()];
    for (region, tile) in tiles {
        let mut rest = &tile.bytes()[..];
        for run in runs(whole, region) {
            let (next, later) = rest.split_at(run.len());
            bytes[run].copy_from_slice(next);
            rest = later;
        }
    }
    HostArray::from_bytes(whole.clone(), bytes.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_eight_corners_of_a_box_hold_its_elements_and_join_into_it(
            sizes in [0..4usize, 0..4, 0..4], extra in [0..3usize, 0..3, 0..3],
        ) {
            let dims: Vec<_> = (0..3).map(|dim| sizes[dim] + extra[dim]).collect();
            let array = HostArray::new(&dims, (0..dims.iter().product::<usize>() as u32).collect());
            let mut tiles = Vec::new();
            for corner in 0..8 {
                let side = |d: usize| if corner >> d & 1 == 0 { 0..sizes[d] } else { sizes[d]..dims[d] };
                let mut expected = Vec::new();
                for (i, j) in side(0).flat_map(|i| side(1).map(move |j| (i, j))) {
                    expected.extend(side(2).map(|k| ((i * dims[1] + j) * dims[2] + k) as u32));
                }
                let region = vec![side(0), side(1), side(2)];
                let tile = cut(&array, &region);
                prop_assert_eq!(tile.to_vec::<u32>(), expected);
                tiles.push((region, tile));
            }
            prop_assert_eq!(join(array.shape(), &tiles), array);
        }
    }
}
