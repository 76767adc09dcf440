//! A part: the records of a stretch of the source, dealt into slots.
//!
//! The record at place `n` of a split belongs in slot `n * STRIDE % SLOTS`, and a partition is a
//! range of slots. A part is written before the number of records ahead of it is known, so it deals
//! from its own first record, and is read back with its slots rotated. The slot of a record thus
//! owes nothing to how the source was cut up, nor to what the record holds: a file gives the same
//! shards in any format or encoding, and a million copies of one line spread over them all.
//!
//! One object holds a table of each slot's end and checksum, the records slot by slot, the rejected
//! records as JSON Lines, the [`Receipt`], and the receipt's size.

use std::ops::Range;

use bytes::Bytes;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::record::Record;
use super::sealed;
use super::tally::Tally;
use super::work::{Kept, Work};
use crate::cache::manifest::Checksum;
use crate::{Error, Result};

/// A prime, so that no short period in the source falls in step with the slots.
pub(super) const SLOTS: usize = 4093;

/// `SLOTS` over the golden ratio, which sends neighbours as far apart as can be.
const STRIDE: u64 = 2530;

/// A slot's end and checksum. Entry 0 is all zeros, and stands for the start of the first slot.
type Entry = [u32; 2];

const TABLE_BYTES: usize = (SLOTS + 1) * size_of::<Entry>();

/// The memory that packing takes for each record, beside the record itself.
const RECORD_OVERHEAD: u64 = 72;

fn slot(place: u64) -> usize {
    (place % SLOTS as u64 * STRIDE % SLOTS as u64) as usize
}

/// What the second pass and a resumed build need to know of a part.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Part {
    pub name: String,
    /// How many chunks of its job it covers, and how many bytes of the source those are.
    pub chunks: usize,
    pub source_bytes: u64,
    /// Whether its job ends with it.
    pub last: bool,
    pub records: u64,
    pub record_bytes: usize,
    pub reject_bytes: usize,
    pub reject_checksum: Option<Checksum>,
    /// How many examples end in it.
    pub examples: u64,
    /// Whether the first of those has an unknown character within this part.
    pub first_unknown: bool,
    /// The document that goes on in the next part, as far as this one holds it.
    pub open: OpenDocument,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct OpenDocument {
    pub tokens: u64,
    pub unknown: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub part: Part,
    pub tally: Tally,
}

/// Lays out a part, from its records in source order. It uses the threads of the current pool.
pub(super) fn assemble(records: &[u8], rejects: &[u8], receipt: &Receipt) -> Vec<u8> {
    let all: Vec<_> = Record::all(records).map(|record| record.1).collect();
    let mut firsts = vec![0; SLOTS];
    (0..SLOTS).for_each(|place| firsts[slot(place as u64)] = place);
    let members = |first: usize| all.iter().skip(first).step_by(SLOTS);

    let receipt = sealed::seal(receipt);
    let tail = [rejects, &receipt, &(receipt.len() as u32).to_le_bytes()].concat();
    let mut out = vec![0; TABLE_BYTES + records.len() + tail.len()];
    let (table, mut body) = out.split_at_mut(TABLE_BYTES);
    let (mut slots, mut end) = (Vec::with_capacity(SLOTS), 0);
    for (entry, first) in table.chunks_exact_mut(size_of::<Entry>()).skip(1).zip(firsts) {
        let size: usize = members(first).map(|record| record.len()).sum();
        end += size as u32;
        slots.push((first, entry, end, body.split_off_mut(..size).expect("they add up")));
    }
    body.copy_from_slice(&tail);
    slots.into_par_iter().for_each(|(first, entry, end, bytes)| {
        members(first).fold(0, |at, record| {
            bytes[at..at + record.len()].copy_from_slice(record);
            at + record.len()
        });
        let value: Entry = [end, xxh3_64(bytes) as u32];
        entry.copy_from_slice(bytemuck::cast_slice(&value));
    });
    out
}

impl Receipt {
    /// The receipt of a part that an earlier build finished. One that cannot be read is as good
    /// as none: the part is made again.
    pub(super) fn find(work: &Work, name: &str) -> Result<Option<Self>> {
        let Some(object) = work.try_open(name)? else { return Ok(None) };
        let Some(end) = object.size().checked_sub(size_of::<u32>()) else { return Ok(None) };
        object.checked(|object| {
            let size: u32 = bytemuck::pod_read_unaligned(&object.read(end..object.size())?);
            let Some(start) = end.checked_sub(size as usize) else { return Ok(None) };
            Ok(sealed::open(&object.read(start..end)?))
        })
    }
}

impl Part {
    /// The memory that packing all of its records would take.
    pub(super) fn weight(&self) -> u64 {
        self.record_bytes as u64 + self.records * RECORD_OVERHEAD
    }

    pub(super) fn rejects(&self, work: &Work) -> Result<Bytes> {
        let start = TABLE_BYTES + self.record_bytes;
        let read = work.open(&self.name)?.checked(|object| {
            let bytes = object.read(start..start + self.reject_bytes)?;
            Ok(Some(bytes).filter(|bytes| Some(Checksum::of(bytes)) == self.reject_checksum))
        });
        read?.map_or_else(|| self.discard(work), Ok)
    }

    /// Its records in `slots`, given how many records of the split come before its own.
    pub(super) fn read(&self, work: &Work, slots: Range<usize>, before: u64) -> Result<Vec<Bytes>> {
        let object = work.open(&self.name)?;
        let start = (slots.start + SLOTS - slot(before)) % SLOTS;
        let end = start + slots.len();
        let ranges = [start..end.min(SLOTS), 0..end.saturating_sub(SLOTS)];
        let read = |slots: Range<usize>| {
            let read = object.checked(|object| self.read_slots(object, slots.clone()));
            read?.map_or_else(|| self.discard(work), Ok)
        };
        ranges.into_iter().filter(|slots| !slots.is_empty()).map(read).collect()
    }

    fn discard<T>(&self, work: &Work) -> Result<T> {
        let place = work.location(&self.name);
        place.delete()?;
        Err(Error::new(format!("{place}: the file was damaged, and is now deleted"))
            .with_hint("run the command again, or all of its steps, to make it anew"))
    }

    fn read_slots(&self, object: &Kept, slots: Range<usize>) -> Result<Option<Bytes>> {
        let size = size_of::<Entry>();
        let table = object.read(slots.start * size..(slots.end + 1) * size)?;
        let table: Vec<Entry> = table.chunks(size).map(bytemuck::pod_read_unaligned).collect();
        let (start, end) = (table[0][0] as usize, table[slots.len()][0] as usize);
        if !table.is_sorted_by_key(|entry| entry[0]) || end > self.record_bytes {
            return Ok(None);
        }
        let records = object.read(TABLE_BYTES + start..TABLE_BYTES + end)?;
        let is_whole = |pair: &[Entry]| {
            let slot = &records[pair[0][0] as usize - start..pair[1][0] as usize - start];
            xxh3_64(slot) as u32 == pair[1][1]
        };
        Ok(table.windows(2).all(is_whole).then_some(records))
    }
}
