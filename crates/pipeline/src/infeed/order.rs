//! Which row of a split comes where. Pure arithmetic: nothing here reads a block.
//!
//! Lay the batches end to end, and each run of `rows` slots is an epoch. A batch's slots are divided
//! among the lanes in equal, contiguous shares. Each epoch permutes the blocks and cuts that sequence
//! into one stretch per lane, as long as the number of slots that the lane has in the epoch. So an
//! epoch holds every row once, even if it ends within a batch or has fewer rows than there are lanes.

use std::collections::VecDeque;
use std::ops::Range;

use super::random::Purpose;

/// The most lanes. A host reads only its own, so up to this many hosts read no block twice.
const MAX_LANES: u64 = 64;
/// Lanes are never more than an epoch apart, plus the one that is being read ahead.
const KEPT_EPOCHS: usize = 3;

/// How a batch is divided.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lanes {
    pub(super) count: u64,
    /// The slots that each lane has in a batch.
    pub(super) slots: u64,
}

impl Lanes {
    pub(super) fn of(batch_size: u64) -> Self {
        let count = (1 << batch_size.trailing_zeros()).min(MAX_LANES);
        Self { count, slots: batch_size / count }
    }

    /// How many blocks a lane shuffles together. A batch draws on at least 64 blocks. The members
    /// of a mixture share the allowance, and with it the memory.
    pub(super) fn window(self, members: usize) -> usize {
        (((MAX_LANES / self.count).max(4) as usize) / members).max(1)
    }

    /// How many of the first `slots` slots belong to the lanes below `lane`.
    fn below(self, lane: u64, slots: u64) -> u64 {
        let (batch, share) = (self.count * self.slots, lane * self.slots);
        slots / batch * share + (slots % batch).min(share)
    }

    /// The slot that a lane's `draw`th row fills.
    fn slot(self, lane: u64, draw: u64) -> u64 {
        (draw / self.slots * self.count + lane) * self.slots + draw % self.slots
    }
}

/// A run of one lane's draws, and the rows that they give.
pub(super) struct Window {
    pub(super) draws: Range<u64>,
    /// Positions in the order's list of blocks.
    pub(super) blocks: Vec<usize>,
    /// For each draw, a position in `blocks` and a row of that block.
    pub(super) rows: Vec<(u32, u32)>,
}

struct Epoch {
    number: u64,
    blocks: Vec<u32>,
    /// How many rows come before each of `blocks`, and last how many there are.
    starts: Vec<u64>,
}

pub(super) struct Order {
    block_rows: Vec<u32>,
    rows: u64,
    lanes: Lanes,
    window: usize,
    seed: u64,
    recent: VecDeque<Epoch>,
}

impl Order {
    /// There must be a block, and each must have a row.
    pub(super) fn new(block_rows: Vec<u32>, lanes: Lanes, window: usize, seed: u64) -> Self {
        let rows = block_rows.iter().copied().map(u64::from).sum();
        Self { block_rows, rows, lanes, window, seed, recent: VecDeque::new() }
    }

    /// The window that holds a lane's `draw`th row. The cost does not depend on `draw`: it is one
    /// pass over the list of blocks for a new epoch, and one over the window's rows.
    pub(super) fn window(&mut self, lane: u64, draw: u64) -> Window {
        let Self { rows: total, lanes, window: width, seed, .. } = *self;
        let number = lanes.slot(lane, draw) / total;
        let (opens, closes) = (number * total, (number + 1) * total);
        let edge = |lane| lanes.below(lane, closes) - lanes.below(lane, opens);
        let stretch = edge(lane)..edge(lane + 1);
        let first_draw = lanes.below(lane + 1, opens) - lanes.below(lane, opens);

        let Epoch { blocks, starts, .. } = self.epoch(number);
        let block_at = |row| starts.partition_point(|&start| start <= row) - 1;
        let lane_first = block_at(stretch.start);
        let index = (block_at(stretch.start + draw - first_draw) - lane_first) / width;
        let first = lane_first + index * width;
        let last = (first + width - 1).min(block_at(stretch.end - 1));
        let span = starts[first].max(stretch.start)..starts[last + 1].min(stretch.end);

        let mut rows = Vec::with_capacity((span.end - span.start) as usize);
        for (member, at) in (0..).zip(first..=last) {
            let all = (0..(starts[at + 1] - starts[at]) as u32).map(|row| (member, row));
            let from = (span.start.max(starts[at]) - starts[at]) as usize;
            let to = (span.end.min(starts[at + 1]) - starts[at]) as usize;
            if to - from == all.len() {
                rows.extend(all);
            } else {
                // Lanes that share a block deal its rows anew, or a small cache would hardly move.
                let mut dealt: Vec<_> = all.collect();
                Purpose::Cut.random(seed, &[number, at as u64]).shuffle(&mut dealt);
                rows.extend_from_slice(&dealt[from..to]);
            }
        }
        Purpose::Window.random(seed, &[number, lane, index as u64]).shuffle(&mut rows);
        let start = first_draw + span.start - stretch.start;
        let blocks = blocks[first..=last].iter().map(|&block| block as usize).collect();
        Window { draws: start..start + rows.len() as u64, blocks, rows }
    }

    fn epoch(&mut self, number: u64) -> &Epoch {
        if let Some(at) = self.recent.iter().position(|epoch| epoch.number == number) {
            return &self.recent[at];
        }
        let mut blocks: Vec<u32> = (0..self.block_rows.len() as u32).collect();
        Purpose::Blocks.random(self.seed, &[number]).shuffle(&mut blocks);
        let ends = blocks.iter().scan(0, |end, &block| {
            *end += u64::from(self.block_rows[block as usize]);
            Some(*end)
        });
        let starts = std::iter::once(0).chain(ends).collect();
        self.recent.truncate(KEPT_EPOCHS - 1);
        self.recent.push_front(Epoch { number, blocks, starts });
        &self.recent[0]
    }
}
