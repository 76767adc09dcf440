//! Parquet: only the wanted columns are read, a page at a time.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Float32Type, Float64Type};
use arrow_array::types::{Int8Type, Int16Type, Int32Type, Int64Type};
use arrow_array::types::{UInt8Type, UInt16Type, UInt32Type, UInt64Type};
use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, Field, Fields, Schema};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::plan::{Payload, Payloads};
use super::record::Visit;
use super::stream::{Raw, check_expansion};
use super::{At, Blob, CHUNK_BYTES, Found, Record, Value, Wanted, frame};
use crate::{Error, Result};

struct File(Blob);

impl Length for File {
    fn len(&self) -> u64 {
        self.0.size
    }
}

impl ChunkReader for File {
    type T = Raw;

    fn get_read(&self, start: u64) -> Result<Raw, ParquetError> {
        Ok(Raw::new(self.0.clone(), start, Arc::default()))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes = self.0.read(start..start.saturating_add(length as u64));
        match bytes.map_err(|error| ParquetError::External(Box::new(error)))? {
            bytes if bytes.len() == length => Ok(bytes),
            _ => Err(ParquetError::EOF(format!("no {length} bytes at offset {start}"))),
        }
    }
}

/// Runs the `parquet` crate, which may panic on a damaged file.
fn guarded<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<T>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let error = Error::new("the Parquet file is damaged or cut short")
        .with_hint("copy or download the file again");
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|cause| error.with_cause(cause)),
        Err(_) => Err(error),
    }
}

/// The same field with its strings as views into the pages. Without the copy, a long value that a
/// dictionary repeats cannot fill memory.
fn viewed(field: &Field) -> Field {
    field.clone().with_data_type(match field.data_type() {
        DataType::Utf8 => DataType::Utf8View,
        DataType::Binary => DataType::BinaryView,
        DataType::List(item) => DataType::List(Arc::new(viewed(item))),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|f| viewed(f)).collect()),
        other => other.clone(),
    })
}

/// Lists the leaves under a type in Parquet's order, each by the names of the structs around it.
fn leaves(data_type: &DataType, path: &mut Vec<String>, out: &mut Vec<Vec<String>>) {
    match data_type {
        DataType::List(item) | DataType::Map(item, _) => leaves(item.data_type(), path, out),
        DataType::Struct(fields) => fields.iter().for_each(|field| {
            path.push(field.name().clone());
            leaves(field.data_type(), path, out);
            path.pop();
        }),
        _ => out.push(path.clone()),
    }
}

/// A file's footer, and the columns to read.
pub(super) struct Columns {
    metadata: ArrowReaderMetadata,
    /// Each slot that is filled, with its leaf's index and path.
    slots: Vec<(usize, usize, Vec<String>)>,
    /// The names of the other leaves.
    pub unread: Vec<String>,
    /// In a batch. A row that names a clip is small, and yet much work.
    most_rows: usize,
}

impl Columns {
    pub(super) fn open(blob: &Blob, wanted: &Wanted) -> Result<Self> {
        let metadata = guarded(|| {
            // Without the writer's Arrow schema there are no dictionaries or large types to handle.
            let options = || ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let plain = ArrowReaderMetadata::load(&File(blob.clone()), options())?;
            let chunks = plain.metadata().row_groups().iter().flat_map(|group| group.columns());
            let mut places = chunks.flat_map(|chunk| {
                [
                    chunk.dictionary_page_offset().unwrap_or(0),
                    chunk.data_page_offset(),
                    chunk.compressed_size(),
                ]
            });
            if places.any(i64::is_negative) {
                return Err(ParquetError::General("a column has a negative offset or size".into()));
            }
            let fields: Fields = plain.schema().fields().iter().map(|f| viewed(f)).collect();
            let options = options().with_schema(Arc::new(Schema::new(fields)));
            ArrowReaderMetadata::try_new(plain.metadata().clone(), options)
        })?;
        let mut paths = Vec::new();
        leaves(&DataType::Struct(metadata.schema().fields().clone()), &mut Vec::new(), &mut paths);
        let names: Vec<_> = paths.iter().map(|path| path.join(".")).collect();
        let bound = wanted.bind(&names)?;
        let unread = names.into_iter().enumerate().filter(|(at, _)| !bound.contains(&Some(*at)));
        let unread = unread.map(|(_, name)| name).collect();
        let bound = bound.into_iter().enumerate();
        let slots = bound.filter_map(|(slot, leaf)| Some((slot, leaf?, paths[leaf?].clone())));
        let most_rows = if wanted.speech { 64 } else { 8192 };
        let columns = Self { metadata, slots: slots.collect(), unread, most_rows };
        let groups = 0..columns.metadata.metadata().num_row_groups();
        check_expansion(
            blob.size,
            groups.map(|at| columns.expanded(at)).fold(0, u64::saturating_add),
        )?;
        Ok(columns)
    }

    pub(super) fn describe(&self, wanted: &Wanted) -> String {
        wanted.describe(|wanted| self.slots.iter().any(|&(slot, ..)| slot == wanted))
    }

    /// The decompressed size of the wanted columns of a row group.
    fn expanded(&self, group: usize) -> u64 {
        let columns = self.metadata.metadata().row_group(group).columns();
        let wanted = self.slots.iter().filter_map(|(_, leaf, _)| columns.get(*leaf));
        wanted.map(|column| column.uncompressed_size().max(0) as u64).fold(0, u64::saturating_add)
    }

    /// Each group's rows, and its share of a file of `size` bytes.
    pub(super) fn row_groups(&self, size: u64) -> Vec<(Range<u64>, u64)> {
        let mut end = 0_u64;
        let groups = self.metadata.metadata().row_groups().iter().map(|group| {
            let start = end;
            end = end.saturating_add(group.num_rows().max(0) as u64);
            start..end
        });
        let groups: Vec<_> = groups.collect();
        let bytes = |rows: &Range<u64>| share(size, rows.end, end) - share(size, rows.start, end);
        groups.into_iter().map(|rows| (rows.clone(), bytes(&rows))).collect()
    }

    pub(super) fn batches(
        &self,
        blob: &Blob,
        group: usize,
        first: u64,
        bytes: u64,
    ) -> Result<Payloads> {
        let name = blob.name.clone();
        let rows = self.metadata.metadata().row_group(group).num_rows().max(0) as u64;
        let row_bytes = self.expanded(group) / rows.max(1) + 16;
        if row_bytes > super::MAX_RECORD_BYTES as u64 {
            return Err(frame::too_long().at(format_args!("{name}: row {}", first + 1)));
        }
        let reader = guarded(|| {
            let leaves = self.slots.iter().map(|(_, leaf, _)| *leaf);
            ParquetRecordBatchReaderBuilder::new_with_metadata(
                File(blob.clone()),
                self.metadata.clone(),
            )
            .with_projection(ProjectionMask::leaves(self.metadata.parquet_schema(), leaves))
            .with_row_groups(vec![group])
            .with_batch_size((CHUNK_BYTES / row_bytes as usize).clamp(1, self.most_rows))
            .build()
        });
        let (mut reader, mut done, mut text) = (reader.map_err(|error| error.at(&name))?, 0, 0);
        let stored = blob.size;
        Ok(Box::new(std::iter::from_fn(move || {
            let rows_before = first.saturating_add(done);
            let batch = guarded(|| match reader.next().transpose()? {
                None if done != rows => Err(ParquetError::EOF(format!("{done} of {rows} rows"))),
                batch => Ok(batch),
            });
            // The footer's sizes count a dictionary's values once, however often they are used.
            let batch = batch.and_then(|batch| {
                text += batch
                    .iter()
                    .flat_map(RecordBatch::columns)
                    .map(|column| text_bytes(column))
                    .sum::<u64>();
                check_expansion(stored, text).map(|()| batch)
            });
            let place = || format!("{name}: after row {rows_before}");
            Some(batch.map_err(|error| error.at(place())).transpose()?.map(|batch| {
                done += batch.num_rows() as u64;
                (Payload::Rows { batch, rows_before }, share(bytes, done.min(rows), rows))
            }))
        })))
    }

    pub(super) fn read(
        &self,
        batch: &RecordBatch,
        rows_before: u64,
        wanted: &Wanted,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        let columns = self.slots.iter().map(|(_, _, path)| batch.column_by_name(&path[0]));
        let columns: Vec<_> = columns.collect();
        let mut record = Record::default();
        for row in 0..batch.num_rows() {
            record.clear(wanted);
            for ((slot, _, path), column) in self.slots.iter().zip(&columns) {
                if let Some(column) = column {
                    collect(column.as_ref(), row, &path[1..], *slot, &mut record);
                }
                record.close_list(*slot);
            }
            let at = At::Row(rows_before.saturating_add(row as u64 + 1));
            visit(Found { at, raw: &[], record: Ok(&record) })?;
        }
        Ok(())
    }
}

/// The length of all the strings in a column.
fn text_bytes(array: &dyn Array) -> u64 {
    match array.data_type() {
        DataType::Utf8View => array.as_string_view().lengths().map(u64::from).sum(),
        DataType::BinaryView => array.as_binary_view().lengths().map(u64::from).sum(),
        DataType::List(_) => text_bytes(array.as_list::<i32>().values()),
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|member| text_bytes(member)).sum()
        }
        _ => 0,
    }
}

fn share(total: u64, part: u64, whole: u64) -> u64 {
    (u128::from(total) * u128::from(part) / u128::from(whole.max(1))) as u64
}

/// Adds whatever `path` leads to from one row, going through any lists on the way.
fn collect(array: &dyn Array, row: usize, path: &[String], slot: usize, record: &mut Record) {
    macro_rules! value {
        ($type:ty) => {
            array.as_primitive::<$type>().value(row)
        };
    }
    match array.data_type() {
        DataType::Null => record.push_null(slot),
        _ if array.is_null(row) => record.push_null(slot),
        _ if record.size() > super::MAX_RECORD_BYTES => {
            record.values[slot] = Value::Unusable("longer than the limit of 64 MiB");
        }
        DataType::Utf8View => record.push_text(slot, array.as_string_view().value(row)),
        DataType::BinaryView => record.push_bytes(slot, array.as_binary_view().value(row)),
        DataType::FixedSizeBinary(_) => {
            record.push_bytes(slot, array.as_fixed_size_binary().value(row))
        }
        DataType::Boolean => record.push_display(slot, array.as_boolean().value(row)),
        DataType::Int8 => record.push_integer(slot, value!(Int8Type).into()),
        DataType::Int16 => record.push_integer(slot, value!(Int16Type).into()),
        DataType::Int32 => record.push_integer(slot, value!(Int32Type).into()),
        DataType::Int64 => record.push_integer(slot, value!(Int64Type)),
        DataType::UInt8 => record.push_integer(slot, value!(UInt8Type).into()),
        DataType::UInt16 => record.push_integer(slot, value!(UInt16Type).into()),
        DataType::UInt32 => record.push_integer(slot, value!(UInt32Type).into()),
        DataType::UInt64 => record.push_display(slot, value!(UInt64Type)),
        // `Debug` keeps the point in `1.0`, as Python does.
        DataType::Float16 => record.push_display(slot, format_args!("{:?}", value!(Float16Type))),
        DataType::Float32 => record.push_display(slot, format_args!("{:?}", value!(Float32Type))),
        DataType::Float64 => record.push_display(slot, format_args!("{:?}", value!(Float64Type))),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let items = list.value_offsets()[row] as usize..list.value_offsets()[row + 1] as usize;
            items.for_each(|item| collect(list.values().as_ref(), item, path, slot, record));
        }
        DataType::Struct(_) => {
            if let Some(member) =
                path.first().and_then(|name| array.as_struct().column_by_name(name))
            {
                collect(member.as_ref(), row, &path[1..], slot, record);
            }
        }
        _ => {
            let what = "a date, a decimal or a map, with no one spelling (cast it to a string)";
            record.values[slot] = Value::Unusable(what);
        }
    }
}
