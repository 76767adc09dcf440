//! Makes a batch out of a plan: decodes its blocks, finds it memory, and has that filled.

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};

use super::batch::{Batch, Dtype, Example, Feature};
use super::dataset::Lengths;
use super::member::Member;
use super::meter::{Counter, Meter};
use super::noise::Scratch;
use super::plan::{Pick, Plan};
use super::{SpecAugment, speech, text};
use crate::Result;
use crate::cache::{Block, BlockReader, Speech, Split};
use crate::schema::Objective;

/// What all batches of an infeed have in common.
pub(super) struct Layout {
    pub(super) members: Vec<Member>,
    pub(super) splits: Vec<Split>,
    pub(super) buckets: Vec<Bucket>,
    pub(super) rows: usize,
    pub(super) seed: u64,
    pub(super) start_id: i32,
    /// The EOS and the sentinels, if any member needs them.
    pub(super) specials: (i32, Vec<u32>),
    pub(super) speech: Option<Speech>,
    pub(super) augment: SpecAugment,
    pub(super) lists_examples: bool,
    pub(super) meter: Meter,
}

impl Layout {
    /// How many values the largest batch holds.
    pub(super) fn size(&self) -> usize {
        self.rows * self.buckets.iter().map(Bucket::row_size).max().unwrap_or(0)
    }
}

/// One shape of batch. Its arrays lie end to end in one piece of memory.
pub(super) struct Bucket {
    lengths: Lengths,
    arrays: Vec<Array>,
}

impl Bucket {
    pub(super) fn new(lengths: Lengths, frame_width: Option<usize>) -> Self {
        let arrays = match frame_width {
            Some(width) => speech::describe(lengths, width),
            None => text::describe(lengths),
        };
        Self { lengths, arrays }
    }

    fn row_size(&self) -> usize {
        self.arrays.iter().map(Array::row_size).sum()
    }
}

pub(super) struct Array {
    pub(super) name: &'static str,
    pub(super) length: usize,
    /// For frames of floats, how many each has.
    pub(super) width: Option<usize>,
}

impl Array {
    pub(super) fn ids(name: &'static str, length: usize) -> Self {
        Self { name, length, width: None }
    }

    fn row_size(&self) -> usize {
        self.length * self.width.unwrap_or(1)
    }

    /// Takes the array off the front of a batch's memory.
    fn take(&self, memory: &mut Bytes, rows: usize) -> Feature {
        let bytes = memory.split_to(rows * self.row_size() * size_of::<i32>());
        let (dtype, rank) = if self.width.is_some() { (Dtype::F32, 3) } else { (Dtype::I32, 2) };
        let dims = [rows, self.length, self.width.unwrap_or(1)];
        Feature { name: self.name, dtype, dims, rank, bytes }
    }
}

/// A row of a plan, and the block that holds it.
pub(super) type Stored<'a> = (&'a Pick, &'a Block);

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
        let mut stored = Vec::with_capacity(plan.picks.len());
        for pick in &plan.picks {
            stored.push((pick, pick.block.get(&mut self.readers[pick.member])?));
        }
        layout.meter.add(Counter::Batches, 1);
        let span = tracing::info_span!("assemble");
        Ok(layout.meter.time(Counter::Assemble, span, || self.fill(layout, plan, &stored)))
    }

    fn fill(&mut self, layout: &Layout, plan: &Plan, stored: &[Stored]) -> Batch {
        let (rows, bucket) = (layout.rows, &layout.buckets[plan.bucket]);
        let memory = self.pool.1.try_recv().unwrap_or_else(|_| vec![0; layout.size()]);
        let mut lease = Lease(memory, self.pool.0.clone());
        let values = &mut lease.0[..rows * bucket.row_size()];
        let tokens = match &layout.speech {
            Some(speech) => speech::fill(values, layout, bucket.lengths, stored, speech),
            None => text::fill(values, layout, bucket.lengths, stored, &mut self.scratch),
        };
        let mut examples = Vec::new();
        if layout.lists_examples {
            for (row, (pick, block)) in stored.iter().enumerate() {
                list_examples(&mut examples, row, layout, pick, block);
            }
        }
        let mut memory = Bytes::from_owner(lease);
        let features = bucket.arrays.iter().map(|array| array.take(&mut memory, rows)).collect();
        Batch { step: plan.step, rows, bucket: plan.bucket, tokens, features, examples }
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
