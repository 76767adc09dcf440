//! How the parts of the first pass are cut into the partitions of the second.

use std::ops::Range;

use super::part::{OpenDocument, Part, SLOTS};
use super::settings::Sizes;

/// A split of middling size is cut this many ways, so that it can be packed on as many cores.
const WAYS: u64 = 16;

/// How the parts of a split make up its shards. It follows from their receipts alone.
pub(super) struct Layout {
    parts: Vec<Placed>,
    /// Every partition reading every part would take time quadratic in the size. So the parts of a
    /// huge split are dealt into this many groups, each spread evenly over the source, and a
    /// partition draws on one group.
    groups: usize,
    partitions: Vec<Partition>,
    pub examples: u64,
    /// Documents whose unknown characters all lie in parts before the one where they end.
    pub unknown_earlier: u64,
}

/// A part, and what comes before it in its split.
pub(super) struct Placed {
    pub part: Part,
    pub records: u64,
    pub examples: u64,
    /// Tokens of the document that its first record continues.
    pub tokens: u64,
}

struct Partition {
    group: usize,
    slots: Range<usize>,
}

impl Layout {
    pub(super) fn new(parts: Vec<Part>, sizes: Sizes) -> Self {
        let total: u64 = parts.iter().map(Part::weight).sum();
        let size = (total / WAYS).clamp(sizes.part.div_ceil(3), sizes.part);
        let groups =
            total.div_ceil(size * sizes.group).clamp(1, parts.len().max(1) as u64) as usize;
        let mut partitions = Vec::new();
        for group in 0..groups {
            let members = || parts.iter().skip(group).step_by(groups);
            let weight: u64 = members().map(Part::weight).sum();
            let count = (weight.div_ceil(size) as usize).min(SLOTS);
            let slots = |n: usize| n * SLOTS / count..(n + 1) * SLOTS / count;
            partitions.extend((0..count).map(|n| Partition { group, slots: slots(n) }));
        }

        let (mut records, mut examples, mut unknown_earlier) = (0, 0, 0);
        let mut open = OpenDocument::default();
        let place = |part: Part| {
            let placed = Placed { records, examples, tokens: open.tokens, part };
            let part = &placed.part;
            (records, examples) = (records + part.records, examples + part.examples);
            if part.examples > 0 {
                unknown_earlier += u64::from(open.unknown && !part.first_unknown);
                open = OpenDocument::default();
            }
            open.tokens += part.open.tokens;
            open.unknown |= part.open.unknown;
            placed
        };
        let parts = parts.into_iter().map(place).collect();
        Self { parts, groups, partitions, examples, unknown_earlier }
    }

    pub(super) fn partitions(&self) -> usize {
        self.partitions.len()
    }

    /// The parts that a partition draws on, and the slots that it takes from each.
    pub(super) fn partition(&self, number: usize) -> (Vec<&Placed>, Range<usize>) {
        let Partition { group, slots } = &self.partitions[number];
        (self.parts.iter().skip(*group).step_by(self.groups).collect(), slots.clone())
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().map(|placed| &placed.part)
    }
}
