//! TFRecord framing: a length, its checksum, a payload and its checksum, over and over.

use super::frame::{Run, too_long};
use super::record::Visit;
use super::{At, Found, MAX_RECORD_BYTES, Record, Wanted, counted, example};
use crate::{Error, Result};

const HEADER: usize = 12;
const FOOTER: usize = 4;
const AGAIN: &str = "copy or download the file again";

pub(super) fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// The length of the payload, if `bytes` start with an undamaged header.
fn payload_length(bytes: &[u8]) -> Option<u64> {
    let (length, rest) = bytes.split_first_chunk::<8>()?;
    (rest.first_chunk() == Some(&checksum(length))).then(|| u64::from_le_bytes(*length))
}

pub(super) fn starts_here(bytes: &[u8]) -> bool {
    payload_length(bytes).is_some()
}

/// The record at the start of `bytes`, with its framing, if it is all there.
fn next_record(bytes: &[u8]) -> Option<&[u8]> {
    let length = payload_length(bytes).filter(|&length| length <= MAX_RECORD_BYTES as u64)?;
    bytes.get(..HEADER + length as usize + FOOTER)
}

/// The length and the count of the whole records at the start of `bytes`.
pub(super) fn whole_records(bytes: &[u8]) -> (usize, u64) {
    let (mut at, mut count) = (0, 0);
    while let Some(record) = next_record(&bytes[at..]) {
        (at, count) = (at + record.len(), count + 1);
    }
    (at, count)
}

/// Checks the bytes after the whole records. Nothing after a bad length can be found again, so
/// these faults cannot be skipped.
pub(super) fn check_rest(rest: &[u8], ended: bool) -> Result<()> {
    let part = match payload_length(rest) {
        None if rest.len() >= HEADER => {
            return Err(Error::new("the length does not match its checksum").with_hint(AGAIN));
        }
        Some(length) if length > MAX_RECORD_BYTES as u64 => return Err(too_long()),
        _ if !ended || rest.is_empty() => return Ok(()),
        None if rest.len() < 8 => "length",
        None => "length's checksum",
        Some(length) if rest.len() < HEADER + length as usize => "payload",
        Some(_) => "payload's checksum",
    };
    Err(Error::new(format!("the file is cut short, inside the record's {part}")).with_hint(AGAIN))
}

/// Catches a file that was cut between two records.
pub(super) fn check_count(found: u64, promised: Option<u64>) -> Result<()> {
    match promised {
        Some(promised) if promised != found => Err(Error::new(format!(
            "the file ends after {}, but dataset_info.json gives this shard {promised}",
            counted(found, "record")
        ))
        .with_hint(AGAIN)),
        _ => Ok(()),
    }
}

pub(super) fn read(run: &Run, wanted: &Wanted, visit: &mut Visit<'_>) -> Result<()> {
    let (mut at, mut number) = (0, run.start.records + 1);
    let mut record = Record::default();
    while let Some(framed) = next_record(&run.bytes[at..]) {
        let (payload, sum) = framed[HEADER..].split_at(framed.len() - HEADER - FOOTER);
        record.clear(wanted);
        let result = match sum == checksum(payload) {
            true => example::read(payload, wanted, &mut record),
            false => Err(Error::new("the payload does not match its checksum").with_hint(AGAIN)),
        };
        let place = At::Record { number, offset: run.start.offset + at as u64 };
        visit(Found { at: place, raw: &[], record: result.map(|()| &record) })?;
        (at, number) = (at + framed.len(), number + 1);
    }
    // The plan saw whole records here, so anything left over means that the file has changed.
    check_rest(&run.bytes[at..], true)
}
