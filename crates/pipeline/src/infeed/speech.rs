//! Rows of speech: one clip each, normalised and padded.

use half::slice::HalfFloatSliceExt;

use super::assemble::{Array, Layout, Stored};
use super::dataset::Lengths;
use super::random::Purpose;
use super::text::widen;
use crate::cache::Speech;
use crate::schema::Values;

impl Speech {
    /// Centres and scales raw frames, laid end to end, as the infeed does.
    pub fn normalize(&self, frames: &mut [f32]) {
        for frame in frames.chunks_mut(self.mean.len().max(1)) {
            for ((value, mean), std) in frame.iter_mut().zip(&self.mean).zip(&self.std) {
                *value = (*value - mean) / std;
            }
        }
    }
}

pub(super) fn describe(lengths: Lengths, width: usize) -> Vec<Array> {
    let frames = lengths.inputs.unwrap_or(0);
    vec![
        Array { name: "encoder_input_features", length: frames, width: Some(width) },
        Array::ids("encoder_segment_ids", frames),
        Array::ids("decoder_target_tokens", lengths.targets),
        Array::ids("decoder_segment_ids", lengths.targets),
    ]
}

/// Writes every value of the arrays, and counts the real frames and labels.
pub(super) fn fill(
    values: &mut [i32],
    layout: &Layout,
    lengths: Lengths,
    stored: &[Stored],
    speech: &Speech,
) -> [usize; 2] {
    let (rows, width, member) = (layout.rows, speech.mean.len(), &layout.members[0]);
    let (frames, labels) = (lengths.inputs.unwrap_or(0), lengths.targets);
    let (features, rest) = values.split_at_mut(rows * frames * width);
    let (frame_ids, rest) = rest.split_at_mut(rows * frames);
    let (targets, label_ids) = rest.split_at_mut(rows * labels);
    let features: &mut [f32] = bytemuck::cast_slice_mut(features);
    let mut tokens = [0, 0];
    for row in 0..rows {
        let features = &mut features[row * frames * width..][..frames * width];
        let targets = &mut targets[row * labels..][..labels];
        let mut real = [0, 0];
        if let Some((pick, block)) = stored.get(row) {
            let segments = block.segments(pick.row);
            let raw = member.inputs.map(|inputs| block.feature(inputs).values(segments.clone()));
            let Some(Values::F16(raw)) = raw else { unreachable!("a data set checks its frames") };
            let clip = &mut features[..raw.len()];
            raw.convert_to_f32_slice(clip);
            speech.normalize(clip);
            layout.augment.mask(clip, width, Purpose::Augment.random(layout.seed, &[pick.slot]));
            let ids = block.feature(member.targets);
            let count = ids.offsets()[segments.end] - ids.offsets()[segments.start];
            widen(ids.values(segments), targets);
            real = [raw.len() / width, count as usize];
        }
        features[real[0] * width..].fill(0.0);
        targets[real[1]..].fill(0);
        mark(&mut frame_ids[row * frames..][..frames], real[0]);
        mark(&mut label_ids[row * labels..][..labels], real[1]);
        tokens = [tokens[0] + real[0], tokens[1] + real[1]];
    }
    tokens
}

fn mark(segment_ids: &mut [i32], real: usize) {
    segment_ids[..real].fill(1);
    segment_ids[real..].fill(0);
}
