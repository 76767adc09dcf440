//! Joins tokenized chunks, in source order, into a part.

use super::encode::Encoded;
use super::part::{self, OpenDocument, Receipt};
use super::record::Record;
use super::settings::{Settings, Shape};
use crate::cache::manifest::Checksum;

pub(super) struct Collector<'a> {
    settings: &'a Settings,
    records: Vec<u8>,
    rejects: Vec<u8>,
    /// The end of the open document, too short as yet to fill a row.
    pending: Vec<u8>,
    receipt: Receipt,
}

impl<'a> Collector<'a> {
    pub(super) fn new(settings: &'a Settings) -> Self {
        let (records, rejects, pending) = Default::default();
        Self { settings, records, rejects, pending, receipt: Receipt::default() }
    }

    pub(super) fn is_full(&self) -> bool {
        self.receipt.part.weight() + self.rejects.len() as u64 >= self.settings.sizes.part
    }

    pub(super) fn add(&mut self, chunk: &Encoded) {
        self.receipt.part.chunks += 1;
        self.receipt.part.source_bytes += chunk.source_bytes;
        self.receipt.tally.add(&chunk.tally);
        self.rejects.extend_from_slice(&chunk.rejects);
        let records = Record::all(&chunk.records).map(|record| record.0);
        if self.settings.shape == Shape::Documents {
            for (record, flags) in records.zip(&chunk.flags) {
                self.extend_document(record.values[1], flags.unknown);
                if !flags.continues {
                    self.end_document();
                }
            }
        } else {
            for record in records {
                self.push(record.values, record.extra);
                self.receipt.part.examples += 1;
            }
        }
    }

    fn push(&mut self, values: [&[u8]; 2], extra: &[u8]) {
        let Receipt { part, tally } = &mut self.receipt;
        Record { number: part.examples as u32, values, extra }.write(&mut self.records);
        part.records += 1;
        part.record_bytes = self.records.len();
        for (n, stride) in self.settings.strides().into_iter().enumerate() {
            tally.features[n].count_length(values[n].len() / stride, 1);
        }
    }

    fn push_piece(&mut self, values: &[u8]) {
        if !values.is_empty() {
            self.push([&[], values], &self.receipt.part.open.tokens.to_le_bytes());
            self.receipt.part.open.tokens += (values.len() / self.settings.element.size()) as u64;
        }
    }

    fn extend_document(&mut self, values: &[u8], unknown: bool) {
        self.receipt.part.open.unknown |= unknown;
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend_from_slice(values);
        let row = self.settings.limits[1] * self.settings.element.size();
        pending.chunks_exact(row).for_each(|piece| self.push_piece(piece));
        pending.drain(..pending.len() / row * row);
        self.pending = pending;
    }

    fn flush(&mut self) {
        let mut pending = std::mem::take(&mut self.pending);
        self.push_piece(&pending);
        pending.clear();
        self.pending = pending;
    }

    fn end_document(&mut self) {
        self.flush();
        let Receipt { part, tally } = &mut self.receipt;
        let OpenDocument { unknown, .. } = std::mem::take(&mut part.open);
        tally.features[1].unknown += u64::from(unknown);
        part.first_unknown |= unknown && part.examples == 0;
        part.examples += 1;
    }

    /// Gives the part's bytes and receipt, and starts on the next. A part stands alone, so an open
    /// document is cut here, short of a full row.
    pub(super) fn finish(&mut self, name: String, last: bool) -> (Vec<u8>, Receipt) {
        self.flush();
        let mut receipt = std::mem::take(&mut self.receipt);
        let part = &mut receipt.part;
        (part.name, part.last, part.reject_bytes) = (name, last, self.rejects.len());
        part.reject_checksum = Some(Checksum::of(&self.rejects));
        let bytes = part::assemble(&self.records, &self.rejects, &receipt);
        self.records.clear();
        self.rejects.clear();
        (bytes, receipt)
    }
}
