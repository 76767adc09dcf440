//! The generators behind the order and the masks.
//!
//! A checkpoint resumes by recomputing their numbers, so any change here, or in [`Random`], needs a
//! new [`super::ORDER_VERSION`].

use crate::random::Random;

/// What a generator is for. Each purpose has numbers of its own.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Blocks = 1,
    Cut = 2,
    Window = 3,
    Member = 4,
    Blend = 5,
    Noise = 6,
    Augment = 7,
    Bucket = 8,
}

impl Purpose {
    /// A generator that starts from a hash of the seed, the purpose and the key.
    pub(super) fn random(self, seed: u64, key: &[u64]) -> Random {
        let mix = |state| Random::new(state).next();
        let parts = std::iter::once(self as u64).chain(key.iter().copied());
        Random::new(mix(parts.fold(seed, |state, part| mix(state) ^ part)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_published_sequence_of_splitmix64() {
        let mut random = Random::new(0);
        assert_eq!([random.next(), random.next()], [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
    }

    #[test]
    fn every_permutation_is_as_likely() {
        let mut counts = std::collections::HashMap::new();
        for key in 0..24_000 {
            let mut items = [0, 1, 2, 3];
            Purpose::Window.random(0, &[key]).shuffle(&mut items);
            *counts.entry(items).or_insert(0) += 1;
        }
        assert!(
            counts.len() == 24 && counts.values().all(|n| (880..1120).contains(n)),
            "{counts:?}"
        );
    }
}
