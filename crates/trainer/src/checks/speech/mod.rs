//! The Conformer transducer against what `fixtures/conformer/make.py` recorded.

mod lattice;
mod model;

use std::path::Path;

use safetensors::SafeTensors;

use super::tiny::Arrays;
use super::{assert_close, compile};
use crate::array::HostArray;
use crate::optim::Optimizer;

fn fixture(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/conformer");
    std::fs::read(folder.join(name)).unwrap()
}

/// The arrays of a file whose names start with `prefix`, without it. All are `f32`.
fn arrays(file: &str, prefix: &str) -> Arrays {
    let bytes = fixture(&format!("{file}.safetensors"));
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
    let array = |dims: &[usize], bytes: &[u8]| {
        let values = bytes.chunks(4).map(bytemuck::pod_read_unaligned::<f32>);
        HostArray::new(dims, values.collect())
    };
    tensors
        .filter_map(|(name, t)| {
            Some((name.strip_prefix(prefix)?.into(), array(t.shape(), t.data())))
        })
        .collect()
}

#[test]
fn adam_takes_pytorchs_steps() {
    let (reference, rule) = (arrays("reference", "adam/"), Optimizer::Adam.rule());
    let inputs = [reference["gradients"].clone()];
    let function = compile(&inputs, |graph, x| {
        let gradient = |step: usize| x[0].slice(0, step..step + 1).squeeze(0);
        let zeros = graph.zeros(&gradient(0).shape());
        let mut slots = [zeros; 2];
        vec![(0..x[0].dim(0)).fold(zeros, |weights, step| {
            let coefficients = rule.coefficients(step as u64).into_iter();
            let coefficients: Vec<_> =
                coefficients.map(|c| graph.scalar(zeros.dtype(), c)).collect();
            weights - rule.direction(weights, gradient(step), &mut slots, &coefficients)
        })]
    });
    assert_close("weights", &function(&inputs)[0].to_vec(), &reference["weights"].to_vec(), 1e-5);
}
