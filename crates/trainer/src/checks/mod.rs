//! Tests that trace a program and run it on the CPU plugin, so they span several modules.

mod dropout;
mod equivalence;
mod gradients;
mod reference;
mod speech;
mod tiny;

use crate::array::HostArray;
use crate::graph::{Graph, ProgramBuilder, Tensor};
use crate::mesh::{Mesh, Sharding};
use crate::runtime::{Arg, Runtime};

/// Traces `body` for inputs shaped like `examples`, and gives it as a function on one device.
fn compile(
    examples: &[HostArray],
    body: impl for<'g> FnOnce(&'g Graph, &[Tensor<'g>]) -> Vec<Tensor<'g>>,
) -> impl Fn(&[HostArray]) -> Vec<HostArray> {
    let (graph, mesh, whole) = (Graph::default(), Mesh::data_parallel(1), Sharding::replicated());
    let mut program = ProgramBuilder::new(&graph);
    let inputs = examples.iter().map(|x| program.argument(x.shape().clone(), whole.clone()));
    for result in body(&graph, &inputs.collect::<Vec<_>>()) {
        program.result(result, whole.clone());
    }
    let (program, runtime) = (program.finish(mesh), Runtime::cpu(1));
    let executable = runtime.compile(&program.text, &mesh).unwrap();
    move |inputs| {
        let upload = |x| Arg::Donate(runtime.upload(x, &mesh, &whole).unwrap());
        let results = executable.run(inputs.iter().map(upload).collect(), &program.results);
        results.unwrap().iter().map(|result| result.to_host().unwrap()).collect()
    }
}

/// Checks that no element is further from its expected value than `tolerance` times the largest.
#[track_caller]
fn assert_close(what: &str, actual: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    let scale = expected.iter().fold(1e-6_f32, |scale, value| scale.max(value.abs()));
    for (index, (a, e)) in actual.iter().zip(expected).enumerate() {
        assert!((a - e).abs() <= tolerance * scale, "{what}[{index}] is {a}, not {e}");
    }
}
