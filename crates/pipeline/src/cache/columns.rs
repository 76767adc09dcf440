//! The columns of a shard, and where Arrow keeps their buffers.
//!
//! An Arrow row is a packed row, so every column is a list with an item per segment. Arrow lays a
//! column out depth first: a validity and an offsets buffer for each level of list, then a validity
//! buffer and the values. Nothing is ever null, so the validity buffers are empty.

use std::sync::Arc;

use arrow_schema::{DataType, Field};

use crate::schema::{Element, Feature};

/// Each example's place in its split's source.
pub(super) const INDEX: &str = "index";
/// The first target position that counts toward the loss.
pub(super) const LOSS_START: &str = "loss_start";
/// The position of a segment in the document that it was cut from.
pub(super) const OFFSET: &str = "offset";
/// The right answers, as text.
pub(super) const REFERENCES: &str = "references";
/// What ties together examples that are scored as one.
pub(super) const GROUP: &str = "group";
/// The value of [`GROUP`] for an example that stands alone.
pub(super) const NO_GROUP: u64 = u64::MAX;

/// The position within a column of the offsets of list level `depth`, counting from 0. The values
/// of a column of `depth` lists of numbers are at the same position.
pub(super) const fn level(depth: usize) -> usize {
    2 * depth + 1
}

/// The position within a column of the bytes of strings whose offsets are at `depth`.
pub(super) const fn text(depth: usize) -> usize {
    level(depth) + 1
}

/// The position within a feature's column of its values. Frames sit in a fixed-size list, which
/// adds a validity buffer and no offsets.
pub(super) fn values(feature: &Feature) -> usize {
    level(2) + usize::from(!feature.shape.is_empty())
}

pub(super) fn list(item: DataType) -> DataType {
    DataType::List(item_field(item))
}

/// The type of one segment of a feature.
pub(super) fn segment_type(feature: &Feature) -> DataType {
    let value = match feature.element {
        Element::U8 => DataType::UInt8,
        Element::U16 => DataType::UInt16,
        Element::U32 => DataType::UInt32,
        Element::F16 => DataType::Float16,
        Element::F32 => DataType::Float32,
    };
    if feature.shape.is_empty() {
        return list(value);
    }
    list(DataType::FixedSizeList(item_field(value), feature.width() as i32))
}

fn item_field(item: DataType) -> Arc<Field> {
    Arc::new(Field::new("item", item, false))
}
