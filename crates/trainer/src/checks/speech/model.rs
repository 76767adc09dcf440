//! The whole model: against its reference, with other padding, and on other devices.

use std::sync::LazyLock;

use serde_json::{Value, json};
use tpuft_pipeline::audio::FrontEnd;

use super::{arrays, fixture};
use crate::array::HostArray;
use crate::checks::tiny::{Arrays, assert_all_close, run};
use crate::checks::{assert_close, compile};
use crate::graph::Tensor;
use crate::mesh::Sharding;
use crate::models::conformer::{Conformer, LABELS};
use crate::models::{self, Decoding, FRAME_SEGMENTS, FRAMES, Lengths, Model, NO_TOKEN, Pass};
use crate::nn::{Mode, Precision, Remat, Scope};
use crate::optim::Optimizer;
use crate::placement::Layout;
use crate::train::StepOptions;
use crate::train::step::Outcome;

/// The 41 frames become 11, which the joint network takes in pieces of 4.
const LENGTHS: Lengths = Lengths { inputs: Some(41), targets: 7 };

/// Which of the four reference clips each row holds, if any.
type Rows<'a> = &'a [Option<usize>];
const ALL: Rows = &[Some(0), Some(1), None, Some(2), Some(3)];

static MODEL: LazyLock<Conformer> = LazyLock::new(|| configured(json!({})).unwrap());

/// The fixture's model, with some fields of its configuration replaced.
fn configured(fields: Value) -> tpuft_pipeline::Result<Conformer> {
    let mut config: Value = serde_json::from_slice(&fixture("config.json")).unwrap();
    config.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    Conformer::new(config.to_string().as_bytes())
}

/// The weights and then the features, with `padding` in the frames and the labels that are not real.
fn inputs(weights: &Arrays, rows: Rows, padding: (f32, i32)) -> Vec<HostArray> {
    let reference = arrays("reference", "");
    let features = MODEL.features(LENGTHS).unwrap().into_iter().map(|feature| {
        let side =
            if [FRAMES, FRAME_SEGMENTS].contains(&feature.name) { "frames" } else { "labels" };
        let (shape, mut values) = (feature.shape(rows.len()), Vec::new());
        for (row, clip) in (1..).zip(rows) {
            let real = clip.map(|clip| &reference[&format!("{side}/{clip}")]);
            let (real, fill) = match feature.name {
                FRAMES => (real.map(HostArray::to_vec), padding.0),
                LABELS => (real.map(HostArray::to_vec), padding.1 as f32),
                _ => (real.map(|real| vec![1.0; real.shape().dims[0]]), 0.0),
            };
            values.extend(real.unwrap_or_default());
            values.resize(row * shape.elements() / rows.len(), fill);
        }
        match feature.name {
            FRAMES => HostArray::new(&shape.dims, values),
            _ => HostArray::new(&shape.dims, values.into_iter().map(|id| id as i32).collect()),
        }
    });
    MODEL.parameters().iter().map(|p| weights[&p.name].clone()).chain(features).collect()
}

fn read<'g>(model: &'g Conformer, inputs: &[Tensor<'g>]) -> Box<dyn Pass<'g> + 'g> {
    let mut inputs = inputs.iter().copied();
    let parameters = model.parameters().into_iter().map(|p| p.name).zip(&mut inputs).collect();
    let batch = model.features(LENGTHS).unwrap().iter().map(|f| f.name).zip(inputs).collect();
    let mode = Mode { precision: Precision::F32, remat: Remat::None, dropout: None };
    model.read(&Scope::new(parameters, mode), &batch)
}

fn by_name(arrays: &[HostArray]) -> Arrays {
    MODEL.parameters().into_iter().map(|p| p.name).zip(arrays.iter().cloned()).collect()
}

#[test]
fn loss_gradients_and_decoding_match_whatever_is_in_the_padding() {
    let (mut weights, length) = (arrays("model", ""), MODEL.longest_prediction(LENGTHS).unwrap());
    let clean = inputs(&weights, ALL, (0.0, 0));
    let function = compile(&clean, |_, x| {
        let pass = read(&MODEL, x);
        let (loss, ids) = (pass.loss(0.0), pass.greedy(Decoding { slots: 1, length, end_id: 0 }));
        let mean = loss.sum / loss.weight;
        [vec![ids, loss.sum, mean], mean.gradients(&x[..MODEL.parameters().len()])].concat()
    });
    let written = |ids: &HostArray| -> Vec<Vec<f32>> {
        let real =
            |row: &[i32]| row.iter().filter(|&&id| id != NO_TOKEN).map(|&id| id as f32).collect();
        ids.to_vec().chunks(length).map(real).collect()
    };

    // The reference took each clip alone, with no padding.
    let (results, reference) = (function(&clean), arrays("reference", ""));
    assert_close("loss", &results[2].to_vec(), &reference["loss"].to_vec(), 1e-5);
    assert_all_close(&by_name(&results[3..]), &arrays("reference", "gradient/"), 1e-3);
    let greedy = |clip: usize| reference[&format!("greedy/{clip}")].to_vec();
    let expected: Vec<Vec<f32>> = ALL.iter().map(|clip| clip.map_or(Vec::new(), greedy)).collect();
    assert_eq!(written(&results[0]), expected);

    for noise in [(3.5, 5), (f32::NAN, 1 << 20), (f32::INFINITY, -1)] {
        assert!(function(&inputs(&weights, ALL, noise)) == results, "{noise:?}");
    }
    let alone = |row: usize| {
        let rows: Vec<_> = (0..ALL.len()).map(|other| ALL[row].filter(|_| other == row)).collect();
        let results = function(&inputs(&weights, &rows, (0.0, 0)));
        assert_eq!(written(&results[0])[row], expected[row]);
        results[1].to_vec::<f32>()[0]
    };
    assert_close("sum", &[(0..ALL.len()).map(alone).sum()], &results[1].to_vec(), 1e-6);

    // A model that never takes the blank writes ten labels for each real frame, and stops.
    let bias = (0..8).map(|id| if id == 3 { 1e3_f32 } else { 0.0 }).collect();
    weights.insert("joint.output.bias".into(), HostArray::new(&[8], bias));
    let endless = written(&function(&inputs(&weights, ALL, (0.0, 0)))[0]);
    assert_eq!(endless, [100, 40, 0, 10, 60].map(|count| vec![3.0; count]));
}

#[test]
fn frames_of_a_cache_with_other_statistics_are_corrected() {
    static CORRECTING: LazyLock<Conformer> = LazyLock::new(|| {
        let speech = |mean: f32, std: f32| json!({"front_end": FrontEnd::default(), "mean": vec![mean; 80], "std": vec![std; 80]});
        let mut model = configured(json!({"speech": speech(-6.0, 2.0)})).unwrap();
        let mut other = speech(-3.0, 4.0);
        model.expect_frames_of(&serde_json::from_value(other.clone()).unwrap()).unwrap();
        other["front_end"]["hop"] = 80.into();
        let error = model.expect_frames_of(&serde_json::from_value(other).unwrap()).unwrap_err();
        assert!(error.to_string().contains("hop: 80"), "{error}");
        model
    });
    let weights = arrays("model", "");
    let mut inputs = inputs(&weights, ALL, (0.0, 0));
    let frames = &mut inputs[weights.len()];
    let renormalised = frames.to_vec().into_iter().map(|x: f32| (x * 2.0 - 6.0 + 3.0) / 4.0);
    *frames = HostArray::new(&frames.shape().dims, renormalised.collect());
    let function = compile(&inputs, |_, x| {
        let loss = read(&CORRECTING, x).loss(0.0);
        vec![loss.sum / loss.weight]
    });
    let expected = arrays("reference", "")["loss"].to_vec();
    assert_close("loss", &function(&inputs)[0].to_vec(), &expected, 1e-5);
}

/// The loss and the gradients of a training step with dropout, on uneven rows.
fn step(layout: Layout, microbatches: usize, remat: Remat) -> (f32, Arrays) {
    let rows = [Some(0), Some(1), None, Some(2), Some(3), Some(0), None, Some(1)];
    let options = StepOptions {
        batch_size: Some(rows.len()),
        microbatches: Some(microbatches),
        remat: Some(remat),
        optimizer: Some(Optimizer::Sgd),
        ..StepOptions::default()
    };
    let (step, before) = (options.resolve(&*MODEL, LENGTHS, layout).unwrap(), arrays("model", ""));
    let shardings = step.trained.iter().map(|parameter| parameter.sharding.clone());
    let shardings = shardings.chain(std::iter::repeat(Sharding::batch()));
    let arguments = inputs(&before, &rows, (0.0, 0)).into_iter().zip(shardings);
    let arguments: Vec<_> = arguments.chain(step.controls(5, 1, 1.0, false)).collect();
    let mut results = run(&step.trace(), &arguments);
    let loss = Outcome::read(&results.pop().unwrap()).loss as f32;
    let change = |(name, after): (String, HostArray)| {
        let pairs = before[&name].to_vec::<f32>().into_iter().zip(after.to_vec::<f32>());
        (name, HostArray::new(&after.shape().dims, pairs.map(|(old, new)| old - new).collect()))
    };
    (loss, by_name(&results).into_iter().map(change).collect())
}

#[test]
fn meshes_microbatches_and_an_accelerators_program_agree_with_dropout_on() {
    let cpu = |mesh: &str| Layout {
        mesh: mesh.parse().unwrap(),
        is_accelerator: false,
        precision: Precision::F32,
    };
    let (loss, gradients) = step(cpu("data=1"), 1, Remat::None);
    let split = step(cpu("data=2,fsdp=2,model=2"), 2, Remat::Loop);
    assert_close("loss", &[split.0], &[loss], 1e-5);
    assert_all_close(&split.1, &gradients, 1e-3);

    let accelerator = Layout { is_accelerator: true, precision: Precision::Bf16, ..cpu("data=1") };
    let rounded = step(accelerator, 1, Remat::FeedForward);
    assert_close("loss", &[rounded.0], &[loss], 0.02);
    assert_all_close(&rounded.1, &gradients, 0.15);
}

#[test]
fn a_configuration_that_cannot_work_is_refused_by_field() {
    let short = json!({"front_end": FrontEnd::default(), "mean": [0.0], "std": [1.0]});
    for (field, value) in [
        ("vocab_size", json!(1)),
        ("layers", json!(0)),
        ("heads", json!(3)),
        ("kernel", json!(4)),
        ("joint_frames", json!(0)),
        ("speech", short),
    ] {
        let error = configured(json!({ field: value })).err().unwrap();
        assert!(error.to_string().contains(field) && error.hint().is_some(), "{error}");
    }
}

/// `tpuft bench` traces a step at the mean lengths of a bucket, which may be anything.
#[test]
fn the_presets_have_their_sizes_and_trace_at_any_length() {
    for (name, size) in [("conformer-small", 9_690_336), ("conformer-tiny", 394_368)] {
        let model =
            models::architecture(name, std::sync::Arc::new(tpuft_pipeline::progress::Silent))
                .unwrap();
        assert_eq!(model.parameters().iter().map(|p| p.shape().elements()).sum::<usize>(), size);
        for (frames, is_accelerator) in [(1, false), (2, true), (67, false)] {
            let layout = Layout::new(1, is_accelerator, None, None).unwrap();
            let lengths = Lengths { inputs: Some(frames), targets: 1 };
            let options = StepOptions { remat: Some(Remat::Loop), ..StepOptions::default() };
            assert!(options.resolve(model.as_ref(), lengths, layout).unwrap().trace().flops > 0.0);
        }
    }
}
