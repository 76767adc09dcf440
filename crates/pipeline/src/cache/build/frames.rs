//! Frames of speech at 16 bits, and their statistics.

use half::f16;
use half::slice::HalfFloatSliceExt;
use serde::{Deserialize, Serialize};

use crate::audio::FrontEnd;
use crate::cache::Speech;

/// Values are summed as multiples of one over this. Sums of integers do not depend on their order,
/// and so not on how the source was cut up.
const SCALE: f32 = 1024.0;

/// Audio of a low rate leaves the upper bins empty. Dividing by their own deviation would blow up
/// rounding errors, and any sound that the model later meets there.
const LEAST_STD: f64 = 0.5;

/// Replaces `out` with `values` as a shard stores them.
pub(super) fn narrow(values: &[f32], out: &mut Vec<f16>) {
    out.resize(values.len(), f16::ZERO);
    out.convert_from_f32_slice(values);
}

/// Counts over clips, which add up in any order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct FrameTally {
    frames: u64,
    /// For each bin, the sum of its values and of their squares.
    sums: Vec<[i128; 2]>,
    /// The longest transcript of the clips with each number of frames.
    pub labels: Vec<u32>,
}

impl FrameTally {
    pub(super) fn count_clip(&mut self, values: &[f32], bins: usize, labels: usize) {
        let (mut sums, mut squares) = (vec![0_i64; bins], vec![0_i64; bins]);
        for frame in values.chunks_exact(bins) {
            for ((sum, square), value) in sums.iter_mut().zip(&mut squares).zip(frame) {
                // The logarithm of an `f32` is within 104 of zero, so no clip overflows these.
                let value = i64::from((value * SCALE) as i32);
                *sum += value;
                *square += value * value;
            }
        }
        let frames = values.len() / bins;
        self.count(frames as u64, sums.into_iter().zip(squares).map(|(a, b)| [a.into(), b.into()]));
        self.count_labels(frames, labels as u32);
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.count(other.frames, other.sums.iter().copied());
        other.labels.iter().enumerate().for_each(|(frames, &n)| self.count_labels(frames, n));
    }

    fn count(&mut self, frames: u64, sums: impl ExactSizeIterator<Item = [i128; 2]>) {
        self.frames += frames;
        self.sums.resize(self.sums.len().max(sums.len()), [0; 2]);
        for (all, more) in self.sums.iter_mut().zip(sums) {
            *all = [all[0] + more[0], all[1] + more[1]];
        }
    }

    fn count_labels(&mut self, frames: usize, labels: u32) {
        self.labels.resize(self.labels.len().max(frames + 1), 0);
        self.labels[frames] = self.labels[frames].max(labels);
    }

    pub(super) fn speech(&self, front_end: FrontEnd) -> Speech {
        let (frames, scale) = (self.frames.max(1) as f64, f64::from(SCALE));
        let moments = |&[sum, squares]: &[i128; 2]| {
            let mean = sum as f64 / frames / scale;
            let variance = squares as f64 / frames / (scale * scale) - mean * mean;
            (mean as f32, variance.max(LEAST_STD * LEAST_STD).sqrt() as f32)
        };
        let (mean, std) = self.sums.iter().map(moments).unzip();
        Speech { front_end, mean, std }
    }
}
