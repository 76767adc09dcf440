//! T5 and the optimizers against what transformers, optax and PyTorch computed.

use super::assert_close;
use super::tiny::{PACKED, Rows, TARGETS, Tiny, UNPACKED, assert_all_close, run};
use crate::eval::program::{Decoding, Scoring};
use crate::models::NO_TOKEN;
use crate::optim::Optimizer;
use crate::placement::Layout;
use crate::train::step::Step;

const VERSIONS: [&str; 2] = ["v1_0", "v1_1"];

/// The logits at positions that hold a target, in row order.
fn real_logits(tiny: &Tiny, rows: Rows, logits: &[f32]) -> Vec<f32> {
    let vocabulary = tiny.model.vocab_size();
    let real = |(row, logits): (&&[usize], &[f32])| {
        let targets: usize = row.iter().map(|&example| tiny.examples[example][1].len()).sum();
        logits[..targets * vocabulary].to_vec()
    };
    rows.iter().zip(logits.chunks(TARGETS * vocabulary)).flat_map(real).collect()
}

#[test]
fn logits_loss_and_every_gradient_match_packed_or_not() {
    for tiny in VERSIONS.map(Tiny::load) {
        for rows in [UNPACKED, PACKED] {
            let (logits, loss, gradients) = tiny.differentiate(rows);
            let logits = real_logits(&tiny, rows, &logits);
            assert_close("logits", &logits, &tiny.reference["logits"].to_vec(), 1e-5);
            assert_close("loss", &[loss], &tiny.reference["loss"].to_vec(), 1e-6);
            assert_all_close(&gradients, &tiny.expected("gradient/"), 1e-4);
        }
    }
}

#[test]
fn ten_steps_of_each_optimizer_match() {
    for tiny in VERSIONS.map(Tiny::load) {
        let step = || tiny.step(PACKED);
        for (name, step) in [
            ("adafactor/", step()),
            ("adamw/", Step { rule: Optimizer::AdamW.rule(), weight_decay: 0.1, ..step() }),
            ("sgd/", Step { rule: Optimizer::Sgd.rule(), clip_norm: Some(0.5), ..step() }),
        ] {
            assert_all_close(&tiny.train(&step, PACKED).1, &tiny.expected(name), 2e-4);
        }
    }
}

#[test]
fn cached_greedy_decoding_matches_on_a_mesh() {
    for (version, mesh) in VERSIONS.into_iter().zip(["data=1", "fsdp=2,model=2"]) {
        let mut tiny = Tiny::load(version);
        tiny.weights = tiny.expected("adamw/");
        let (step, (slots, length)) = (tiny.step(PACKED), (3, 12));
        let scoring = Scoring {
            model: step.model,
            parameters: &step.trained,
            features: &step.features,
            layout: Layout {
                mesh: mesh.parse().unwrap(),
                is_accelerator: false,
                precision: step.precision,
            },
            batch_size: PACKED.len(),
            decoding: Some(Decoding { slots, length, end_id: 1 }),
        };
        let tokens = run(&scoring.trace(), &tiny.arguments(&step, PACKED))[1].to_vec::<i32>();
        for (slot, tokens) in tokens.chunks(length).enumerate() {
            let mut expected = if slot < 4 { tiny.ids("greedy", slot) } else { Vec::new() };
            expected.retain(|&id| id != 1);
            expected.resize(length, NO_TOKEN);
            assert_eq!(tokens, expected, "{version}, slot {slot}");
        }
    }
}

#[test]
fn an_example_does_not_feel_the_one_that_shares_its_row() {
    let mut tiny = Tiny::load("v1_0");
    let second = |tiny: &Tiny, rows: Rows| {
        let logits = real_logits(tiny, rows, &tiny.differentiate(rows).0);
        logits[logits.len() - tiny.reference["targets"].shape().dims[1] * 48..].to_vec()
    };
    let (alone, before) = (second(&tiny, &[&[1]]), second(&tiny, &[&[0, 1]]));
    tiny.examples[0].iter_mut().for_each(|ids| ids.fill(7));
    assert_eq!(second(&tiny, &[&[0, 1]]), before);
    assert_close("logits", &before, &alone, 1e-5);
}

#[test]
fn t5_small_has_its_known_size() {
    let config = br#"{"model_type": "t5", "vocab_size": 32128, "d_model": 512, "d_kv": 64,
        "d_ff": 2048, "num_heads": 8, "num_layers": 6}"#;
    let parameters = crate::models::from_config(config, None).unwrap().parameters();
    let slots = parameters.iter().flat_map(|p| Optimizer::Adafactor.rule().slots(p));
    assert_eq!(parameters.len(), 131);
    assert_eq!(parameters.iter().map(|p| p.shape().elements()).sum::<usize>(), 60_506_624);
    assert_eq!(slots.map(|slot| slot.shape().elements()).sum::<usize>(), 184_704);
}
