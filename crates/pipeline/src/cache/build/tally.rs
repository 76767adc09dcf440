//! Counts that add up over chunks and parts, in any order.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::frames::FrameTally;
use crate::cache::Statistics;

/// How many unknown characters the manifest names.
const COMMONEST: usize = 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub skipped: u64,
    /// Of the inputs and of the targets.
    pub features: [FeatureTally; 2],
    /// Empty for text.
    pub frames: FrameTally,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct FeatureTally {
    pub truncated: u64,
    pub truncated_tokens: u64,
    pub unknown: u64,
    pub characters: BTreeMap<char, u64>,
    /// How many records have each length, up to the longest.
    pub histogram: Vec<u64>,
}

impl Tally {
    pub(super) fn add(&mut self, other: &Self) {
        self.skipped += other.skipped;
        self.frames.add(&other.frames);
        for (sum, other) in self.features.iter_mut().zip(&other.features) {
            sum.add(other);
        }
    }
}

impl FeatureTally {
    pub(super) fn count_example(&mut self, unknown: bool, tokens_lost: usize) {
        self.unknown += u64::from(unknown);
        self.truncated += u64::from(tokens_lost > 0);
        self.truncated_tokens += tokens_lost as u64;
    }

    pub(super) fn count_length(&mut self, length: usize, records: u64) {
        if self.histogram.len() <= length {
            self.histogram.resize(length + 1, 0);
        }
        self.histogram[length] += records;
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.truncated += other.truncated;
        self.truncated_tokens += other.truncated_tokens;
        self.unknown += other.unknown;
        for (&character, count) in &other.characters {
            *self.characters.entry(character).or_default() += count;
        }
        for (length, &records) in other.histogram.iter().enumerate() {
            self.count_length(length, records);
        }
    }

    pub(super) fn statistics(&self) -> Statistics {
        let mut characters: Vec<_> = self.characters.clone().into_iter().collect();
        characters.sort_by_key(|&(_, count)| Reverse(count));
        characters.truncate(COMMONEST);
        let lengths = (0_u32..).zip(self.histogram.iter().copied()).filter(|entry| entry.1 > 0);
        Statistics {
            tokens: lengths.clone().map(|(length, count)| u64::from(length) * count).sum(),
            truncated: self.truncated,
            truncated_tokens: self.truncated_tokens,
            unknown: self.unknown,
            unknown_characters: characters,
            histogram: lengths.collect(),
        }
    }
}
