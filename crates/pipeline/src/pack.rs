//! Bin packing over one length per feature.
//!
//! A row opens with the largest item left, is filled with items drawn at random, and is closed by
//! the one or two items that fill its scarcest feature exactly. Drawing at random keeps each row a
//! fair sample of the data: taking items by size would sort them into rows by length, and so often
//! by label. It also leaves a spread of lengths for closing the later rows.
//!
//! The time taken is linear in the padded size of the result, and memory in the number of items.

use std::cmp::Reverse;
use std::iter::once_with;

use crate::random::Random;

/// How many items are tried for one place before the best so far is taken.
const TRIES: usize = 8;

/// A strain, as a share of a row, that is not worth looking further for.
const SLIGHT: f32 = 0.01;

/// A row is closed once its room is at most this many items of mean length.
const CLOSING_ITEMS: u64 = 3;

/// Items, by their position in the input, arranged in rows.
#[derive(Debug, PartialEq)]
pub(crate) struct Rows {
    items: Vec<u32>,
    /// Where each row starts in `items`, and last where the final one ends.
    bounds: Vec<u32>,
}

impl Rows {
    pub(crate) fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub(crate) fn row(&self, row: usize) -> &[u32] {
        &self.items[self.bounds[row] as usize..self.bounds[row + 1] as usize]
    }
}

/// Puts every item in exactly one row. `lengths` has each item's length in each feature, item
/// after item, and none may exceed the feature's entry in `capacity`.
pub(crate) fn pack(lengths: &[u32], capacity: &[u32], random: &mut Random) -> Rows {
    let mut packer = Packer::new(lengths, capacity, random);
    let count = packer.left.len() as u32;
    let mut openers: Vec<_> = (0..count).map(|item| (Reverse(packer.size(item)), item)).collect();
    openers.sort_unstable();
    let mut bounds = vec![0];
    for (_, opener) in openers {
        if packer.places[opener as usize].is_some() {
            packer.room.copy_from_slice(capacity);
            packer.take(opener);
            while let Some(item) = packer.choose() {
                packer.take(item);
            }
            bounds.push(packer.packed.len() as u32);
        }
    }
    Rows { items: packer.packed, bounds }
}

/// Where an item that is not yet packed can be found, so that removing it takes constant time.
#[derive(Clone, Copy)]
struct Place {
    in_left: u32,
    in_length: u32,
}

struct Packer<'a> {
    lengths: &'a [u32],
    capacity: &'a [u32],
    random: &'a mut Random,
    /// The feature that needs the most rows.
    scarce: usize,
    /// The items not yet packed: all together, and by their length in the scarce feature.
    left: Vec<u32>,
    by_length: Vec<Vec<u32>>,
    places: Vec<Option<Place>>,
    /// The total length of `left` in each feature.
    totals: Vec<u64>,
    /// What the open row still holds of each feature.
    room: Vec<u32>,
    packed: Vec<u32>,
}

impl<'a> Packer<'a> {
    fn new(lengths: &'a [u32], capacity: &'a [u32], random: &'a mut Random) -> Self {
        let column = |feature: usize| lengths.iter().skip(feature).step_by(capacity.len());
        let features = 0..capacity.len();
        let totals: Vec<u64> =
            features.clone().map(|f| column(f).map(|&length| u64::from(length)).sum()).collect();
        let rows_needed = |&f: &usize| (totals[f] << 8) / u64::from(capacity[f]);
        let scarce = features.max_by_key(rows_needed).expect("there is a feature");
        let longest = column(scarce).max().map_or(0, |&length| length as usize);
        let mut by_length = vec![Vec::new(); longest + 1];
        let place = |(item, &length): (u32, &u32)| {
            let peers: &mut Vec<u32> = &mut by_length[length as usize];
            peers.push(item);
            Some(Place { in_left: item, in_length: peers.len() as u32 - 1 })
        };
        let places: Vec<_> = (0..).zip(column(scarce)).map(place).collect();
        let (left, packed) = ((0..places.len() as u32).collect(), Vec::with_capacity(places.len()));
        let room = capacity.to_vec();
        Self { lengths, capacity, random, scarce, left, by_length, places, totals, room, packed }
    }

    fn lengths(&self, item: u32) -> &'a [u32] {
        &self.lengths[item as usize * self.capacity.len()..][..self.capacity.len()]
    }

    /// The largest share of a row that an item takes in any feature, in fixed point.
    fn size(&self, item: u32) -> u32 {
        let share = |(&length, &all): (&u32, &u32)| (u64::from(length) << 24) / u64::from(all);
        self.lengths(item).iter().zip(self.capacity).map(share).max().unwrap_or(0) as u32
    }

    fn take(&mut self, item: u32) {
        let lengths = self.lengths(item);
        for ((room, total), &length) in self.room.iter_mut().zip(&mut self.totals).zip(lengths) {
            *room = room.checked_sub(length).expect("no item is longer than a row");
            *total -= u64::from(length);
        }
        let place = self.places[item as usize].take().expect("an item is packed once");
        if let Some(moved) = remove(&mut self.left, place.in_left, &mut self.places) {
            moved.in_left = place.in_left;
        }
        let peers = &mut self.by_length[lengths[self.scarce] as usize];
        if let Some(moved) = remove(peers, place.in_length, &mut self.places) {
            moved.in_length = place.in_length;
        }
        self.packed.push(item);
    }

    /// The next item for the open row, or `None` if it is as full as it gets.
    fn choose(&mut self) -> Option<u32> {
        if self.left.is_empty() {
            return None;
        }
        let room = self.room[self.scarce] as usize;
        let start = self.random.next();
        let far_from_full =
            room as u64 * self.left.len() as u64 > CLOSING_ITEMS * self.totals[self.scarce];
        let drawn = || self.best_of(&self.left, start);
        if far_from_full && let Some((_, item)) = drawn() {
            return Some(item);
        }
        let of_length = |length: usize| self.best_of(self.by_length.get(length)?, start);
        let exact = once_with(|| of_length(room));
        let paired = once_with(|| of_length(self.longer_of_pair(room)?));
        let drawn = once_with(|| drawn().filter(|&(_, item)| self.leaves_room(item)));
        let longest = (0..room.min(self.by_length.len())).rev().filter_map(|length| {
            let waste = (room - length) as f32 / self.capacity[self.scarce] as f32;
            of_length(length).map(|(strain, item)| (strain.max(waste), item))
        });
        let choices = exact.chain(paired).chain(drawn).flatten().chain(longest.take(TRIES));
        least_strain(choices).map(|choice| choice.1)
    }

    /// Of the two lengths that add up to `room` and are most plentiful, the longer.
    fn longer_of_pair(&self, room: usize) -> Option<usize> {
        let count = |length: usize| self.by_length[length].len();
        let pairs = |long: usize| match room - long {
            short if short == long => count(long) / 2,
            short => count(long).min(count(short)),
        };
        let lengths = room.div_ceil(2)..room.min(self.by_length.len());
        lengths.map(|long| (pairs(long), long)).max().filter(|best| best.0 > 0).map(|best| best.1)
    }

    /// Whether an item of mean length would still fit after this one.
    fn leaves_room(&self, item: u32) -> bool {
        let after = self.room[self.scarce] - self.lengths(item)[self.scarce];
        u64::from(after) * self.left.len() as u64 >= self.totals[self.scarce]
    }

    /// The best of a few of `items`, taken from a place set by the random number `start`.
    fn best_of(&self, items: &[u32], start: u64) -> Option<(f32, u32)> {
        let (before, after) = items.split_at(Random::scale(start, items.len()));
        let tried = after.iter().chain(before).take(TRIES);
        least_strain(tried.filter_map(|&item| Some((self.strain(item)?, item))))
    }

    /// How far this item would tip the row out of balance, as a share of a row, or `None` if it
    /// does not fit at all.
    ///
    /// A balanced row uses the other features in the same proportion to the scarce one as the items
    /// left do. It may stray by as much as such a row would have to spare: more would end it early,
    /// and much less would leave the awkward items for last.
    fn strain(&self, item: u32) -> Option<f32> {
        let lengths = self.lengths(item);
        let used = |feature: usize| {
            Some(
                (self.capacity[feature] - self.room[feature].checked_sub(lengths[feature])?) as f32,
            )
        };
        let (scarce_used, scarce_capacity) =
            (used(self.scarce)?, self.capacity[self.scarce] as f32);
        let mut strain = 0.0_f32;
        for feature in (0..lengths.len()).filter(|&feature| feature != self.scarce) {
            let ratio = self.totals[feature] as f32 / self.totals[self.scarce].max(1) as f32;
            let capacity = self.capacity[feature] as f32;
            let spare = (capacity - ratio * scarce_capacity).max(0.0);
            strain = strain.max(((used(feature)? - ratio * scarce_used).abs() - spare) / capacity);
        }
        Some(strain)
    }
}

/// The first choice whose strain is slight, or else the one with the least.
fn least_strain(choices: impl Iterator<Item = (f32, u32)>) -> Option<(f32, u32)> {
    let mut best: Option<(f32, u32)> = None;
    for choice in choices {
        if choice.0 <= SLIGHT {
            return Some(choice);
        }
        best = best.filter(|best| best.0 <= choice.0).or(Some(choice));
    }
    best
}

/// Removes the item at `position`, and gives the place of the item that was moved there.
fn remove<'a>(
    items: &mut Vec<u32>,
    position: u32,
    places: &'a mut [Option<Place>],
) -> Option<&'a mut Place> {
    items.swap_remove(position as usize);
    places[*items.get(position as usize)? as usize].as_mut()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The rows used, over the fewest that the total lengths allow.
    fn excess(capacity: [u32; 2], mut draw: impl FnMut(&mut Random) -> [usize; 2]) -> f64 {
        let mut random = Random::new(7);
        let lengths: Vec<u32> = (0..8000).flat_map(|_| draw(&mut random)).map(|n| n as _).collect();
        let bound = |f: usize| lengths.iter().skip(f).step_by(2).sum::<u32>().div_ceil(capacity[f]);
        pack(&lengths, &capacity, &mut random).len() as f64 / f64::from(bound(0).max(bound(1)))
    }

    #[test]
    fn rows_come_near_the_lower_bound() {
        let skewed = |r: &mut Random, scale: usize| 1 + r.below(scale) * r.below(scale) / scale;
        let classes = excess([512, 32], |r| [30 + skewed(r, 480), 2 + 2 * r.below(2)]);
        assert!(classes < 1.003, "{classes}");
        let scarce_targets = excess([512, 32], |r| [5 + r.below(20), 2 + skewed(r, 12)]);
        assert!(scarce_targets < 1.003, "{scarce_targets}");
        let translation = excess([128, 128], |r| [5 + skewed(r, 100); 2].map(|n| n + r.below(9)));
        assert!(translation < 1.01, "{translation}");
        let unrelated = excess([256, 64], |r| [skewed(r, 250), skewed(r, 62)]);
        assert!(unrelated < 1.025, "{unrelated}");
    }

    #[test]
    fn rows_mix_labels_that_differ_in_length() {
        let lengths: Vec<u32> = (0..4000).flat_map(|n| [[20, 2], [23, 4]][n / 2000]).collect();
        let rows = pack(&lengths, &[512, 128], &mut Random::new(1));
        let mixed = |row: &[u32]| row.iter().any(|&n| n < 2000) && row.iter().any(|&n| n >= 2000);
        let count = (0..rows.len()).filter(|&row| mixed(rows.row(row))).count();
        assert!(count * 10 > rows.len() * 8, "{count} of {}", rows.len());
    }

    fn problems() -> impl Strategy<Value = (Vec<u32>, Vec<Vec<u32>>)> {
        prop::collection::vec(1..70_u32, 1..4).prop_flat_map(|capacity| {
            let item: Vec<_> = capacity.iter().map(|&most| 0..=most).collect();
            (Just(capacity), prop::collection::vec(item, 0..200))
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_item_is_packed_once_and_no_row_is_overfull(
            (capacity, items) in problems(),
            seed: u64,
        ) {
            let rows = pack(&items.concat(), &capacity, &mut Random::new(seed));
            for row in (0..rows.len()).map(|row| rows.row(row)) {
                prop_assert!(!row.is_empty());
                for (feature, &most) in capacity.iter().enumerate() {
                    let used: u32 = row.iter().map(|&item| items[item as usize][feature]).sum();
                    prop_assert!(used <= most);
                }
            }
            let mut packed = rows.items.clone();
            packed.sort_unstable();
            prop_assert_eq!(packed, (0..items.len() as u32).collect::<Vec<_>>());
            prop_assert_eq!(rows, pack(&items.concat(), &capacity, &mut Random::new(seed)));
        }
    }
}
