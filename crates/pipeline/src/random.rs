//! Seeded random numbers that are the same on every machine and in every release.
//!
//! Shard bytes depend on them, so they come from no crate that might change its algorithm.

/// SplitMix64.
#[derive(Clone, Debug)]
pub(crate) struct Random(u64);

impl Random {
    pub(crate) fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub(crate) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }

    /// Maps random bits to a number below `bound`, or to 0 if that is 0.
    pub(crate) fn scale(bits: u64, bound: usize) -> usize {
        ((u128::from(bits) * bound as u128) >> 64) as usize
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        Self::scale(self.next(), bound)
    }

    pub(crate) fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}
