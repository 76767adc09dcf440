//! Objectives that make inputs and targets out of raw text, anew each time a row is read.

use crate::random::Random;
use crate::schema::Noise;

/// Spans are copied this many tokens at a time, whatever their length, since a loop whose count is
/// random costs more than the surplus does. Every buffer has this much to spare.
const STRIDE: usize = 48;
/// The same for spans of noise, which are far shorter.
const NOISE_STRIDE: usize = 16;

/// One worker's buffers.
#[derive(Default)]
pub(super) struct Scratch {
    raw: Vec<i32>,
    length: usize,
    inputs: Vec<i32>,
    targets: Vec<i32>,
    marks: Vec<u64>,
    clean_ends: Vec<usize>,
    noise_ends: Vec<usize>,
}

impl Scratch {
    /// Room for the raw tokens of the next row.
    pub(super) fn raw(&mut self, length: usize) -> &mut [i32] {
        self.length = length;
        // With a sentinel for every other token and an EOS, a side is one longer than the text.
        let room = length + 1 + STRIDE;
        for buffer in [&mut self.raw, &mut self.inputs, &mut self.targets] {
            buffer.resize(room.max(buffer.len()), 0);
        }
        &mut self.raw[..length]
    }

    /// T5's span corruption: clean and noise spans alternate, with uniformly random lengths. Each
    /// noise span moves to the targets behind a sentinel, which also takes its place in the inputs.
    pub(super) fn corrupt_spans(
        &mut self,
        noise: Noise,
        sentinels: &[u32],
        eos: i32,
        random: &mut Random,
    ) -> [&[i32]; 2] {
        let (noisy, spans) = noise.counts(self.length);
        if spans == 0 {
            return self.cut(self.length, eos);
        }
        let Self { raw, length, inputs, targets, marks, clean_ends, noise_ends } = self;
        span_ends(*length - noisy, spans, random, marks, clean_ends);
        span_ends(noisy, spans, random, marks, noise_ends);
        let (mut clean, mut noisy) = (0, 0);
        let ends = clean_ends.iter().zip(&*noise_ends);
        for (span, ((&clean_end, &noise_end), &sentinel)) in ends.zip(sentinels).enumerate() {
            copy::<STRIDE>(&raw[clean + noisy..], &mut inputs[clean + span..], clean_end - clean);
            clean = clean_end;
            inputs[clean + span] = sentinel as i32;
            targets[noisy + span] = sentinel as i32;
            copy::<NOISE_STRIDE>(
                &raw[clean + noisy..],
                &mut targets[noisy + span + 1..],
                noise_end - noisy,
            );
            noisy = noise_end;
        }
        [ended(inputs, clean + spans, eos), ended(targets, noisy + spans, eos)]
    }

    /// Prefix language modelling: a cut drawn uniformly from those that let both sides fit, and
    /// leave a token on each if there are two.
    pub(super) fn cut_prefix(
        &mut self,
        [inputs_length, targets_length]: [usize; 2],
        eos: i32,
        random: &mut Random,
    ) -> [&[i32]; 2] {
        let fewest = self.length.saturating_sub(targets_length - 1);
        let most = self.length.saturating_sub(1).min(inputs_length - 1).max(fewest);
        let fewest = fewest.max(1).min(most);
        self.cut(fewest + random.below(most - fewest + 1), eos)
    }

    fn cut(&mut self, at: usize, eos: i32) -> [&[i32]; 2] {
        let (prefix, rest) = self.raw[..self.length].split_at(at);
        self.inputs[..at].copy_from_slice(prefix);
        self.targets[..rest.len()].copy_from_slice(rest);
        [ended(&mut self.inputs, at, eos), ended(&mut self.targets, rest.len(), eos)]
    }
}

fn ended(buffer: &mut [i32], length: usize, eos: i32) -> &[i32] {
    buffer[length] = eos;
    &buffer[..=length]
}

/// Copies at least `count` tokens.
#[inline]
fn copy<const N: usize>(from: &[i32], to: &mut [i32], count: usize) {
    let mut done = 0;
    while done < count {
        to[done..done + N].copy_from_slice(&from[done..done + N]);
        done += N;
    }
}

/// Cuts `items` into `spans` non-empty runs, every way being as likely, and lists where they end.
fn span_ends(
    items: usize,
    spans: usize,
    random: &mut Random,
    marks: &mut Vec<u64>,
    ends: &mut Vec<usize>,
) {
    marks.clear();
    marks.resize(items / 64 + 1, 0);
    // Floyd's sampling of `spans - 1` places from 1 to `items - 1`.
    for last in items - spans + 1..items {
        let drawn = 1 + random.below(last);
        let is_taken = marks[drawn / 64] >> (drawn % 64) & 1 == 1;
        let place = std::hint::select_unpredictable(is_taken, last, drawn);
        marks[place / 64] |= 1 << (place % 64);
    }
    ends.clear();
    for (index, mut bits) in marks.iter().copied().enumerate() {
        while bits != 0 {
            ends.push(64 * index + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }
    ends.push(items);
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::infeed::random::Purpose;

    const EOS: i32 = 1;

    fn counting(scratch: &mut Scratch, length: usize) -> Vec<i32> {
        let raw: Vec<i32> = (10..).take(length).collect();
        scratch.raw(length).copy_from_slice(&raw);
        raw
    }

    #[test]
    fn the_spans_put_back_give_the_text_at_t5s_lengths() {
        let (mut scratch, noise) = (Scratch::default(), Noise::default());
        let sentinels: Vec<u32> = (32_000..32_100).rev().collect();
        for length in (0..=700).rev() {
            let raw = counting(&mut scratch, length);
            let mut random = Purpose::Noise.random(0, &[length as u64]);
            let [inputs, targets] = scratch.corrupt_spans(noise, &sentinels, EOS, &mut random);
            assert_eq!((inputs.len(), targets.len()), noise.lengths(length));
            let [inputs, targets] = [inputs, targets].map(|ids| ids.strip_suffix(&[EOS]).unwrap());
            for side in [inputs, targets] {
                let used = side.iter().filter(|&&id| id >= 32_000).map(|&id| id as u32);
                assert!(used.eq(sentinels[..noise.counts(length).1].iter().copied()));
            }
            let [clean, cut] = [inputs, targets].map(|ids| ids.split(|&id| id >= 32_000));
            let cut: Vec<_> = cut.skip(1).collect();
            assert!(cut.iter().all(|span| !span.is_empty()));
            let spans = clean.zip(cut.into_iter().chain([&[][..]]));
            let whole: Vec<_> = spans.flat_map(|(a, b)| [a, b].concat()).collect();
            assert_eq!(whole, raw);
            assert!(length < 2 || inputs[0] == 10 && inputs[inputs.len() - 1] >= 32_000);
        }
    }

    #[test]
    fn every_way_to_cut_is_as_likely() {
        let mut random = Purpose::Noise.random(0, &[]);
        let (mut marks, mut ends, mut counts) = (Vec::new(), Vec::new(), HashMap::new());
        for _ in 0..10_000 {
            span_ends(6, 3, &mut random, &mut marks, &mut ends);
            *counts.entry(ends.clone()).or_insert(0) += 1;
        }
        assert!(
            counts.len() == 10 && counts.values().all(|n| (880..1120).contains(n)),
            "{counts:?}"
        );
    }

    #[test]
    fn a_prefix_and_its_rest_fit_and_lose_nothing() {
        let (mut scratch, mut random) = (Scratch::default(), Purpose::Noise.random(0, &[]));
        let mut cuts = std::collections::BTreeSet::new();
        for length in (1..=11).cycle().take(2000) {
            let raw = counting(&mut scratch, length);
            let sides = scratch.cut_prefix([8, 5], EOS, &mut random);
            let [inputs, targets] = sides.map(|ids| ids.strip_suffix(&[EOS]).unwrap());
            assert!(inputs.len() < 8 && (1..5).contains(&targets.len()));
            assert_eq!([inputs, targets].concat(), raw);
            cuts.extend((length == 6).then_some(inputs.len()));
        }
        assert!(cuts.into_iter().eq(2..=5));
    }
}
