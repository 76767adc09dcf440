//! Which member of a mixture each of a lane's draws goes to.
//!
//! The members are the leaves of a balanced tree. Each fork sends draws left at a fixed rate, evenly
//! spaced like the pixels of a line. How many went left before any draw is then one multiplication,
//! so a seek costs nothing, and every stretch of draws is within a few of the exact rates.

use super::random::Purpose;

/// Rates and phases are fractions of this.
const ONE: u128 = 1 << 64;

pub(super) enum Blend {
    Member(usize),
    Fork { rate: u128, phase: u64, sides: Box<[Blend; 2]> },
}

impl Blend {
    /// `rates` are positive, in any unit.
    pub(super) fn new(rates: &[f64], seed: u64) -> Self {
        Self::subtree(rates, 0, seed)
    }

    fn subtree(rates: &[f64], first: usize, seed: u64) -> Self {
        if rates.len() == 1 {
            return Self::Member(first);
        }
        let (left, right) = rates.split_at(rates.len() / 2);
        let (middle, sum) = (first + left.len(), |rates: &[f64]| rates.iter().sum::<f64>());
        Self::Fork {
            rate: (sum(left) / (sum(left) + sum(right)) * ONE as f64) as u128,
            phase: Purpose::Blend.random(seed, &[middle as u64]).next(),
            sides: Box::new([Self::subtree(left, first, seed), Self::subtree(right, middle, seed)]),
        }
    }

    /// The member of a lane's `draw`th row, and how many earlier draws of the lane went to it.
    #[inline]
    pub(super) fn pick(&self, lane: u64, mut draw: u64) -> (usize, u64) {
        let mut node = self;
        loop {
            let (rate, phase, sides) = match node {
                Self::Member(member) => return (*member, draw),
                Self::Fork { rate, phase, sides } => (rate, phase, sides),
            };
            // The lanes' phases are spread evenly, so that each batch has the rates too. Reversing
            // the bits spreads those of each host's lanes as well.
            let phase = phase.wrapping_add(lane.reverse_bits());
            let left_before =
                |draw: u64| ((u128::from(draw) * rate + u128::from(phase)) / ONE) as u64;
            let left = left_before(draw);
            (node, draw) = if left_before(draw + 1) > left {
                (&sides[0], left)
            } else {
                (&sides[1], draw - left)
            };
        }
    }
}
