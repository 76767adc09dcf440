//! Turning audio files into text with a trained transducer.

use std::collections::BTreeMap;
use std::sync::Arc;

use half::f16;
use tpuft_pipeline::audio::Extractor;
use tpuft_pipeline::cache::Speech;
use tpuft_pipeline::progress::{Sink, Unit};
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};

use crate::array::HostArray;
use crate::graph::{Graph, Program, ProgramBuilder};
use crate::mesh::Sharding;
use crate::models::{
    Decoding, FRAME_SEGMENTS, FRAMES, Feature, Lengths, Pretrained, declare_batch,
};
use crate::nn::{Mode, Parameter, Precision, Remat, Scope};
use crate::placement::{Compiled, Devices};
use crate::runtime::{Arg, DeviceArray, Runtime};

/// Clips are padded to a power of two of frames in this range, so at most six programs compile.
const LEAST_FRAMES: usize = 1 << 9;
/// Attention's memory grows with the square of this.
const MOST_FRAMES: usize = 1 << 14;

/// Each device takes as many clips at once as fill so many frames.
const FRAMES_PER_DEVICE: usize = 1 << 12;

/// How to transcribe.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// A run folder, one of its checkpoints, or an exported model.
    pub model: String,
    /// The default is bf16 on an accelerator, and f32 on the CPU.
    pub precision: Option<Precision>,
}

impl Options {
    /// With every default.
    pub fn new(model: &str) -> Self {
        Self { model: model.into(), precision: None }
    }
}

/// What is said in each of `files`, in their order, by greedy decoding.
///
/// A file that cannot be read, or is too long, has an error in its place and stops no other.
pub fn transcribe(
    files: &[String],
    options: &Options,
    runtime: &Runtime,
    sink: Arc<dyn Sink>,
) -> Result<Vec<Result<String>>> {
    let pretrained = Pretrained::load(&options.model, &sink)?;
    let speech = pretrained.model.speech().ok_or_else(|| {
        Error::usage(format!("{} is a model of text, not of speech", options.model))
            .with_hint("pass the folder of a run on speech, or use `tpuft generate`")
    })??;
    let mut extractor = speech.front_end.extractor()?;
    let devices = Devices::new(runtime, None, options.precision)?;
    let parameters = pretrained.model.parameters();
    let weights = devices.load(&parameters, |parameter| pretrained.weight(parameter))?;
    let decoder = Decoder { devices, pretrained: &pretrained, parameters, weights };

    let bar = sink.bar("transcribing", Unit::Count, Some(files.len() as u64));
    let mut texts = BTreeMap::new();
    let mut groups: BTreeMap<usize, Group> = BTreeMap::new();
    for (index, file) in files.iter().enumerate() {
        match read(file, speech, &mut extractor) {
            Ok((frames, values)) => {
                let length = frames.next_power_of_two().max(LEAST_FRAMES);
                let group = groups.entry(length).or_insert_with(|| decoder.group(length));
                group.clips.push(Clip { index, frames, values });
                if group.clips.len() == group.rows {
                    texts.extend(decoder.decode(group)?);
                }
            }
            Err(error) => drop(texts.insert(index, Err(error))),
        }
        bar.advance(1);
    }
    for group in groups.values_mut().filter(|group| !group.clips.is_empty()) {
        texts.extend(decoder.decode(group)?);
    }
    Ok(texts.into_values().collect())
}

/// The number of a file's frames, and their values as a cache would give them.
fn read(file: &str, speech: &Speech, extractor: &mut Extractor) -> Result<(usize, Vec<f32>)> {
    let (place, mut values) = (Location::parse(file)?, Vec::new());
    let frames = extractor.log_mel(place.read()?, MOST_FRAMES, &mut values);
    let frames = frames.map_err(|error| error.at(file))?;
    values.iter_mut().for_each(|value| *value = f16::from_f32(*value).to_f32());
    speech.normalize(&mut values);
    Ok((frames, values))
}

struct Clip {
    /// Its place among the files.
    index: usize,
    frames: usize,
    values: Vec<f32>,
}

/// Clips that wait for a batch of one size to fill.
struct Group {
    rows: usize,
    length: usize,
    clips: Vec<Clip>,
    compiled: Option<Arc<Compiled>>,
}

impl Group {
    /// There are no labels to read, but a length cannot be 0.
    fn lengths(&self) -> Lengths {
        Lengths { inputs: Some(self.length), targets: 1 }
    }

    /// Rows past the last clip are all padding.
    fn array(&self, feature: &Feature) -> HostArray {
        let shape = feature.shape(self.rows);
        match feature.name {
            FRAMES => {
                let mut values = vec![0.0; shape.elements()];
                for (row, clip) in values.chunks_mut(shape.elements() / self.rows).zip(&self.clips)
                {
                    row[..clip.values.len()].copy_from_slice(&clip.values);
                }
                HostArray::new(&shape.dims, values)
            }
            FRAME_SEGMENTS => {
                let mut ids = vec![0; shape.elements()];
                for (row, clip) in ids.chunks_mut(self.length).zip(&self.clips) {
                    row[..clip.frames].fill(1);
                }
                HostArray::new(&shape.dims, ids)
            }
            _ => HostArray::zeros(shape),
        }
    }
}

/// A model on its devices.
struct Decoder<'a> {
    devices: Devices,
    pretrained: &'a Pretrained,
    parameters: Vec<Parameter>,
    weights: Vec<DeviceArray>,
}

impl Decoder<'_> {
    fn group(&self, length: usize) -> Group {
        let rows = FRAMES_PER_DEVICE.div_ceil(length) * self.devices.layout.mesh.devices();
        Group { rows, length, clips: Vec::new(), compiled: None }
    }

    /// Empties `group`, and gives each clip's place and text.
    fn decode(&self, group: &mut Group) -> Result<Vec<(usize, Result<String>)>> {
        let features = self.pretrained.model.features(group.lengths())?;
        let compiled = match group.compiled.take() {
            Some(compiled) => compiled,
            None => self.devices.compile(self.trace(group, &features)?)?,
        };
        let upload = |feature| self.devices.upload(&group.array(feature), &Sharding::batch());
        let batch = features.iter().map(upload).collect::<Result<Vec<_>>>()?;
        let ids = compiled.run(self.weights.iter().chain(&batch).map(Arg::Keep))?[0].to_host()?;
        group.compiled = Some(compiled);

        let ids = ids.to_vec::<i32>();
        let text = |(clip, row): (Clip, &[i32])| {
            let ids: Vec<_> = row.iter().map_while(|&id| u32::try_from(id).ok()).collect();
            (clip.index, Ok(self.pretrained.tokenizer.decode(&ids)))
        };
        Ok(group.clips.drain(..).zip(ids.chunks(ids.len() / group.rows)).map(text).collect())
    }

    fn trace(&self, group: &Group, features: &[Feature]) -> Result<Program> {
        let (model, layout) = (self.pretrained.model.as_ref(), self.devices.layout);
        let graph = Graph::new(layout.is_accelerator);
        let mut program = ProgramBuilder::new(&graph);
        let declare =
            |p: &Parameter| (p.name.clone(), program.argument(p.shape(), p.sharding.clone()));
        // Compiling takes longer than most transcriptions, and as a loop the blocks compile once.
        let mode = Mode { precision: layout.precision, remat: Remat::Loop, dropout: None };
        let scope = Scope::new(self.parameters.iter().map(declare).collect(), mode);
        let batch = declare_batch(&mut program, features, group.rows);
        let length = model.longest_prediction(group.lengths())?;
        let ids = model.read(&scope, &batch).greedy(Decoding { slots: 1, length, end_id: 0 });
        program.result(ids, Sharding::replicated());
        Ok(program.finish(layout.mesh))
    }
}
