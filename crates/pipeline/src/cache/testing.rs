//! Writes caches from rows given outright, for the tests of whatever reads them.

use std::collections::BTreeMap;

use super::manifest::{Checksum, FORMAT_VERSION, Manifest, ShardEntry, SplitEntry, TokenizerFile};
use super::writer::{Extras, Segment, ShardWriter, column_positions};
use super::{Cache, Compression, Speech, Split, Statistics, current};
use crate::Result;
use crate::audio::FrontEnd;
use crate::schema::{Element, Feature, INPUTS, Objective, TARGETS};
use crate::store::Location;

/// One segment of a row.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Example {
    pub index: u64,
    /// The ids of each feature, or the bits of its half-precision values.
    pub ids: Vec<Vec<u32>>,
    pub loss_start: u32,
    pub offset: u64,
    pub references: Vec<String>,
    pub group: Option<u64>,
}

pub(crate) type Row = Vec<Example>;

/// A cache with the one split `train`.
pub(crate) struct Draft {
    pub features: Vec<Feature>,
    pub objective: Objective,
    pub compression: Compression,
    /// A file name and its content.
    pub tokenizer: (&'static str, Vec<u8>),
    pub rows_per_block: usize,
    pub shards: Vec<Vec<Row>>,
    /// The shapes of rows, shortest first, if there are several. A shard is put in the first that
    /// holds all its rows.
    pub buckets: Vec<Vec<usize>>,
    pub speech: Option<Speech>,
}

impl Example {
    /// A clip, from its frames end to end.
    pub(crate) fn clip(index: u64, frames: &[f32], targets: &[u32]) -> Self {
        let bits = frames.iter().map(|&value| half::f16::from_f32(value).to_bits().into());
        Self { index, ids: vec![bits.collect(), targets.to_vec()], ..Self::default() }
    }
}

impl Draft {
    /// A draft with 16-bit features of the given names and lengths.
    pub(crate) fn new(features: &[(&str, usize)], shards: Vec<Vec<Row>>) -> Self {
        Self {
            features: features.iter().map(|f| Feature::new(f.0, Element::U16, f.1)).collect(),
            objective: Objective::Plain,
            compression: Compression::Zstd,
            tokenizer: ("spiece.model", Vec::new()),
            rows_per_block: 4,
            shards,
            buckets: Vec::new(),
            speech: None,
        }
    }

    /// A draft of clips with `bins` values to a frame, a mean of 0 and a deviation of 1. Each bucket
    /// is a number of frames and a number of labels.
    pub(crate) fn speech(bins: usize, buckets: &[[usize; 2]], shards: Vec<Vec<Row>>) -> Self {
        let longest = |n: usize| buckets.iter().map(|bucket| bucket[n]).max().unwrap();
        let mut draft = Self::new(&[(INPUTS, longest(0)), (TARGETS, longest(1))], shards);
        (draft.features[0].element, draft.features[0].shape) = (Element::F16, vec![bins]);
        draft.buckets = buckets.iter().map(|bucket| bucket.to_vec()).collect();
        let front_end = FrontEnd { bins, ..FrontEnd::default() };
        draft.speech = Some(Speech { front_end, mean: vec![0.0; bins], std: vec![1.0; bins] });
        draft
    }

    fn bucket(&self, rows: &[Row]) -> usize {
        let holds = |lengths: &Vec<usize>| {
            self.features.iter().zip(lengths).enumerate().all(|(n, (feature, length))| {
                let values = |row: &Row| row.iter().map(|e| e.ids[n].len()).sum::<usize>();
                rows.iter().all(|row| values(row) <= length * feature.width())
            })
        };
        self.buckets.iter().position(holds).unwrap_or(0)
    }

    pub(crate) fn write(&self, cache_dir: &Location, name: &str) -> Cache {
        let fingerprint = format!("test-{name}");
        let folder = cache_dir.join(name).join(&fingerprint);
        let extras = Extras { loss_start: true, offset: true, answers: true };
        let mut split = SplitEntry {
            name: "train".into(),
            examples: self.shards.iter().flatten().flatten().count() as u64,
            skipped: 0,
            statistics: vec![Statistics::default(); self.features.len()],
            columns: column_positions(&self.features, extras),
            buckets: vec![self.features.iter().map(|feature| feature.length).collect()],
            shards: Vec::new(),
        };
        if !self.buckets.is_empty() {
            split.buckets.clone_from(&self.buckets);
        }
        for (number, rows) in self.shards.iter().enumerate() {
            let mut writer = ShardWriter::new(&self.features, extras, self.compression);
            for block in rows.chunks(self.rows_per_block) {
                for row in block {
                    row.iter().for_each(|example| self.push(&mut writer, example));
                    writer.end_row();
                }
                writer.end_block();
            }
            let (bytes, entry) = writer.finish(format!("train-{number:05}.arrow"));
            folder.join(&entry.file).put(&bytes).unwrap();
            split.shards.push(ShardEntry { bucket: self.bucket(rows), ..entry });
        }
        let (file, tokenizer) = &self.tokenizer;
        folder.join(file).put(tokenizer).unwrap();
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            fingerprint: fingerprint.clone(),
            recipe: BTreeMap::new(),
            sample: false,
            model: "test".into(),
            tokenizer: TokenizerFile { file: (*file).into(), checksum: Checksum::of(tokenizer) },
            objective: self.objective,
            features: self.features.clone(),
            compression: self.compression,
            metrics: Vec::new(),
            labels: Vec::new(),
            speech: self.speech.clone(),
            splits: vec![split],
        };
        manifest.write(&folder).unwrap();
        current::select(&cache_dir.join(name), &fingerprint, "test").unwrap();
        Cache::open(std::slice::from_ref(cache_dir), name).unwrap()
    }

    fn push(&self, writer: &mut ShardWriter, example: &Example) {
        let narrow = |(ids, feature): (&Vec<u32>, &Feature)| -> Vec<u8> {
            let size = feature.element.size();
            ids.iter().flat_map(|id| id.to_le_bytes().into_iter().take(size)).collect()
        };
        let values: Vec<_> = example.ids.iter().zip(&self.features).map(narrow).collect();
        writer.push(&Segment {
            index: example.index,
            values: &values.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            loss_start: example.loss_start,
            offset: example.offset,
            references: &example.references.iter().map(String::as_str).collect::<Vec<_>>(),
            group: example.group,
        });
    }
}

/// Every row of a split whose features are ids.
pub(crate) fn read_rows(split: &Split) -> Result<Vec<Row>> {
    let (mut reader, mut rows) = (split.reader(), Vec::new());
    for block in 0..split.blocks().len() {
        let block = reader.read(block)?;
        let example = |segment: usize| Example {
            index: block.index(segment),
            ids: (0..split.features().len())
                .map(|n| block.feature(n).values(segment..segment + 1).to_ids().unwrap())
                .collect(),
            loss_start: block.loss_start(segment) as u32,
            offset: block.offset(segment),
            references: block.references(segment).map(String::from).collect(),
            group: block.group(segment),
        };
        rows.extend((0..block.rows()).map(|row| block.segments(row).map(example).collect()));
    }
    Ok(rows)
}
