//! The random numbers behind the order and the masks.
//!
//! A checkpoint resumes by recomputing them, so they are fixed here for good, and owe nothing to a
//! dependency or a platform. Any change needs a new [`super::ORDER_VERSION`].

const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// What a generator is for. Each purpose has numbers of its own.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Blocks = 1,
    Cut = 2,
    Window = 3,
    Member = 4,
    Blend = 5,
    Noise = 6,
}

/// SplitMix64, started from a hash of a key.
pub(super) struct Random(u64);

impl Random {
    pub(super) fn new(seed: u64, purpose: Purpose, key: &[u64]) -> Self {
        let parts = std::iter::once(purpose as u64).chain(key.iter().copied());
        Self(parts.fold(seed, |state, part| Self(state).next() ^ part)).restarted()
    }

    /// Spreads the key's last part over all bits, so that near keys give unrelated sequences.
    fn restarted(mut self) -> Self {
        Self(self.next())
    }

    #[inline]
    pub(super) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN_GAMMA);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    /// A number under `bound`, with a bias of less than `bound / 2^64`.
    #[inline]
    pub(super) fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.next()) * bound as u128) >> 64) as usize
    }

    pub(super) fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_published_sequence_of_splitmix64() {
        let mut random = Random(0);
        assert_eq!([random.next(), random.next()], [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
    }

    #[test]
    fn every_permutation_is_as_likely() {
        let mut counts = std::collections::HashMap::new();
        for key in 0..24_000 {
            let mut items = [0, 1, 2, 3];
            Random::new(0, Purpose::Window, &[key]).shuffle(&mut items);
            *counts.entry(items).or_insert(0) += 1;
        }
        assert!(
            counts.len() == 24 && counts.values().all(|n| (880..1120).contains(n)),
            "{counts:?}"
        );
    }
}
