//! Packing one host's tiles into safetensors files of bounded size.

use std::collections::BTreeMap;

use safetensors::SafeTensors;
use safetensors::tensor::TensorView;
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};

use super::manifest::{Part, Record, checksum};
use super::tensors::stored_type;
use crate::array::{DType, HostArray, Shape};
use crate::runtime::tile::{self, Region};

/// The part of a tensor that this host saves, which may be none of it.
pub(super) struct Share {
    pub name: String,
    pub shape: Shape,
    pub tiles: Vec<(Region, HostArray)>,
}

/// Writes files named `PREFIX-00000.safetensors` and so on, one in memory at a time.
pub(super) struct Pieces<'a> {
    pub folder: &'a Location,
    pub prefix: String,
    /// Tensor bytes in a file. Only a single row that is longer goes over it.
    pub limit: usize,
    /// Gets the name and size of each file.
    pub files: &'a mut BTreeMap<String, u64>,
}

impl Pieces<'_> {
    pub(super) fn write(mut self, shares: Vec<Share>) -> Result<BTreeMap<String, Record>> {
        let mut records = BTreeMap::new();
        let (mut waiting, mut size, mut number) = (Vec::new(), 0, 0);
        for Share { name, shape, tiles } in shares {
            let record =
                Record { dtype: stored_type(shape.dtype), shape: shape.dims, parts: vec![] };
            assert!(records.insert(name.clone(), record).is_none(), "`{name}` is saved twice");
            let limit = self.limit;
            for (region, tile) in tiles.into_iter().flat_map(|tile| split(tile, limit)) {
                if size > 0 && size + tile.bytes().len() > limit {
                    self.flush(number, std::mem::take(&mut waiting), &mut records)?;
                    (size, number) = (0, number + 1);
                }
                size += tile.bytes().len();
                waiting.push((name.clone(), region, tile));
            }
        }
        if !waiting.is_empty() {
            self.flush(number, waiting, &mut records)?;
        }
        Ok(records)
    }

    fn flush(
        &mut self,
        number: usize,
        tiles: Vec<(String, Region, HostArray)>,
        records: &mut BTreeMap<String, Record>,
    ) -> Result<()> {
        let file = format!("{}-{number:05}.safetensors", self.prefix);
        let cannot = |cause| Error::new(format!("cannot encode {file}")).with_cause(cause);
        let mut views = Vec::new();
        for (name, region, tile) in &tiles {
            let Shape { dtype, dims } = tile.shape();
            let key = if *dims == records[name].shape {
                name.clone()
            } else {
                format!("{name}{region:?}")
            };
            let view = TensorView::new(stored_type(*dtype), dims.clone(), tile.bytes());
            views.push((key, view.map_err(cannot)?));
        }
        let bytes = safetensors::serialize(views.iter().map(|(key, view)| (key, view)), None);
        let bytes = bytes.map_err(cannot)?;
        let (length, header) = SafeTensors::read_metadata(&bytes).map_err(cannot)?;
        for ((name, region, tile), (key, _)) in tiles.iter().zip(&views) {
            let (start, end) = header.info(key).expect("it was just written").data_offsets;
            records.get_mut(name).expect("`write` added it").parts.push(Part {
                region: region.clone(),
                file: file.clone(),
                bytes: (8 + length + start) as u64..(8 + length + end) as u64,
                xxh3: Some(checksum(tile.bytes())),
            });
        }
        self.folder.join(&file).put(&bytes)?;
        self.files.insert(file, bytes.len() as u64);
        Ok(())
    }
}

/// Cuts a tile that is over `limit` into runs of whole rows, without copying.
fn split((region, tile): (Region, HostArray), limit: usize) -> Vec<(Region, HostArray)> {
    if tile.bytes().len() <= limit || region.is_empty() {
        return vec![(region, tile)];
    }
    let rows = region[0].len();
    let step = (limit / (tile.bytes().len() / rows)).max(1);
    let run = |start: usize| {
        let end = rows.min(start + step);
        let mut within: Region = region.iter().map(|range| 0..range.len()).collect();
        let mut overall = region.clone();
        (within[0], overall[0]) = (start..end, region[0].start + start..region[0].start + end);
        (overall, tile::cut(&tile, &within))
    };
    (0..rows).step_by(step).map(run).collect()
}

pub(super) fn is_finite(array: &HostArray) -> bool {
    // No early exit, so that the loop is vectorised.
    fn all<const N: usize>(bytes: &[u8], is_finite: impl Fn([u8; N]) -> bool) -> bool {
        bytes.as_chunks().0.iter().fold(true, |all, &value| all & is_finite(value))
    }
    match array.shape().dtype {
        DType::BF16 => all(array.bytes(), |value| half::bf16::from_le_bytes(value).is_finite()),
        DType::F32 => all(array.bytes(), |value| f32::from_le_bytes(value).is_finite()),
        DType::F64 => all(array.bytes(), |value| f64::from_le_bytes(value).is_finite()),
        DType::Bool | DType::I32 | DType::U32 => true,
    }
}
