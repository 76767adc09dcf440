//! Turns steps into lists of rows. This is the infeed's only sequential stage, and it is cheap.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::Options;
use super::blend::Blend;
use super::blocks::{Lazy, Live};
use super::fetch::Fetcher;
use super::order::{Lanes, Order, Window};
use super::random::Purpose;

/// One row of a batch, before any of it is read.
pub(super) struct Pick {
    pub(super) member: usize,
    pub(super) block: Arc<Lazy>,
    pub(super) row: usize,
    /// The row's place among all that the infeed gives, counting other hosts' too. It keys the noise.
    pub(super) slot: u64,
}

pub(super) struct Plan {
    pub(super) step: u64,
    /// Fewer than the batch has rows only at the end of a single pass.
    pub(super) picks: Vec<Pick>,
}

/// Blocks that nobody has asked for yet, for the I/O threads.
#[derive(Default)]
pub(super) struct Wanted {
    /// Those of windows that are being drawn from.
    pub(super) now: Vec<Weak<Lazy>>,
    /// Those of the windows after them.
    pub(super) next: Vec<Weak<Lazy>>,
}

pub(super) trait Planner: Send {
    fn plan(&mut self, wanted: &mut Wanted) -> Option<Plan>;
}

/// The endless order of training, for one host's rows.
pub(super) struct Shuffled {
    step: u64,
    rows: Range<u64>,
    lanes: Lanes,
    blend: Blend,
    members: Vec<Member>,
}

struct Member {
    order: Order,
    live: Live,
    /// For each lane that has been drawn from, its current window and the next.
    cursors: Vec<Option<[Open; 2]>>,
}

struct Open {
    window: Window,
    blocks: Vec<Arc<Lazy>>,
}

impl Shuffled {
    pub(super) fn new(splits: &[Arc<Fetcher>], rates: &[f64], options: &Options) -> Self {
        let lanes = Lanes::of(options.batch_size as u64);
        let member = |(number, fetcher): (u64, &Arc<Fetcher>)| {
            let split = &fetcher.split;
            // A member has no fixed slots. It deals its rows to the lanes in turn.
            let (own_lanes, seed) = match splits.len() {
                1 => (lanes, options.seed),
                _ => {
                    let seed = Purpose::Member.random(options.seed, &[number]).next();
                    (Lanes { slots: 1, ..lanes }, seed)
                }
            };
            let block_rows = split.blocks().iter().map(|block| block.rows() as u32).collect();
            Member {
                order: Order::new(block_rows, own_lanes, lanes.window(splits.len()), seed),
                live: Live::new(fetcher),
                cursors: (0..lanes.count).map(|_| None).collect(),
            }
        };
        Self {
            step: options.first_step,
            rows: options.rows.start as u64..options.rows.end as u64,
            lanes,
            blend: Blend::new(rates, options.seed),
            members: (0..).zip(splits).map(member).collect(),
        }
    }
}

impl Planner for Shuffled {
    fn plan(&mut self, wanted: &mut Wanted) -> Option<Plan> {
        let (step, Lanes { count, slots }) = (self.step, self.lanes);
        self.step += 1;
        let pick = |slot| {
            let lane = slot / slots;
            let (member, draw) = self.blend.pick(lane, step * slots + slot % slots);
            let (block, row) = self.members[member].draw(lane, draw, wanted);
            Pick { member, block, row, slot: step * count * slots + slot }
        };
        Some(Plan { step, picks: self.rows.clone().map(pick).collect() })
    }
}

impl Member {
    fn draw(&mut self, lane: u64, draw: u64, wanted: &mut Wanted) -> (Arc<Lazy>, usize) {
        let holds = |open: &Open| open.window.draws.contains(&draw);
        let Self { order, live, cursors } = self;
        let cursor = &mut cursors[lane as usize];
        let [current, _] = match cursor {
            Some(windows) if holds(&windows[0]) => windows,
            _ => {
                let mut open = |draw, fresh: &mut Vec<_>| {
                    let window = order.window(lane, draw);
                    let blocks = window.blocks.iter().map(|&number| live.get(number, fresh));
                    Open { blocks: blocks.collect(), window }
                };
                // The old window lives until the new ones are open: a small cache is decoded once.
                let (_old, next) = cursor.take().map(|[old, next]| (old, next)).unzip();
                let current = next.filter(holds).unwrap_or_else(|| open(draw, &mut wanted.now));
                let next = open(current.window.draws.end, &mut wanted.next);
                cursor.insert([current, next])
            }
        };
        let (block, row) = current.window.rows[(draw - current.window.draws.start) as usize];
        (current.blocks[block as usize].clone(), row as usize)
    }
}

/// Every row once, in the order stored.
pub(super) struct Sequential {
    batch_size: usize,
    step: u64,
    rows: Box<dyn Iterator<Item = (Arc<Lazy>, usize)> + Send>,
}

impl Sequential {
    pub(super) fn new(fetcher: &Arc<Fetcher>, batch_size: usize) -> Self {
        let (fetcher, split) = (fetcher.clone(), fetcher.split.clone());
        let rows = (0..split.blocks().len()).flat_map(move |number| {
            let block = Lazy::new(&fetcher, number);
            (0..split.blocks()[number].rows()).map(move |row| (block.clone(), row))
        });
        Self { batch_size, step: 0, rows: Box::new(rows) }
    }
}

impl Planner for Sequential {
    fn plan(&mut self, wanted: &mut Wanted) -> Option<Plan> {
        let rows = self.rows.by_ref().take(self.batch_size);
        let pick = |(slot, (block, row))| Pick { member: 0, block, row, slot };
        let picks: Vec<_> = (self.step * self.batch_size as u64..).zip(rows).map(pick).collect();
        let entered = picks.iter().filter(|pick| pick.row == 0);
        wanted.now.extend(entered.map(|pick| Arc::downgrade(&pick.block)));
        self.step += 1;
        (!picks.is_empty()).then(|| Plan { step: self.step - 1, picks })
    }
}
