//! Chooses the lengths that were left to `auto`.

use crate::pack::pack;
use crate::random::Random;

/// The lengths of this many records stand for those of all.
const SAMPLE: u64 = 4096;

/// A longer row must save this share of the positions to be chosen, since attention costs more in
/// it.
const WORTHWHILE: f64 = 0.03;

/// A TPU works in tiles 128 wide. Below that, the halves and quarters still save work.
fn sizes() -> impl Iterator<Item = usize> {
    [32, 64].into_iter().chain((128..).step_by(128))
}

/// The least size that suits a TPU and holds `length`.
pub(super) fn round_up(length: usize) -> usize {
    sizes().find(|&size| size >= length).expect("the sizes never end")
}

/// What is known of one feature after the first pass.
pub(super) struct Wanted<'a> {
    /// How many records have each length, up to the longest.
    pub histogram: &'a [u64],
    /// The length that was asked for, or under `auto` the most that it may choose. Zero if the
    /// feature is not stored.
    pub limit: usize,
    pub auto: bool,
}

impl Wanted<'_> {
    /// Each length that cuts no record, with about how many rows this feature alone needs at it.
    fn options(&self) -> Vec<(usize, f64)> {
        if self.limit == 0 {
            return vec![(0, 0.0)];
        }
        let longest = self.histogram.len().saturating_sub(1);
        let below = sizes().take_while(|&size| self.auto && size < self.limit);
        let sample = self.sample();
        let rows = |length: usize| pack(&sample, &[length as u32], &mut Random::new(0)).len();
        let lengths = below.filter(|&size| size >= longest).chain([self.limit]);
        lengths.map(|length| (length, rows(length) as f64)).collect()
    }

    /// Evenly spaced quantiles of the lengths, or all of them if they are few.
    fn sample(&self) -> Vec<u32> {
        let records: u64 = self.histogram.iter().sum();
        let size = records.min(SAMPLE);
        let (mut sample, mut seen) = (Vec::new(), 0);
        for (length, count) in (0..).zip(self.histogram) {
            seen += count;
            sample.resize(((seen * size + records / 2) / records.max(1)) as usize, length);
        }
        sample
    }
}

/// The lengths of the inputs and the targets that leave the least padding. The two share their
/// rows, so the one that needs more sets the number.
pub(super) fn choose(wanted: &[Wanted; 2]) -> [usize; 2] {
    if !wanted.iter().any(|feature| feature.auto) {
        return wanted.each_ref().map(|feature| feature.limit);
    }
    let [inputs, targets] = wanted.each_ref().map(Wanted::options);
    let mut pairs = Vec::new();
    for &(inputs, input_rows) in &inputs {
        for &(targets, target_rows) in &targets {
            let positions = input_rows.max(target_rows) * (inputs + targets) as f64;
            pairs.push(([inputs, targets], positions));
        }
    }
    let least = pairs.iter().map(|pair| pair.1).fold(f64::INFINITY, f64::min);
    let good = pairs.into_iter().filter(|pair| pair.1 * (1.0 - WORTHWHILE) <= least);
    good.map(|pair| pair.0).min_by_key(|lengths| lengths[0] + lengths[1]).expect("one is least")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(
        lengths: std::ops::RangeInclusive<usize>,
        limit: usize,
        auto: bool,
    ) -> Wanted<'static> {
        let count =
            |length| u64::from(lengths.contains(&length)) * 1_000_000 / length.max(1) as u64;
        let histogram: Vec<_> = (0..=*lengths.end()).map(count).collect();
        let all: u64 = histogram.iter().sum();
        let histogram: Vec<_> = histogram.iter().map(|n| n * 100_000 / all).collect();
        Wanted { histogram: histogram.leak(), limit, auto }
    }

    #[test]
    fn lengths_follow_the_data_and_cut_nothing() {
        let auto =
            |inputs, targets| choose(&[spread(inputs, 512, true), spread(targets, 512, true)]);
        assert_eq!(auto(30..=512, 2..=4), [512, 32]);
        assert_eq!(auto(5..=100, 5..=100), [128, 128]);
        assert_eq!(auto(170..=170, 42..=42), [512, 128]);
        assert_eq!(auto(4..=4, 4..=4), [32, 32]);
    }

    #[test]
    fn a_given_length_and_an_odd_limit_are_kept() {
        assert_eq!(choose(&[spread(10..=10, 100, false), spread(6..=6, 512, true)]), [100, 64]);
        assert_eq!(choose(&[spread(2..=20, 20, true), spread(2..=2, 20, true)]), [20, 20]);
    }
}
