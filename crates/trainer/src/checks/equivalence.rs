//! However a step is split or scheduled, it computes the same thing.

use super::assert_close;
use super::tiny::{PACKED, Rows, Tiny, assert_all_close};
use crate::nn::{Precision, Remat};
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
