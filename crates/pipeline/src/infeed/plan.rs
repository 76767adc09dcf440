//! Turns steps into lists of rows. This is the infeed's only sequential stage, and it is cheap.

use std::iter::Peekable;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::Options;
use super::blend::Blend;
use super::blocks::{Lazy, Live};
use super::fetch::Fetcher;
use super::order::{Lanes, Order, Window};
use super::random::Purpose;
use crate::cache::Split;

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
    pub(super) bucket: usize,
    /// Fewer than the batch has rows only in a single pass, at the end of a bucket.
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

    /// The buckets that its plans can have, in ascending order.
    fn buckets(&self) -> Vec<usize>;
}

/// The endless order of training, for one host's rows.
pub(super) struct Shuffled {
    step: u64,
    rows: Range<u64>,
    lanes: Lanes,
    blend: Blend,
    members: Vec<Member>,
    /// Each member's bucket, if members take turns by the step. Otherwise they do by the row.
    buckets: Option<Vec<usize>>,
}

/// Blocks that go through epochs together.
struct Member {
    /// Their positions in their split.
    numbers: Vec<usize>,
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
    /// Batches of one shape, whose rows come from the splits at the given rates.
    pub(super) fn new(splits: &[Arc<Fetcher>], rates: &[f64], options: &Options) -> Self {
        let lanes = Lanes::of(options.batch_size as u64);
        let member = |(number, fetcher): (u64, &Arc<Fetcher>)| {
            // A member has no fixed slots. It deals its rows to the lanes in turn.
            let (own_lanes, seed) = match splits.len() {
                1 => (lanes, options.seed),
                _ => {
                    let seed = Purpose::Member.random(options.seed, &[number]).next();
                    (Lanes { slots: 1, ..lanes }, seed)
                }
            };
            let blocks = (0..fetcher.split.blocks().len()).collect();
            Member::new(fetcher, blocks, own_lanes, lanes.window(splits.len()), seed)
        };
        Self::of((0..).zip(splits).map(member).collect(), rates, None, options)
    }

    /// Batches that each come from one bucket of a split. A bucket gets steps in proportion to its
    /// rows, and goes through epochs of its own.
    pub(super) fn bucketed(fetcher: &Arc<Fetcher>, options: &Options) -> Self {
        let lanes = Lanes::of(options.batch_size as u64);
        let groups = group_buckets(&fetcher.split, options.batch_size);
        let rates: Vec<_> = groups.iter().map(|group| group.rows as f64).collect();
        let buckets = groups.iter().map(|group| group.bucket).collect();
        let window = lanes.window(groups.len());
        let member = |Group { bucket, blocks, .. }| {
            let seed = Purpose::Bucket.random(options.seed, &[bucket as u64]).next();
            Member::new(fetcher, blocks, lanes, window, seed)
        };
        Self::of(groups.into_iter().map(member).collect(), &rates, Some(buckets), options)
    }

    fn of(
        members: Vec<Member>,
        rates: &[f64],
        buckets: Option<Vec<usize>>,
        options: &Options,
    ) -> Self {
        Self {
            step: options.first_step,
            rows: options.rows.start as u64..options.rows.end as u64,
            lanes: Lanes::of(options.batch_size as u64),
            blend: Blend::new(rates, options.seed),
            members,
            buckets,
        }
    }
}

impl Planner for Shuffled {
    fn buckets(&self) -> Vec<usize> {
        self.buckets.clone().unwrap_or_else(|| vec![0])
    }

    fn plan(&mut self, wanted: &mut Wanted) -> Option<Plan> {
        let (step, Lanes { count, slots }) = (self.step, self.lanes);
        self.step += 1;
        let turn = self.buckets.as_ref().map(|buckets| (buckets, self.blend.pick(0, step)));
        let pick = |slot| {
            let (lane, place) = (slot / slots, slot % slots);
            let (split, member, draw) = match turn {
                Some((_, (member, earlier))) => (0, member, earlier * slots + place),
                None => {
                    let (member, draw) = self.blend.pick(lane, step * slots + place);
                    (member, member, draw)
                }
            };
            let (block, row) = self.members[member].draw(lane, draw, wanted);
            Pick { member: split, block, row, slot: step * count * slots + slot }
        };
        let bucket = turn.map_or(0, |(buckets, (member, _))| buckets[member]);
        Some(Plan { step, bucket, picks: self.rows.clone().map(pick).collect() })
    }
}

/// Blocks whose rows are given out in the shape of one bucket.
#[derive(Default)]
struct Group {
    bucket: usize,
    blocks: Vec<usize>,
    rows: usize,
}

/// A bucket with fewer rows than a batch would fill its steps with copies of them, so it joins the
/// next. The last has no next, and a few outliers can make it far longer than the one before. So it
/// takes from that one only the blocks that it lacks, unless too little would be left.
fn group_buckets(split: &Split, batch_size: usize) -> Vec<Group> {
    let (mut groups, mut open) = (Vec::new(), Group::default());
    for bucket in 0..split.buckets().len() {
        for number in blocks_of(split, bucket) {
            open.blocks.push(number);
            (open.bucket, open.rows) = (bucket, open.rows + split.blocks()[number].rows());
        }
        if open.rows >= batch_size {
            groups.push(std::mem::take(&mut open));
        }
    }
    if open.rows > 0 {
        let mut before = groups.pop().unwrap_or_default();
        while (open.rows < batch_size || before.rows < batch_size)
            && let Some(number) = before.blocks.pop()
        {
            let rows = split.blocks()[number].rows();
            open.blocks.push(number);
            (before.rows, open.rows) = (before.rows - rows, open.rows + rows);
        }
        groups.extend([before, open].into_iter().filter(|group| group.rows > 0));
    }
    groups
}

fn blocks_of(split: &Split, bucket: usize) -> impl Iterator<Item = usize> {
    (0..split.blocks().len()).filter(move |&number| split.blocks()[number].bucket() == bucket)
}

impl Member {
    fn new(
        fetcher: &Arc<Fetcher>,
        numbers: Vec<usize>,
        lanes: Lanes,
        window: usize,
        seed: u64,
    ) -> Self {
        let rows = numbers.iter().map(|&number| fetcher.split.blocks()[number].rows() as u32);
        Self {
            order: Order::new(rows.collect(), lanes, window, seed),
            numbers,
            live: Live::new(fetcher),
            cursors: (0..lanes.count).map(|_| None).collect(),
        }
    }

    fn draw(&mut self, lane: u64, draw: u64, wanted: &mut Wanted) -> (Arc<Lazy>, usize) {
        let holds = |open: &Open| open.window.draws.contains(&draw);
        let Self { numbers, order, live, cursors } = self;
        let cursor = &mut cursors[lane as usize];
        let [current, _] = match cursor {
            Some(windows) if holds(&windows[0]) => windows,
            _ => {
                let mut open = |draw, fresh: &mut Vec<_>| {
                    let window = order.window(lane, draw);
                    let blocks = window.blocks.iter().map(|&at| live.get(numbers[at], fresh));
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

/// Every row once: bucket after bucket, and within each in the order stored.
pub(super) struct Sequential {
    batch_size: usize,
    step: u64,
    buckets: Vec<usize>,
    rows: Peekable<Rows>,
}

/// Each item is a bucket, a block and a row of it.
type Rows = Box<dyn Iterator<Item = (usize, Arc<Lazy>, usize)> + Send>;

impl Sequential {
    pub(super) fn new(fetcher: &Arc<Fetcher>, batch_size: usize) -> Self {
        let (fetcher, split) = (fetcher.clone(), &fetcher.split);
        let has_rows = |&bucket: &usize| blocks_of(split, bucket).next().is_some();
        let buckets: Vec<_> = (0..split.buckets().len()).filter(has_rows).collect();
        let numbers: Vec<_> = buckets.iter().flat_map(|&bucket| blocks_of(split, bucket)).collect();
        let rows: Rows = Box::new(numbers.into_iter().flat_map(move |number| {
            let (info, block) = (fetcher.split.blocks()[number], Lazy::new(&fetcher, number));
            (0..info.rows()).map(move |row| (info.bucket(), block.clone(), row))
        }));
        Self { batch_size, step: 0, buckets, rows: rows.peekable() }
    }
}

impl Planner for Sequential {
    fn buckets(&self) -> Vec<usize> {
        self.buckets.clone()
    }

    fn plan(&mut self, wanted: &mut Wanted) -> Option<Plan> {
        let (step, bucket) = (self.step, self.rows.peek()?.0);
        self.step += 1;
        let rows = std::iter::from_fn(|| self.rows.next_if(|row| row.0 == bucket));
        let pick = |(slot, (_, block, row))| Pick { member: 0, block, row, slot };
        let slots = step * self.batch_size as u64..(step + 1) * self.batch_size as u64;
        let picks: Vec<_> = slots.zip(rows).map(pick).collect();
        let entered = picks.iter().filter(|pick| pick.row == 0);
        wanted.now.extend(entered.map(|pick| Arc::downgrade(&pick.block)));
        Some(Plan { step, bucket, picks })
    }
}
