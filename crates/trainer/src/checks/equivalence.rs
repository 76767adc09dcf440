//! However a step is split or scheduled, it computes the same thing.

use super::tiny::{PACKED, Rows, Tiny, assert_all_close};
use super::{assert_close, compile};
use crate::array::HostArray;
use crate::nn::{
    KeysAndValues, Mode, Precision, Remat, Scope, attend, attend_causally, causal, same_segment,
};
use crate::train::step::Step;

/// Rows with from none to 19 targets, so that a mean of means would be far off.
const UNEVEN: Rows = &[&[0], &[1], &[0, 1, 2], &[3], &[], &[2, 3], &[0], &[1, 3]];

#[test]
fn meshes_microbatches_and_rematerialization_agree_with_dropout_on() {
    let tiny = Tiny::load("t5/v1_0");
    let plain = || Step { dropout: 0.1, ..tiny.step(UNEVEN) };
    let (losses, weights) = tiny.train(&plain(), UNEVEN);
    assert_ne!(losses, tiny.train(&tiny.step(UNEVEN), UNEVEN).0, "dropout did nothing");
    for (mesh, microbatches, remat) in [
        ("data=8", 1, Remat::None),
        ("data=2,fsdp=2,model=2", 1, Remat::None),
        ("data=1", 4, Remat::FeedForward),
        ("data=1", 1, Remat::Layers),
        ("fsdp=2,model=2", 2, Remat::Loop),
    ] {
        let step = Step { mesh: mesh.parse().unwrap(), microbatches, remat, ..plain() };
        let other = tiny.train(&step, UNEVEN);
        assert_close(&format!("{mesh}, {microbatches}, {remat}"), &other.0, &losses, 1e-5);
        assert_all_close(&other.1, &weights, 2e-4);
    }
}

/// The last piece is short, and examples of 90 tokens straddle the others.
#[test]
fn causal_attention_in_pieces_has_the_values_and_gradients_of_the_whole() {
    let dims = [2, 300, 2, 4];
    let values =
        |n: usize| (0..4800).map(|i| ((i * i + n * i) % 101) as f32 / 50.0 - 1.0).collect();
    let inputs = [1, 2, 3].map(|n| HostArray::new(&dims, values(n)));
    let function = compile(&inputs, |graph, x| {
        let mode = Mode { precision: Precision::F32, remat: Remat::None, dropout: None };
        let (scope, segments) = (Scope::new([].into(), mode), graph.iota(&dims[..2], 1) / 90);
        let mask = causal(same_segment(segments, segments));
        let memory = KeysAndValues { keys: x[1], values: x[2] };
        [attend_causally(&scope, x[0], memory, mask), attend(&scope, x[0], memory, None, mask)]
            .map(|y| [vec![y], y.sin().sum_all().gradients(x)].concat())
            .concat()
    });
    let results: Vec<Vec<f32>> = function(&inputs).iter().map(HostArray::to_vec).collect();
    for (number, name) in ["result", "queries", "keys", "values"].into_iter().enumerate() {
        assert_close(name, &results[number], &results[4 + number], 1e-5);
    }
}

#[test]
fn bf16_tracks_f32() {
    let tiny = Tiny::load("t5/v1_1");
    let (exact, _) = tiny.train(&tiny.step(PACKED), PACKED);
    let (rounded, _) =
        tiny.train(&Step { precision: Precision::Bf16, ..tiny.step(PACKED) }, PACKED);
    assert!(exact[9] < 0.8 * exact[0] && rounded != exact, "{exact:?}");
    assert_close("loss", &rounded, &exact, 0.01);
}

#[test]
fn frozen_parameters_keep_their_bits() {
    let tiny = Tiny::load("t5/v1_0");
    let is_frozen = |name: &str| name.starts_with("encoder.");
    let (frozen, trained) = tiny.model.parameters().into_iter().partition(|p| is_frozen(&p.name));
    for (name, array) in tiny.train(&Step { trained, frozen, ..tiny.step(PACKED) }, PACKED).1 {
        assert_eq!(array == tiny.weights[&name], is_frozen(&name), "{name}");
    }
}
