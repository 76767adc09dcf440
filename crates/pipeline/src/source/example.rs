//! Reads the wanted features of a `tf.train.Example` straight from the wire format. A derived
//! decoder would allocate a map and copy every feature, wanted or not.

use super::{Record, Value, Wanted, same_name};
use crate::{Error, Result};

/// The payload of one protobuf field.
enum Wire<'a> {
    Varint(u64),
    Fixed32([u8; 4]),
    Fixed64,
    Bytes(&'a [u8]),
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Hands over each field of a message. `None` means that the bytes are not one.
fn fields<'a>(
    mut bytes: &'a [u8],
    mut each: impl FnMut(u64, Wire<'a>) -> Option<()>,
) -> Option<()> {
    while !bytes.is_empty() {
        let tag = varint(&mut bytes)?;
        let wire = match tag & 7 {
            0 => Wire::Varint(varint(&mut bytes)?),
            1 => bytes.split_off(..8).map(|_| Wire::Fixed64)?,
            2 => {
                let length = usize::try_from(varint(&mut bytes)?).ok()?;
                Wire::Bytes(bytes.split_off(..length)?)
            }
            5 => Wire::Fixed32(bytes.split_off(..4)?.try_into().ok()?),
            _ => return None,
        };
        each(tag >> 3, wire)?;
    }
    Some(())
}

/// Hands over the name and the bytes of each feature, and says whether there are feature lists.
fn features<'a>(
    example: &'a [u8],
    mut each: impl FnMut(&'a str, &'a [u8]) -> Option<()>,
) -> Option<bool> {
    let mut sequence = false;
    fields(example, |number, wire| match (number, wire) {
        (1, Wire::Bytes(map)) => fields(map, |number, wire| {
            let (1, Wire::Bytes(entry)) = (number, wire) else { return None };
            let (mut name, mut feature) = ("", &[][..]);
            fields(entry, |number, wire| {
                match (number, wire) {
                    (1, Wire::Bytes(bytes)) => name = std::str::from_utf8(bytes).ok()?,
                    (2, Wire::Bytes(bytes)) => feature = bytes,
                    _ => return None,
                }
                Some(())
            })?;
            each(name, feature)
        }),
        (2, Wire::Bytes(_)) => {
            sequence = true;
            Some(())
        }
        _ => None,
    })?;
    Some(sequence)
}

fn read_feature(feature: &[u8], slot: usize, record: &mut Record) -> Option<()> {
    let float = |record: &mut Record, bytes| {
        record.push_display(slot, format_args!("{:?}", f32::from_le_bytes(bytes)))
    };
    record.values[slot] = if feature.is_empty() { Value::Null } else { Value::Absent };
    fields(feature, |kind, wire| {
        let Wire::Bytes(list) = wire else { return None };
        fields(list, |number, wire| {
            match (number, kind, wire) {
                (1, 1, Wire::Bytes(bytes)) => record.push_bytes(slot, bytes),
                (1, 2, Wire::Fixed32(bytes)) => float(record, bytes),
                (1, 2, Wire::Bytes(packed)) => {
                    let (floats, []) = packed.as_chunks() else { return None };
                    floats.iter().for_each(|&bytes| float(record, bytes));
                }
                (1, 3, Wire::Varint(value)) => record.push_integer(slot, value as i64),
                (1, 3, Wire::Bytes(mut packed)) => {
                    while !packed.is_empty() {
                        record.push_integer(slot, varint(&mut packed)? as i64);
                    }
                }
                _ => return None,
            }
            Some(())
        })
    })?;
    record.close_list(slot);
    Some(())
}

pub(super) fn read(example: &[u8], wanted: &Wanted, record: &mut Record) -> Result<()> {
    let parsed = features(example, |name, feature| {
        for (slot, wanted) in wanted.names.iter().enumerate() {
            // An exact name wins over one that is only alike.
            if name == wanted || (!record.has(slot) && same_name(name, wanted)) {
                read_feature(feature, slot, record)?;
            }
        }
        Some(())
    });
    let hint = "tpuft reads TFRecord files of tf.train.Example; convert the data to those";
    match parsed {
        None => Err(Error::new("the record is not a tf.train.Example").with_hint(hint)),
        Some(true) if wanted.unmet(|slot| record.has(slot)).is_some() => {
            Err(Error::new("the record is a tf.train.SequenceExample").with_hint(hint))
        }
        Some(_) => wanted.check(record, || {
            let mut names = Vec::new();
            features(example, |name, _| (names.len() < 1000).then(|| names.push(name.to_owned())));
            names.sort();
            names
        }),
    }
}
