//! Fills a batch's arrays from stored rows: widens the ids, and derives what the cache leaves out.

use std::iter::once;
use std::ops::Range;

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};

use super::batch::{Batch, Dtype, Example, Feature};
use super::dataset::{Lengths, Member};
use super::meter::{Counter, Meter};
use super::noise::Scratch;
use super::plan::{Pick, Plan};
use super::random::Purpose;
use crate::Result;
use crate::cache::{Block, BlockReader, Column, Split};
use crate::schema::{Objective, Values};

const ENCODER: [&str; 3] = ["encoder_input_tokens", "encoder_segment_ids", "encoder_positions"];
const DECODER: [&str; 5] = [
    "decoder_target_tokens",
    "decoder_input_tokens",
    "decoder_segment_ids",
    "decoder_positions",
    "decoder_loss_weights",
];

/// What all batches of an infeed have in common.
pub(super) struct Layout {
    pub(super) members: Vec<Member>,
    pub(super) splits: Vec<Split>,
    pub(super) lengths: Lengths,
    pub(super) rows: usize,
    pub(super) seed: u64,
    pub(super) start_id: i32,
    /// The EOS and the sentinels, if any member needs them.
    pub(super) specials: (i32, Vec<u32>),
    pub(super) lists_examples: bool,
    pub(super) meter: Meter,
}

impl Layout {
    fn arrays(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let encoder = self.lengths.inputs.map(|length| ENCODER.map(|name| (name, length)));
        encoder.into_iter().flatten().chain(DECODER.map(|name| (name, self.lengths.targets)))
    }

    /// How many values a batch holds.
    pub(super) fn size(&self) -> usize {
        self.rows * self.arrays().map(|(_, length)| length).sum::<usize>()
    }
}

/// A batch's memory, which returns to its pool when dropped. Fresh memory costs a page fault for
/// every thousand values, which is more than it costs to fill them.
struct Lease(Vec<i32>, Sender<Vec<i32>>);

impl AsRef<[u8]> for Lease {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.1.try_send(std::mem::take(&mut self.0));
    }
}

pub(super) type Pool = (Sender<Vec<i32>>, Receiver<Vec<i32>>);

/// One worker's state.
pub(super) struct Assembler {
    readers: Vec<BlockReader>,
    scratch: Scratch,
    pool: Pool,
}

impl Assembler {
    pub(super) fn new(layout: &Layout, pool: Pool) -> Self {
        let readers = layout.splits.iter().map(Split::reader).collect();
        Self { readers, scratch: Scratch::default(), pool }
    }

    pub(super) fn assemble(&mut self, layout: &Layout, plan: &Plan) -> Result<Batch> {
        // Workers on neighbouring steps need the same blocks. Taking first those that nobody else
        // has begun keeps them from queueing behind one another. Failures are met again below.
        for pick in plan.picks.iter().filter(|pick| !pick.block.is_claimed()) {
            let _ = pick.block.get(&mut self.readers[pick.member]);
        }
        for pick in &plan.picks {
            pick.block.get(&mut self.readers[pick.member])?;
        }
        layout.meter.add(Counter::Batches, 1);
        let span = tracing::info_span!("assemble");
        layout.meter.time(Counter::Assemble, span, || self.fill_batch(layout, plan))
    }

    fn fill_batch(&mut self, layout: &Layout, plan: &Plan) -> Result<Batch> {
        let values = self.pool.1.try_recv().unwrap_or_else(|_| vec![0; layout.size()]);
        let mut lease = Lease(values, self.pool.0.clone());
        let (rows, Lengths { inputs, targets }) = (layout.rows, layout.lengths);
        let inputs = inputs.unwrap_or(0);
        let (encoder, decoder) = lease.0.split_at_mut(ENCODER.len() * rows * inputs);
        let (mut encoder, mut decoder) = (arrays(encoder), arrays(decoder));
        let (mut tokens, mut examples) = ([0, 0], Vec::new());
        for number in 0..rows {
            let (encoder, decoder) =
                (take_row(&mut encoder, inputs), take_row(&mut decoder, targets));
            let mut row = Row { encoder, decoder, start_id: layout.start_id, filled: [0, 0] };
            if let Some(pick) = plan.picks.get(number) {
                let block = pick.block.get(&mut self.readers[pick.member])?;
                self.fill(&mut row, layout, pick, block);
                if layout.lists_examples {
                    list_examples(&mut examples, number, layout, pick, block);
                }
            }
            tokens = [tokens[0] + row.filled[0], tokens[1] + row.filled[1]];
            row.pad();
        }

        let mut bytes = Bytes::from_owner(lease);
        let feature = |(name, length)| {
            let bytes = bytes.split_to(rows * length * size_of::<i32>());
            Feature { name, dtype: Dtype::I32, dims: [rows, length, 1], rank: 2, bytes }
        };
        let features = layout.arrays().map(feature).collect();
        Ok(Batch { step: plan.step, rows, bucket: 0, tokens, features, examples })
    }

    fn fill(&mut self, row: &mut Row, layout: &Layout, pick: &Pick, block: &Block) {
        let member = &layout.members[pick.member];
        let (segments, targets) = (block.segments(pick.row), block.feature(member.targets));
        let (eos, sentinels) = &layout.specials;
        let mut load = || {
            let length = lengths(targets, &segments).sum();
            widen(targets.values(segments.clone()), self.scratch.raw(length));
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
                self.scratch.corrupt_spans(noise, sentinels, *eos, &mut random)
            }
            Objective::PrefixLm { inputs_length, targets_length } => {
                let mut random = load();
                self.scratch.cut_prefix([inputs_length, targets_length], *eos, &mut random)
            }
        };
        row.encoder[0][..inputs.len()].copy_from_slice(inputs);
        row.mark_inputs(once(inputs.len()));
        row.decoder[0][..targets.len()].copy_from_slice(targets);
        row.mark_targets(once((targets.len(), 0)));
    }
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
            segment_ids[span.clone()].fill(id);
            count_up(&mut positions[span]);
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
            segment_ids[span.clone()].fill(id);
            count_up(&mut positions[span]);
        }
    }

    /// Zeroes the rest.
    fn pad(self) {
        self.encoder.into_iter().for_each(|array| array[self.filled[0]..].fill(0));
        self.decoder.into_iter().for_each(|array| array[self.filled[1]..].fill(0));
    }
}

fn list_examples(list: &mut Vec<Example>, row: usize, layout: &Layout, pick: &Pick, block: &Block) {
    if layout.members[pick.member].objective != Objective::Plain {
        let references = Vec::new();
        return list.push(Example { row, segment: 1, index: pick.slot, references, group: None });
    }
    list.extend((1..).zip(block.segments(pick.row)).map(|(segment, stored)| Example {
        row,
        segment,
        index: block.index(stored),
        references: block.references(stored).map(String::from).collect(),
        group: block.group(stored),
    }));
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

fn count_up(positions: &mut [i32]) {
    positions.iter_mut().enumerate().for_each(|(index, position)| *position = index as i32);
}

fn widen(values: Values, out: &mut [i32]) {
    match values {
        Values::U8(ids) => out.iter_mut().zip(ids).for_each(|(out, &id)| *out = id.into()),
        Values::U16(ids) => out.iter_mut().zip(ids).for_each(|(out, &id)| *out = id.into()),
        Values::U32(ids) => out.iter_mut().zip(ids).for_each(|(out, &id)| *out = id as i32),
        Values::F16(_) | Values::F32(_) => unreachable!("a data set's features hold ids"),
    }
}
