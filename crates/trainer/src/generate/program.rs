//! The two programs of generation: one reads a batch's prompts, and one takes a step.
//!
//! The loop over steps is the host's, which is what lets it stream, search and stop at a string.
//! The cache stays on the devices, and each step writes into it in place.

use crate::array::{DType, Shape};
use crate::graph::{Graph, Program, ProgramBuilder, Tensor};
use crate::mesh::{Axis, Sharding};
use crate::models::{Memory, TextModel};
use crate::nn::{Parameter, Scope};
use crate::placement::Layout;

/// The sizes that the programs are traced for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub rows: usize,
    /// The sequences of each row.
    pub beams: usize,
    /// The most tokens in a prompt's context, and the most after it.
    pub context: usize,
    pub length: usize,
}

pub(crate) struct Programs {
    /// From the parameters, and the contexts' tokens and segments: the memory.
    pub begin: Program,
    /// From the parameters, the memory, the token's number, each sequence's last token and with
    /// beams the sequence of its row that it goes on from: the cache again, and scores
    /// `[sequences, vocabulary]` on every host. Those are logits, or with beams log probabilities.
    pub step: Program,
    /// How many tensors of the memory come before the cache.
    pub fixed: usize,
}

impl Programs {
    pub(crate) fn trace(
        model: &dyn TextModel,
        parameters: &[Parameter],
        layout: Layout,
        Sizes { rows, beams, context, length }: Sizes,
    ) -> Self {
        let ids = |dims: &[usize]| Shape::new(DType::I32, dims);
        let graph = Graph::new(layout.is_accelerator);
        let mut program = ProgramBuilder::new(&graph);
        let scope = Scope::for_inference(&mut program, parameters, layout.precision);
        let [tokens, segments] =
            [(); 2].map(|()| program.argument(ids(&[rows, context]), Sharding::batch()));
        let memory = model.begin(&scope, tokens, segments, beams, length);
        for &tensor in memory.fixed.iter().chain(&memory.cache) {
            program.result(tensor, sharding_of(tensor, layout));
        }
        let (begin, fixed) = (program.finish(layout.mesh), memory.fixed.len());

        let graph = Graph::new(layout.is_accelerator);
        let mut program = ProgramBuilder::new(&graph);
        let scope = Scope::for_inference(&mut program, parameters, layout.precision);
        let declare = |(shape, sharding)| program.argument(shape, sharding);
        let mut held: Vec<_> = begin.results.iter().cloned().map(declare).collect();
        let before = held.split_off(fixed);
        let index = program.argument(ids(&[]), Sharding::replicated());
        let tokens = program.argument(ids(&[rows * beams]), Sharding::batch());
        let mut memory = Memory { fixed: held, cache: before.clone() };
        if beams > 1 {
            let parents = program.argument(ids(&[rows * beams]), Sharding::batch());
            memory.cache = before.iter().map(|&part| follow(part, parents, beams)).collect();
        }
        let logits = model.step(&scope, &mut memory, tokens, index);
        before.into_iter().zip(memory.cache).for_each(|(old, new)| program.update(old, new));
        program
            .result(if beams > 1 { log_softmax(logits) } else { logits }, Sharding::replicated());
        Self { begin, step: program.finish(layout.mesh), fixed }
    }
}

/// Keys and values are also split by head, where the mesh divides those.
fn sharding_of(tensor: Tensor, layout: Layout) -> Sharding {
    match tensor.dims()[..] {
        [_, heads, _, _] if heads.is_multiple_of(layout.mesh.size(Axis::Model)) => {
            Sharding::new(&[&[Axis::Data, Axis::Fsdp], &[Axis::Model]])
        }
        _ => Sharding::batch(),
    }
}

/// Gives each sequence its parent's part of the cache. Unlike a gather, a product within each row
/// shows the compiler that nothing crosses between devices.
fn follow<'g>(cache: Tensor<'g>, parents: Tensor<'g>, beams: usize) -> Tensor<'g> {
    let [sequences, heads, length, width] = cache.sizes();
    let rows = sequences / beams;
    let chosen = parents.reshape(&[rows, beams, 1]).equal(cache.graph().iota(&[beams], 0));
    let by_row = cache.reshape(&[rows, beams, heads, length, width]);
    chosen.cast(cache.dtype()).einsum("rsp,rphkd->rshkd", by_row).reshape(&cache.dims())
}

fn log_softmax(logits: Tensor) -> Tensor {
    let shifted = logits - logits.max(1).unsqueeze(1);
    shifted - shifted.exp().sum(&[1]).log().unsqueeze(1)
}
