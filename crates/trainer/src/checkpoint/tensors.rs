//! Stored tensors, read one at a time by name, so that a model need not fit in host memory.

use std::collections::BTreeMap;
use std::ops::Range;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use safetensors::Dtype;
use tpuft_pipeline::store::{Location, Object, concurrently};
use tpuft_pipeline::{Error, Result};

use super::manifest::{Part, Record, checksum};
use crate::array::{DType, HostArray, Shape};
use crate::runtime::tile;

/// The tensors of a Hugging Face model, or the parameters or slots of a checkpoint.
#[derive(Debug)]
pub(crate) struct Tensors {
    /// What errors call the whole set.
    pub(super) origin: String,
    pub(super) files: BTreeMap<String, File>,
    pub(super) records: BTreeMap<String, Record>,
}

#[derive(Debug)]
pub(super) enum File {
    /// One of a checkpoint's, which are too many to keep open. Its parts have checksums.
    Piece { place: Location, size: u64 },
    /// One of Hugging Face's, on this machine.
    Open(Object),
}

pub(super) fn stored_type(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::I32 => Dtype::I32,
        DType::U32 => Dtype::U32,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
    }
}

impl Tensors {
    /// In alphabetical order.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.records.keys().map(String::as_str)
    }

    /// The dimensions of a tensor, if there is one of this name.
    pub(crate) fn dims(&self, name: &str) -> Option<&[usize]> {
        self.records.get(name).map(|record| &record.shape[..])
    }

    /// Reads a tensor that must have the dimensions of `shape`. Floats of any width are converted
    /// to its type; a tensor that needs no conversion is mapped rather than copied.
    pub(crate) fn read(&self, name: &str, shape: &Shape) -> Result<HostArray> {
        let wrong = |what: String| {
            Error::new(format!("{}: {what}", self.origin))
                .with_hint("check that the weights are complete, and belong to this config.json")
        };
        let record = self.records.get(name);
        let record = record.ok_or_else(|| wrong(format!("the tensor `{name}` is missing")))?;
        let (Record { dtype, shape: dims, parts }, expected) = (record, &shape.dims);
        if dims != expected {
            return Err(wrong(format!("`{name}` has the shape {dims:?}, not {expected:?}")));
        }
        let read = |part: &Part| {
            let dims: Vec<_> = part.region.iter().map(Range::len).collect();
            let tile = convert(self.read_part(name, part)?, *dtype, Shape::new(shape.dtype, &dims));
            let tile = tile.ok_or_else(|| {
                wrong(format!("`{name}` holds {dtype:?} values, not {:?}", shape.dtype))
                    .with_hint("use weights in f32, bf16 or f16; quantised ones cannot be trained")
            })?;
            Ok((part.region.clone(), tile))
        };
        Ok(tile::join(shape, &concurrently(parts, read)?))
    }

    fn read_part(&self, name: &str, part: &Part) -> Result<bytes::Bytes> {
        let (place, size) = match &self.files[&part.file] {
            File::Open(object) => return object.map(part.bytes.clone()),
            File::Piece { place, size } => (place, *size),
        };
        place.open_sized(size)?.map_verified(part.bytes.clone(), |bytes| {
            if part.xxh3.as_ref().is_none_or(|sum| *sum == checksum(&bytes)) {
                return Ok(bytes);
            }
            Err(Error::new(format!("{place}: `{name}` is damaged: its checksum does not match"))
                .with_hint(format!(
                    "restore the file, or delete {} to fall back on the checkpoint before it",
                    self.origin
                )))
        })
    }
}

fn convert(bytes: bytes::Bytes, from: Dtype, to: Shape) -> Option<HostArray> {
    fn values<T: bytemuck::Pod>(bytes: &[u8]) -> Vec<T> {
        // A file's tensors need not be aligned.
        let mut values = vec![T::zeroed(); bytes.len() / size_of::<T>()];
        bytemuck::cast_slice_mut(&mut values).copy_from_slice(bytes);
        values
    }
    if from == stored_type(to.dtype) {
        return Some(HostArray::from_bytes(to, bytes));
    }
    let floats = match from {
        Dtype::F16 => values::<f16>(&bytes).to_f32_vec(),
        Dtype::BF16 => values::<bf16>(&bytes).to_f32_vec(),
        Dtype::F32 => values(&bytes),
        Dtype::F64 => values::<f64>(&bytes).into_iter().map(|value| value as f32).collect(),
        _ => return None,
    };
    match to.dtype {
        DType::F32 => Some(HostArray::new(&to.dims, floats)),
        DType::F64 => Some(HostArray::new(&to.dims, floats.into_iter().map(f64::from).collect())),
        DType::BF16 => {
            let rounded = floats.into_iter().flat_map(|value| bf16::from_f32(value).to_le_bytes());
            Some(HostArray::from_bytes(to, rounded.collect()))
        }
        DType::Bool | DType::I32 | DType::U32 => None,
    }
}
