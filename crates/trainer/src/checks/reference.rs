//! The text models and the optimizers against what transformers, optax and PyTorch computed.

use super::assert_close;
use super::tiny::{Arrays, PACKED, Rows, Tiny, UNPACKED, assert_all_close, run};
use crate::array::HostArray;
use crate::eval::program::Scoring;
use crate::models::{self, Decoding, NO_TOKEN};
use crate::nn::Remat;
use crate::optim::Optimizer;
use crate::placement::Layout;
use crate::train::step::Step;

const VERSIONS: [&str; 2] = ["t5/v1_0", "t5/v1_1"];
const GPT2: &str = "gpt2/tiny";

#[test]
fn logits_loss_and_every_gradient_match_packed_or_not() {
    for tiny in VERSIONS.into_iter().chain([GPT2]).map(Tiny::load) {
        for rows in [UNPACKED, PACKED] {
            let (logits, loss, gradients) = tiny.differentiate(rows);
            let logits = tiny.real_logits(rows, &logits);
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
fn ten_steps_of_gpt2_match_on_one_device_and_looped_on_a_mesh() {
    let tiny = Tiny::load(GPT2);
    // A bias on the keys changes no softmax, so Adam moves it by nothing but rounding errors.
    let without_key_bias = |mut weights: Arrays| {
        for (_, bias) in weights.iter_mut().filter(|(name, _)| name.ends_with("c_attn.bias")) {
            let mut values = bias.to_vec::<f32>();
            values[16..32].fill(0.0);
            *bias = HostArray::new(&[48], values);
        }
        weights
    };
    let expected = without_key_bias(tiny.expected("adamw/"));
    for (mesh, remat) in [("data=1", Remat::None), ("fsdp=2,model=2", Remat::Loop)] {
        let (rule, mesh) = (Optimizer::AdamW.rule(), mesh.parse().unwrap());
        let step = Step { rule, weight_decay: 0.1, mesh, remat, ..tiny.step(PACKED) };
        assert_all_close(&without_key_bias(tiny.train(&step, PACKED).1), &expected, 2e-4);
    }
}

#[test]
fn adapters_have_the_loss_and_gradients_of_peft() {
    let mut tiny = Tiny::load(GPT2);
    tiny.weights.extend(tiny.expected("lora/"));
    tiny.model = models::with_lora(tiny.model, Some(2)).unwrap();
    let (_, loss, gradients) = tiny.differentiate(PACKED);
    assert_close("loss", &[loss], &tiny.reference["lora_loss"].to_vec(), 1e-6);
    assert_all_close(&gradients, &tiny.expected("lora_gradient/"), 1e-4);
}

#[test]
fn an_example_does_not_feel_the_one_that_shares_its_row() {
    for mut tiny in [VERSIONS[0], GPT2].map(Tiny::load) {
        // The third example becomes a changed copy of the first.
        tiny.examples[2] = tiny.examples[0].clone().map(|ids| vec![7; ids.len()]);
        let rows: Rows = &[&[0, 1], &[2, 1], &[1]];
        let logits = tiny.real_logits(rows, &tiny.differentiate(rows).0);
        let [first, second] = [0, 1].map(|i| tiny.examples[i][1].len() * tiny.model.vocab_size());
        let (before, rest) = logits[first..].split_at(second);
        let (after, alone) = rest[first..].split_at(second);
        assert_close("beside another", after, before, 1e-6);
        assert_close("alone", alone, before, 1e-5);
    }
}

#[test]
fn each_gpt2_has_its_known_size() {
    for (width, layers, heads, size) in [
        (768, 6, 12, 81_912_576),
        (768, 12, 12, 124_439_808),
        (1024, 24, 16, 354_823_168),
        (1280, 36, 20, 774_030_080),
        (1600, 48, 25, 1_557_611_200),
    ] {
        let config = serde_json::json!({
            "model_type": "gpt2", "n_embd": width, "n_layer": layers, "n_head": heads
        });
        let model = models::from_config(config.to_string().as_bytes(), None).unwrap();
        assert_eq!(model.parameters().iter().map(|p| p.shape().elements()).sum::<usize>(), size);
    }
}

#[test]
fn t5_small_has_its_known_size() {
    let config = br#"{"model_type": "t5", "vocab_size": 32128, "d_model": 512, "d_kv": 64,
        "d_ff": 2048, "num_heads": 8, "num_layers": 6}"#;
    let parameters = models::from_config(config, None).unwrap().parameters();
    let slots = parameters.iter().flat_map(|p| Optimizer::Adafactor.rule().slots(p));
    assert_eq!(parameters.len(), 131);
    assert_eq!(parameters.iter().map(|p| p.shape().elements()).sum::<usize>(), 60_506_624);
    assert_eq!(slots.map(|slot| slot.shape().elements()).sum::<usize>(), 184_704);
}
