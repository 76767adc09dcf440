//! What to change when a step does not fit in device memory.

use tpuft_pipeline::Error;

use super::step::Step;
use crate::mesh::Axis;
use crate::nn::{Parameter, Precision, Remat};
use crate::runtime::is_out_of_memory;

/// Above this share of a device's memory, the model's own state is what has to shrink.
const STATE_SHARE: f64 = 0.5;

/// The changes that would help, the most promising first. `capacity` is one device's memory.
pub(super) fn to_fit(step: &Step, capacity: Option<u64>) -> String {
    let mesh = step.mesh;
    let mut changes = Vec::new();
    let rows = step.batch_size / mesh.batch_ways();
    if let Some(more) = (step.microbatches + 1..=rows).find(|&parts| rows.is_multiple_of(parts)) {
        changes.push(format!("--microbatches {more} or more (the same update, made in parts)"));
    }
    if matches!(step.remat, Remat::None | Remat::FeedForward) {
        changes.push("--remat layers (recomputes activations instead of keeping them)".into());
    }
    if step.precision == Precision::F32 {
        changes.push("--dtype bf16".into());
    }

    let state_is_large = capacity.is_some_and(|all| state_bytes(step) > all as f64 * STATE_SHARE);
    let split_state = match (mesh.size(Axis::Data), mesh.size(Axis::Model)) {
        (1, _) => "more devices, with a larger fsdp or model axis in --mesh".to_owned(),
        (_, 1) => format!("--mesh fsdp={} (splits the weights)", mesh.batch_ways()),
        (_, model) => {
            format!("--mesh fsdp={},model={model} (splits the weights)", mesh.batch_ways())
        }
    };
    changes.insert(if state_is_large { 0 } else { changes.len() }, split_state);
    format!("try {}", changes.join(", or "))
}

/// Says what to change, if `error` is `step` running out of memory.
pub(super) fn for_step(error: Error, step: &Step) -> Error {
    match is_out_of_memory(&error) && error.hint().is_none() {
        true => error.with_hint(to_fit(step, None)),
        false => error,
    }
}

/// Gives an evaluation that ran out of memory a hint of its own: its cache of keys and values grows
/// with the rows, the examples in each, and the targets' length.
pub(super) fn for_evaluation(error: Error) -> Error {
    if !is_out_of_memory(&error) {
        return error;
    }
    error.with_hint(
        "try more --microbatches, a cache with a shorter --targets-length, or --eval-every 0",
    )
}

/// One device's share of the parameters, their gradients and the optimizer's slots.
fn state_bytes(step: &Step) -> f64 {
    let share = |tensor: &Parameter| {
        let tile = tensor.sharding.tile(&step.mesh, &tensor.dims, 0);
        tile.iter().map(|range| range.len() as f64).product::<f64>() * size_of::<f32>() as f64
    };
    let slots = step.slots();
    [&step.trained, &step.trained, &step.frozen, &slots].into_iter().flatten().map(share).sum()
}
