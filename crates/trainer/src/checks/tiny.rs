//! The tiny models in `fixtures/t5` and `fixtures/gpt2`, and the means to run them on their reference batch.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use safetensors::SafeTensors;

use super::assert_close;
use crate::array::{DType, HostArray, Shape};
use crate::graph::{Graph, Program, ProgramBuilder};
use crate::mesh::{Mesh, Sharding};
use crate::models::{self, Lengths, Model, declare_batch};
use crate::nn::{Mode, Precision, Remat, Scope};
use crate::optim::Adafactor;
use crate::runtime::{Arg, Runtime};
use crate::train::step::{Outcome, Step};

// As in each of their make.py.
pub(super) const RATE: f64 = 0.02;
const Z_LOSS: f64 = 0.01;
const LEAST_FACTORED: usize = 16;

const INPUTS: usize = 40;
const TARGETS: usize = 24;

/// Which of the four reference examples each row holds.
pub(super) type Rows<'a> = &'a [&'a [usize]];
pub(super) const UNPACKED: Rows = &[&[0], &[1], &[2], &[3]];
pub(super) const PACKED: Rows = &[&[0, 1, 2], &[3]];

pub(super) type Arrays = BTreeMap<String, HostArray>;

pub(super) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(name)
}

fn read(name: &str) -> Arrays {
    let bytes = std::fs::read(fixture(name)).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
    let array = |dims, data: &[u8]| HostArray::from_bytes(dims, data.to_vec().into());
    tensors.map(|(name, t)| (name, array(Shape::new(DType::F32, t.shape()), t.data()))).collect()
}

pub(super) struct Tiny {
    pub model: Box<dyn Model>,
    pub weights: Arrays,
    pub reference: Arrays,
    /// Each example's inputs and targets. A language model's inputs are those of its decoder.
    pub examples: Vec<[Vec<i32>; 2]>,
    has_encoder: bool,
}

impl Tiny {
    pub(super) fn load(version: &str) -> Self {
        let config = std::fs::read(fixture(&format!("{version}/config.json"))).unwrap();
        let mut tiny = Self {
            model: models::from_config(&config, None).unwrap(),
            weights: read(&format!("{version}/model.safetensors")),
            reference: read(&format!("{version}/reference.safetensors")),
            examples: Vec::new(),
            has_encoder: version.starts_with("t5"),
        };
        tiny.examples = (0..4).map(|i| [tiny.ids("inputs", i), tiny.ids("targets", i)]).collect();
        tiny
    }

    /// A row of a reference array of ids, without its padding.
    pub(super) fn ids(&self, name: &str, row: usize) -> Vec<i32> {
        let array = &self.reference[name];
        let width = array.shape().dims[1];
        let ids = array.to_vec::<f32>().into_iter().skip(row * width).take(width);
        let padding = if self.has_encoder { 0 } else { -1 };
        ids.map(|id| id as i32).filter(|&id| id != padding).collect()
    }

    /// The reference arrays whose names start with `prefix`, without it.
    pub(super) fn expected(&self, prefix: &str) -> Arrays {
        let strip = |(name, array): (&String, &HostArray)| {
            Some((name.strip_prefix(prefix)?.to_owned(), array.clone()))
        };
        self.reference.iter().filter_map(strip).collect()
    }

    /// Adafactor in `f32` on one device, without dropout.
    pub(super) fn step(&self, rows: Rows) -> Step<'_> {
        let lengths = Lengths { inputs: self.has_encoder.then_some(INPUTS), targets: TARGETS };
        let parameters = self.model.parameters().into_iter();
        let (frozen, trained) = parameters.partition(|p| self.model.is_frozen(&p.name));
        Step {
            model: self.model.as_ref(),
            rule: Box::new(Adafactor { least_factored: LEAST_FACTORED }),
            trained,
            frozen,
            features: self.model.features(lengths).unwrap(),
            mesh: Mesh::data_parallel(1),
            is_accelerator: false,
            batch_size: rows.len(),
            microbatches: 1,
            precision: Precision::F32,
            remat: Remat::None,
            dropout: 0.0,
            z_loss: Z_LOSS,
            weight_decay: 0.0,
            clip_norm: None,
        }
    }

    /// The parameters and then the features that `step` takes, with their shardings.
    pub(super) fn arguments(&self, step: &Step, rows: Rows) -> Vec<(HostArray, Sharding)> {
        let parameters = step.trained.iter().chain(&step.frozen);
        let parameters = parameters.map(|p| (self.weights[&p.name].clone(), p.sharding.clone()));
        let features = step.features.iter().map(|feature| {
            let side =
                usize::from(feature.name.starts_with("decoder") && !feature.name.contains("input"));
            let mut values = Vec::new();
            for (row, examples) in rows.iter().enumerate() {
                for (segment, &example) in (1..).zip(*examples) {
                    values.extend((0..).zip(&self.examples[example][side]).map(
                        |(position, &id)| match feature.name {
                            name if name.ends_with("tokens") => id,
                            name if name.ends_with("segment_ids") => segment,
                            name if name.ends_with("positions") => position,
                            _ => 1,
                        },
                    ));
                }
                values.resize((row + 1) * feature.length, 0);
            }
            (HostArray::new(&[rows.len(), feature.length], values), Sharding::batch())
        });
        parameters.chain(features).collect()
    }

    /// The logits of every position, the mean loss, and the gradients.
    pub(super) fn differentiate(&self, rows: Rows) -> (Vec<f32>, f32, Arrays) {
        let (step, graph) = (self.step(rows), Graph::default());
        let mut program = ProgramBuilder::new(&graph);
        let all = step.parameters();
        let declared: Vec<_> =
            all.iter().map(|p| program.argument(p.shape(), p.sharding.clone())).collect();
        let names = || all.iter().map(|parameter| parameter.name.clone());
        let (parameters, trained) =
            (names().zip(declared.clone()).collect(), &declared[..step.trained.len()]);
        let batch = declare_batch(&mut program, &step.features, rows.len());
        let keys = graph.vector(vec![0_u32; rows.len()]);
        let (loss, gradients) = step.mean_gradients(&parameters, trained, &batch, keys);
        let mode = Mode { precision: step.precision, remat: step.remat, dropout: None };
        let logits = self.model.read(&Scope::new(parameters, mode), &batch).logits();
        for result in [vec![logits, loss], gradients].concat() {
            program.result(result, Sharding::replicated());
        }
        let mut results = run(&program.finish(step.mesh), &self.arguments(&step, rows));
        let gradients = names().zip(results.split_off(2)).collect();
        (results[0].to_vec(), results[1].to_vec()[0], gradients)
    }

    /// Of the logits of every position, those that have a target, in row order.
    pub(super) fn real_logits(&self, rows: Rows, logits: &[f32]) -> Vec<f32> {
        let vocabulary = self.model.vocab_size();
        let real = |(row, logits): (&&[usize], &[f32])| {
            let targets: usize = row.iter().map(|&example| self.examples[example][1].len()).sum();
            logits[..targets * vocabulary].to_vec()
        };
        rows.iter().zip(logits.chunks(TARGETS * vocabulary)).flat_map(real).collect()
    }

    /// Ten steps on the same batch: each one's loss, and the weights after the last.
    pub(super) fn train(&self, step: &Step, rows: Rows) -> (Vec<f32>, Arrays) {
        let (program, runtime) = (step.trace(), Runtime::cpu(step.mesh.devices()));
        let executable = runtime.compile(&program.text, &step.mesh).unwrap();
        let upload = |(array, sharding): (HostArray, Sharding)| {
            runtime.upload(&array, &step.mesh, &sharding).unwrap()
        };
        let mut state: Vec<_> = self.arguments(step, rows).into_iter().map(upload).collect();
        let features = state.split_off(state.len() - step.features.len());
        state.extend(
            step.slots().into_iter().map(|s| upload((HostArray::zeros(s.shape()), s.sharding))),
        );

        let mut losses = Vec::new();
        for number in 1..=10 {
            let controls = step.controls(5, number, RATE, false).map(upload);
            let kept = features.iter().chain(&controls).map(Arg::Keep);
            let arguments = state.into_iter().map(Arg::Donate).chain(kept).collect();
            state = executable.run(arguments, &program.results).unwrap();
            losses.push(Outcome::read(&state.pop().unwrap().to_host().unwrap()).loss as f32);
        }
        let names = step.trained.iter().chain(&step.frozen).map(|p| p.name.clone());
        (losses, names.zip(state.iter().map(|array| array.to_host().unwrap())).collect())
    }
}

/// Compiles a program and runs it once.
pub(super) fn run(program: &Program, arguments: &[(HostArray, Sharding)]) -> Vec<HostArray> {
    let runtime = Runtime::cpu(program.mesh.devices());
    let upload =
        |(array, sharding): &(_, _)| runtime.upload(array, &program.mesh, sharding).unwrap();
    let arguments = arguments.iter().map(upload).map(Arg::Donate).collect();
    let executable = runtime.compile(&program.text, &program.mesh).unwrap();
    let results = executable.run(arguments, &program.results).unwrap();
    results.iter().map(|result| result.to_host().unwrap()).collect()
}

#[track_caller]
pub(super) fn assert_all_close(actual: &Arrays, expected: &Arrays, tolerance: f32) {
    assert_eq!(Vec::from_iter(actual.keys()), Vec::from_iter(expected.keys()));
    for (name, array) in actual {
        assert_eq!(array.shape(), expected[name].shape(), "{name}");
        assert_close(name, &array.to_vec(), &expected[name].to_vec(), tolerance);
    }
}
