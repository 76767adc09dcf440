//! A tokenized example, or a piece of a document, as it travels between the passes.
//!
//! Four little-endian `u32` (the example's number and the sizes of the three fields) come before
//! the fields. This is no part of the cache's format.

use crate::cache::columns::NO_GROUP;
use crate::cache::writer::{Extras, Segment};

const HEADER: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Record<'a> {
    /// How many examples ended before this one in its part.
    pub number: u32,
    /// The inputs and the targets, as a shard stores them. A task with no inputs has them empty.
    pub values: [&'a [u8]; 2],
    /// Whichever of these the split has columns for: the offset, the start of the loss and the
    /// group, each a `u64`, and then the references, each after its size.
    pub extra: &'a [u8],
}

impl<'a> Record<'a> {
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let fields = [self.values[0], self.values[1], self.extra];
        let [inputs, targets, extra] = fields.map(|field| field.len() as u32);
        out.extend_from_slice(bytemuck::cast_slice(&[self.number, inputs, targets, extra]));
        fields.into_iter().for_each(|field| out.extend_from_slice(field));
    }

    /// Reads the record that `bytes` start with, and gives what follows it too.
    pub(super) fn read(bytes: &'a [u8]) -> (Self, &'a [u8]) {
        let (header, rest) = bytes.split_at(HEADER);
        let [number, inputs, targets, extra]: [u32; 4] = bytemuck::pod_read_unaligned(header);
        let (inputs, rest) = rest.split_at(inputs as usize);
        let (targets, rest) = rest.split_at(targets as usize);
        let (extra, rest) = rest.split_at(extra as usize);
        (Self { number, values: [inputs, targets], extra }, rest)
    }

    /// Each record of `bytes`, with the bytes that it takes.
    pub(super) fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = (Self, &'a [u8])> {
        std::iter::from_fn(move || {
            (!bytes.is_empty()).then(|| {
                let (record, rest) = Self::read(bytes);
                let taken = &bytes[..bytes.len() - rest.len()];
                bytes = rest;
                (record, taken)
            })
        })
    }

    /// The segment that this is, with an offset that counts from the start of its part. Its values
    /// are the last `features` of the two.
    pub(super) fn segment<'s>(
        &'s self,
        features: usize,
        extras: Extras,
        references: &'s mut Vec<&'a str>,
    ) -> Segment<'s> {
        let mut rest = self.extra;
        let mut number = |present: bool| {
            let bytes = rest.split_off(..if present { size_of::<u64>() } else { 0 })?;
            bytes.try_into().ok().map(u64::from_le_bytes)
        };
        let offset = number(extras.offset).unwrap_or(0);
        let loss_start = number(extras.loss_start).unwrap_or(0) as u32;
        let group = number(extras.answers).filter(|&group| group != NO_GROUP);
        references.clear();
        while let Some((length, text)) = rest.split_first_chunk() {
            let reference;
            (reference, rest) = text.split_at(u32::from_le_bytes(*length) as usize);
            references.push(str::from_utf8(reference).expect("it was written from a string"));
        }
        let (index, values) = (self.number.into(), &self.values[2 - features..]);
        Segment { index, values, loss_start, offset, references, group }
    }

    /// The offset of a piece of a document, as [`Self::segment`] gives it.
    pub(super) fn offset(&self) -> u64 {
        bytemuck::pod_read_unaligned(self.extra)
    }
}

/// Appends the group and the references to a record's extra field.
pub(super) fn write_answers(references: &[String], group: Option<u64>, out: &mut Vec<u8>) {
    out.extend(group.unwrap_or(NO_GROUP).to_le_bytes());
    for reference in references {
        out.extend((reference.len() as u32).to_le_bytes());
        out.extend_from_slice(reference.as_bytes());
    }
}
