//! The statistics of hashed dropout masks.

use super::compile;
use crate::array::DType;
use crate::nn::{Keys, row_keys};

const DIMS: [usize; 4] = [4, 4, 128, 256];
const RATE: f64 = 0.1;

/// Masks of three sites, as values with a mean of 0 and a variance of 1 if all is well.
fn masks(seed: u64, step: u64) -> Vec<Vec<f64>> {
    let rows = [row_keys(seed, step, DIMS[0])];
    let function = compile(&rows, |graph, x| {
        let keys =
            |(layer, site)| Keys::new(x[0]).indexed(graph.scalar(DType::I32, layer)).named(site);
        [(0.0, "a"), (0.0, "b"), (1.0, "a")]
            .map(|site| keys(site).keep(&DIMS, RATE).cast(DType::F64))
            .to_vec()
    });
    let standard = |kept: f64| (kept - (1.0 - RATE)) / (RATE * (1.0 - RATE)).sqrt();
    function(&rows).iter().map(|mask| mask.to_vec().into_iter().map(standard).collect()).collect()
}

/// The sum of such values in standard deviations.
fn z_score(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count.sqrt()
}

fn correlation(a: &[f64], b: &[f64]) -> f64 {
    z_score(a.iter().zip(b).map(|(a, b)| a * b))
}

#[test]
fn masks_have_the_rate_and_no_correlation() {
    let (first, next_step, next_seed) = (masks(0, 1), masks(0, 2), masks(1, 1));
    let mask = &first[0];
    assert_eq!(first, masks(0, 1));
    assert!(z_score(mask.iter().copied()).abs() < 4.0);
    for other in [&first[1], &first[2], &next_step[0], &next_seed[0]] {
        assert!(correlation(mask, other).abs() < 4.0);
    }
    // Neighbours along each axis, and on the diagonal.
    for lag in [1, 2, 256, 257, 128 * 256, 4 * 128 * 256] {
        assert!(correlation(mask, &mask[lag..]).abs() < 4.0, "lag {lag}");
    }
}

/// Lines share their columns' numbers, so this is where a weak mix would show: with a sum in place
/// of the product, the variance of the correlations is over 10.
#[test]
fn lines_and_columns_vary_as_independent_ones_would() {
    let mask = &masks(3, 7)[0][..512 * 256];
    let lines: Vec<Vec<f64>> = mask.chunks(256).map(<[f64]>::to_vec).collect();
    let columns = (0..256).map(|column| lines.iter().map(|line| line[column]).collect()).collect();
    for group in [&lines, &columns] {
        let variance = |z: Vec<f64>| z.iter().map(|z| z * z).sum::<f64>() / z.len() as f64;
        let totals = variance(group.iter().map(|line| z_score(line.iter().copied())).collect());
        let pairs = (0..128).flat_map(|a| (0..a).map(move |b| correlation(&group[a], &group[b])));
        let pairs = variance(pairs.collect());
        assert!((totals - 1.0).abs() < 0.3 && (pairs - 1.0).abs() < 0.1, "{totals}, {pairs}");
    }
}
