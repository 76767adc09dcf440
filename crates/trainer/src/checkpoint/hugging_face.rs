//! Weights in Hugging Face's layout: `model.safetensors`, or an index of several such files.

use std::collections::{BTreeMap, BTreeSet};

use safetensors::tensor::Metadata;
use serde::Deserialize;
use tpuft_pipeline::store::hub::ModelFiles;
use tpuft_pipeline::store::{Location, Object};
use tpuft_pipeline::{Error, Result};

use super::manifest::{Part, Record};
use super::tensors::{File, Tensors};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// The limit that the safetensors format sets.
const LONGEST_HEADER: u64 = 100_000_000;
const FETCH_AGAIN: &str = "delete the file, and download or copy it again";

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Tensors {
    /// Finds or downloads a model's weights, and reads their headers.
    pub(crate) fn from_hugging_face(model: &ModelFiles) -> Result<Self> {
        let origin = model.name().to_owned();
        // Looking for pytorch_model.bin would download it, only to refuse it.
        let (name, found) = model.first_of(&[SINGLE, INDEX])?.ok_or_else(|| {
            Error::new(format!("{origin} has neither {SINGLE} nor {INDEX}")).with_hint(
                "tpuft reads no pytorch_model.bin, .h5 or .msgpack; to convert one, load it with \
                 transformers' from_pretrained, call save_pretrained(DIR), and pass --model DIR",
            )
        })?;
        let mut tensors = Self { origin, files: BTreeMap::new(), records: BTreeMap::new() };
        if name == SINGLE {
            tensors.add_file(SINGLE, found)?;
            return Ok(tensors);
        }
        let Index { weight_map } = serde_json::from_slice(&found.read()?).map_err(|cause| {
            Error::new(format!("{found} is damaged")).with_cause(cause).with_hint(FETCH_AGAIN)
        })?;
        for name in weight_map.values().collect::<BTreeSet<_>>() {
            let file = if name.contains('/') { None } else { model.try_get(name)? };
            let file = file.ok_or_else(|| {
                Error::new(format!("{found} lists {name}, which is not beside it"))
                    .with_hint("download or copy all of the model's files")
            })?;
            tensors.add_file(name, file)?;
        }
        Ok(tensors)
    }

    fn add_file(&mut self, name: &str, file: Location) -> Result<()> {
        // The format has no checksums, so a bucket's own, of the whole file, has to serve.
        let object = file.open()?.into_local()?;
        let (start, header) = read_header(&object)?;
        for (key, info) in header.tensors() {
            let part = Part {
                region: info.shape.iter().map(|&size| 0..size).collect(),
                file: name.into(),
                bytes: start + info.data_offsets.0 as u64..start + info.data_offsets.1 as u64,
                xxh3: None,
            };
            let record = Record { dtype: info.dtype, shape: info.shape.clone(), parts: vec![part] };
            if self.records.insert(key.clone(), record).is_some() {
                return Err(Error::new(format!("{file}: another file also holds `{key}`"))
                    .with_hint("the files come from different saves; download the model again"));
            }
        }
        self.files.insert(name.into(), File::Open(object));
        Ok(())
    }
}

/// Gives where the data starts, and the header, which is checked against the file's size.
fn read_header(object: &Object) -> Result<(u64, Metadata)> {
    let (file, size) = (object.location(), object.size());
    let damaged = |why: &str| {
        Error::new(format!("{file} is not a whole safetensors file: {why}")).with_hint(FETCH_AGAIN)
    };
    let first = object.read(0..size.min(8))?;
    if first == "version " {
        return Err(
            damaged("it is a Git LFS pointer").with_hint("run `git lfs pull` in its folder")
        );
    }
    let length = first.first_chunk().map_or(u64::MAX, |bytes| u64::from_le_bytes(*bytes));
    if length > LONGEST_HEADER || 8 + length > size {
        return Err(damaged("it has no header"));
    }
    let start = 8 + length;
    let header: Metadata = serde_json::from_slice(&object.read(8..start)?)
        .map_err(|error| damaged(&error.to_string()))?;
    match start.saturating_add(header.data_len() as u64) {
        expected if expected == size => Ok((start, header)),
        expected => Err(damaged(&format!("it has {size} bytes instead of {expected}"))),
    }
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};
    use safetensors::Dtype;
    use safetensors::tensor::TensorView;
    use tpuft_pipeline::progress::Silent;

    use super::*;
    use crate::array::{DType, Shape};

    const VALUES: [f32; 4] = [1.5, -2.0, 0.0, 384.0];

    fn file(tensors: &[(&str, Dtype, &[u8])]) -> Vec<u8> {
        let view = |dtype, bytes| TensorView::new(dtype, vec![2, 2], bytes).unwrap();
        let views = tensors.iter().map(|&(name, dtype, bytes)| (name, view(dtype, bytes)));
        safetensors::serialize(views, None).unwrap()
    }

    fn open(files: &[(&str, &[u8])], check: impl FnOnce(Result<Tensors>)) {
        let folder = tempfile::tempdir().unwrap();
        let root = Location::from(folder.path());
        files.iter().for_each(|(name, bytes)| root.join(name).put(bytes).unwrap());
        let model = ModelFiles::locate(&root.to_string(), std::sync::Arc::new(Silent)).unwrap();
        check(
            Tensors::from_hugging_face(&model).map(|set| Tensors { origin: "tiny".into(), ..set }),
        );
    }

    #[test]
    fn sharded_weights_of_each_float_width_read_as_f32() {
        let (half, brain) = (VALUES.map(f16::from_f32), VALUES.map(bf16::from_f32));
        let one =
            file(&[("a", Dtype::F32, bytemuck::bytes_of(&VALUES)), ("q", Dtype::I8, b"abcd")]);
        let two = file(&[
            ("b", Dtype::F16, bytemuck::bytes_of(&half)),
            ("c", Dtype::BF16, bytemuck::bytes_of(&brain)),
        ]);
        let index = br#"{"weight_map": {"a": "one", "q": "one", "b": "two", "c": "two"}}"#;
        open(&[(INDEX, index), ("one", &one), ("two", &two)], |tensors| {
            let tensors = tensors.unwrap();
            let read = |name, dims| tensors.read(name, &Shape::new(DType::F32, dims));
            for name in ["a", "b", "c"] {
                assert_eq!(read(name, &[2, 2]).unwrap().to_vec::<f32>(), VALUES, "{name}");
            }
            let error = |name, dims| read(name, dims).unwrap_err().to_string();
            assert_eq!(error("d", &[2, 2]), "tiny: the tensor `d` is missing");
            assert_eq!(error("a", &[4]), "tiny: `a` has the shape [2, 2], not [4]");
            assert_eq!(error("q", &[2, 2]), "tiny: `q` holds I8 values, not F32");
        });
        open(&[(INDEX, index), ("one", &one)], |tensors| {
            assert!(tensors.unwrap_err().to_string().contains("lists two"));
        });
    }

    #[test]
    fn files_that_are_not_safetensors_are_refused_in_words() {
        open(&[("pytorch_model.bin", b"PK")], |tensors| {
            assert!(tensors.unwrap_err().hint().unwrap().contains("save_pretrained"));
        });
        open(&[(SINGLE, b"version https://git-lfs.github.com/spec/v1\n")], |tensors| {
            assert!(tensors.unwrap_err().hint().unwrap().contains("git lfs pull"));
        });
        let whole = file(&[("a", Dtype::F32, bytemuck::bytes_of(&VALUES))]);
        let mut lying = whole.clone();
        lying[whole.windows(3).position(|text| text == b"2,2").unwrap()] = b'9';
        for bytes in [0, 5, 20, whole.len() - 1].map(|n| &whole[..n]).into_iter().chain([&*lying]) {
            open(&[(SINGLE, bytes)], |tensors| {
                assert!(tensors.unwrap_err().to_string().contains("not a whole safetensors"));
            });
        }
    }
}
