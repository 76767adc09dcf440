//! Rows of text: widens the ids, and derives what the cache leaves out.

use std::iter::once;
use std::ops::Range;

use super::assemble::{Array, Layout, Stored};
use super::dataset::Lengths;
use super::noise::Scratch;
use super::plan::Pick;
use super::random::Purpose;
use crate::cache::{Block, Column};
use crate::schema::{Objective, Values};

const ENCODER: [&str; 3] = ["encoder_input_tokens", "encoder_segment_ids", "encoder_positions"];
const DECODER: [&str; 5] = [
    "decoder_target_tokens",
    "decoder_input_tokens",
    "decoder_segment_ids",
    "decoder_positions",
    "decoder_loss_weights",
];

const WARM_ROWS: usize = 8;
const CACHE_LINE: usize = 64;
/// Segment ids and positions are written this many at a time.
const STRIDE: usize = 16;

pub(super) fn describe(lengths: Lengths) -> Vec<Array> {
    let encoder = lengths.inputs.map(|length| ENCODER.map(|name| Array::ids(name, length)));
    let decoder = DECODER.map(|name| Array::ids(name, lengths.targets));
    encoder.into_iter().flatten().chain(decoder).collect()
}

/// Writes every value of the arrays, and counts the real inputs and targets.
pub(super) fn fill(
    values: &mut [i32],
    layout: &Layout,
    Lengths { inputs, targets }: Lengths,
    stored: &[Stored],
    scratch: &mut Scratch,
) -> [usize; 2] {
    let inputs = inputs.unwrap_or(0);
    let (encoder, decoder) = values.split_at_mut(ENCODER.len() * layout.rows * inputs);
    let (mut encoder, mut decoder) = (arrays(encoder), arrays(decoder));
    let mut tokens = [0, 0];
    for number in 0..layout.rows {
        let (encoder, decoder) = (take_row(&mut encoder, inputs), take_row(&mut decoder, targets));
        let mut row = Row { encoder, decoder, start_id: layout.start_id, filled: [0, 0] };
        if let Some((pick, block)) = stored.get(number) {
            if number % WARM_ROWS == 0 {
                warm(layout, &stored[number..stored.len().min(number + WARM_ROWS)]);
            }
            fill_row(&mut row, layout, pick, block, scratch);
        }
        tokens = [tokens[0] + row.filled[0], tokens[1] + row.filled[1]];
        row.pad();
    }
    tokens
}

/// Brings rows into the core's cache. Shuffled rows lie all over several megabytes, and waiting for
/// them one by one takes longer than widening them. Here the waits overlap.
fn warm(layout: &Layout, stored: &[Stored]) {
    let mut rows: [[&[u8]; 2]; WARM_ROWS] = Default::default();
    for (row, (pick, block)) in rows.iter_mut().zip(stored) {
        let member = &layout.members[pick.member];
        let bytes = |feature| block.feature(feature).bytes(block.segments(pick.row));
        *row = [member.inputs.map_or(&[], bytes), bytes(member.targets)];
    }
    let lines = rows.as_flattened().iter().flat_map(|bytes| bytes.iter().step_by(CACHE_LINE));
    std::hint::black_box(lines.fold(0, |all, byte| all ^ byte));
}

fn fill_row(row: &mut Row, layout: &Layout, pick: &Pick, block: &Block, scratch: &mut Scratch) {
    let member = &layout.members[pick.member];
    let (segments, targets) = (block.segments(pick.row), block.feature(member.targets));
    let (eos, sentinels) = &layout.specials;
    let mut load = || {
        let length = lengths(targets, &segments).sum();
        widen(targets.values(segments.clone()), scratch.raw(length));
        Purpose::Noise.random(layout.seed, &[pick.slot])
    };
    let [inputs, targets] = match member.objective {
        Objective::Plain => {
            if let Some(inputs) = member.inputs.map(|position| block.feature(position)) {
                widen(inputs.values(segments.clone()), row.encoder[0]);
                row.mark_inputs(lengths(inputs, &segments));
            }
            widen(targets.values(segments.clone()), row.decoder[0]);
            let loss_starts = segments.clone().map(|segment| block.loss_start(segment));
            return row.mark_targets(lengths(targets, &segments).zip(loss_starts));
        }
        Objective::SpanCorruption { noise, .. } => {
            let mut random = load();
            scratch.corrupt_spans(noise, sentinels, *eos, &mut random)
        }
        Objective::PrefixLm { inputs_length, targets_length } => {
            let mut random = load();
            scratch.cut_prefix([inputs_length, targets_length], *eos, &mut random)
        }
    };
    row.encoder[0][..inputs.len()].copy_from_slice(inputs);
    row.mark_inputs(once(inputs.len()));
    row.decoder[0][..targets.len()].copy_from_slice(targets);
    row.mark_targets(once((targets.len(), 0)));
}

/// One row of each array, in the order of [`ENCODER`] and [`DECODER`]. The memory is reused, so
/// every value has to be written.
struct Row<'a> {
    encoder: [&'a mut [i32]; 3],
    decoder: [&'a mut [i32]; 5],
    start_id: i32,
    /// How many inputs and targets are real.
    filled: [usize; 2],
}

impl Row<'_> {
    /// Derives the encoder's other arrays from the lengths of its segments.
    fn mark_inputs(&mut self, lengths: impl Iterator<Item = usize>) {
        let [_, segment_ids, positions] = &mut self.encoder;
        for (id, length) in (1..).zip(lengths) {
            let span = self.filled[0]..self.filled[0] + length;
            self.filled[0] = span.end;
            mark(&mut segment_ids[span.start..], &mut positions[span.start..], id, length);
        }
    }

    /// Derives the decoder's other arrays from its targets, and each segment's length and loss start.
    fn mark_targets(&mut self, segments: impl Iterator<Item = (usize, usize)>) {
        let [targets, inputs, segment_ids, positions, weights] = &mut self.decoder;
        let last = targets.len() - 1;
        inputs[1..].copy_from_slice(&targets[..last]);
        weights.fill(1);
        for (id, (length, loss_start)) in (1..).zip(segments).filter(|(_, segment)| segment.0 > 0) {
            let span = self.filled[1]..self.filled[1] + length;
            self.filled[1] = span.end;
            inputs[span.start] = self.start_id;
            if loss_start > 0 {
                weights[span.start..][..loss_start.min(length)].fill(0);
            }
            mark(&mut segment_ids[span.start..], &mut positions[span.start..], id, length);
        }
    }

    /// Zeroes the rest.
    fn pad(self) {
        self.encoder.into_iter().for_each(|array| array[self.filled[0]..].fill(0));
        self.decoder.into_iter().for_each(|array| array[self.filled[1]..].fill(0));
    }
}

/// Cuts memory into equal arrays.
fn arrays<const N: usize>(mut values: &mut [i32]) -> [&mut [i32]; N] {
    let size = values.len() / N;
    std::array::from_fn(|_| values.split_off_mut(..size).unwrap_or_default())
}

fn take_row<'a, const N: usize>(
    arrays: &mut [&'a mut [i32]; N],
    length: usize,
) -> [&'a mut [i32]; N] {
    arrays.each_mut().map(|array| array.split_off_mut(..length).unwrap_or_default())
}

fn lengths<'a>(
    column: &'a Column,
    segments: &Range<usize>,
) -> impl Iterator<Item = usize> + use<'a> {
    let offsets = &column.offsets()[segments.start..=segments.end];
    offsets.windows(2).map(|pair| (pair[1] - pair[0]) as usize)
}

/// Writes a segment's id and positions at the start of the rest of a row. It may write past the
/// segment's end, where the next one or the padding will go: whole strides need no odd-sized tail.
#[inline]
fn mark(segment_ids: &mut [i32], positions: &mut [i32], id: i32, length: usize) {
    let (ids, last_ids) = segment_ids.as_chunks_mut::<STRIDE>();
    let (positions, last_positions) = positions.as_chunks_mut::<STRIDE>();
    let mut done = 0;
    for (ids, positions) in ids.iter_mut().zip(positions).take(length.div_ceil(STRIDE)) {
        ids.fill(id);
        count_from(done, positions);
        done += STRIDE;
    }
    if done < length {
        last_ids.fill(id);
        count_from(done, last_positions);
    }
}

#[inline]
fn count_from(first: usize, positions: &mut [i32]) {
    for (index, position) in positions.iter_mut().enumerate() {
        *position = first as i32 + index as i32;
    }
}

pub(super) fn widen(values: Values, out: &mut [i32]) {
    match values {
        Values::U8(ids) => out.iter_mut().zip(ids).for_each(|(out, &id)| *out = id.into()),
        Values::U16(ids) => out.iter_mut().zip(ids).for_each(|(out, &id)| *out = id.into()),
        Values::U32(ids) => out.iter_mut().zip(ids).for_each(|(out, &id)| *out = id as i32),
        Values::F16(_) | Values::F32(_) => {
            unreachable!("a data set has checked that these are ids")
        }
    }
}
