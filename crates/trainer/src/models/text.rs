//! Models that write text one token at a time, with a cache of keys and values.

use super::{Decoding, NO_TOKEN};
use crate::array::{DType, Shape};
use crate::graph::Tensor;
use crate::nn::Scope;

/// A prompt as a model takes it.
#[derive(Clone, Debug)]
pub(crate) struct Prompt {
    /// What [`TextModel::begin`] reads.
    pub context: Vec<u32>,
    /// What the first [`TextModel::step`] reads.
    pub first: u32,
}

/// What decoding carries from one token to the next.
#[derive(Clone)]
pub(crate) struct Memory<'g> {
    /// What never changes, and is the same for all sequences of a row.
    pub fixed: Vec<Tensor<'g>>,
    /// Keys and values, with a sequence in each row.
    pub cache: Vec<Tensor<'g>>,
}

pub(crate) trait TextModel {
    fn prompt(&self, ids: Vec<u32>, end_id: u32) -> Prompt;

    /// Whether what it writes goes on from the prompt, as opposed to answering it.
    fn continues(&self) -> bool;

    /// The most tokens that a context and what is written after it may have together.
    fn positions(&self) -> Option<usize>;

    /// Reads each row's context, for `copies` sequences of up to `length` new tokens. `segments` is
    /// 1 over a row's tokens, and 0 over the padding after them.
    fn begin<'g>(
        &self,
        scope: &Scope<'g>,
        tokens: Tensor<'g>,
        segments: Tensor<'g>,
        copies: usize,
        length: usize,
    ) -> Memory<'g>;

    /// `f32` logits `[sequences, vocabulary]` for new token number `index`, given the one before.
    fn step<'g>(
        &self,
        scope: &Scope<'g>,
        memory: &mut Memory<'g>,
        tokens: Tensor<'g>,
        index: Tensor<'g>,
    ) -> Tensor<'g>;
}

/// Takes the likeliest token at each position until every sequence has ended, all in one program.
/// Only the `open` sequences are written; the result is `[sequences, length]`.
pub(super) fn greedy<'g>(
    model: &dyn TextModel,
    scope: &Scope<'g>,
    Memory { fixed, cache }: Memory<'g>,
    (open, first): (Tensor<'g>, u32),
    Decoding { length, end_id, .. }: Decoding,
) -> Tensor<'g> {
    let (graph, [sequences]) = (open.graph(), open.sizes());
    let zeros = |dims: &[usize]| graph.zeros(&Shape::new(DType::I32, dims));
    let start =
        [zeros(&[]), open, zeros(&[sequences]) + first, zeros(&[sequences, length]) + NO_TOKEN];
    let end = graph.loop_while(
        &[&start[..], &cache].concat(),
        |state| state[0].less(length as f64) & state[1].max(0),
        |state| {
            let (index, open, last, written) = (state[0], state[1], state[2], state[3]);
            let mut memory = Memory { fixed, cache: state[4..].to_vec() };
            let next = model.step(scope, &mut memory, last, index).argmax(1);
            let open = open ^ (open & next.equal(end_id));
            let written = written.with_index(1, index, open.select(next, NO_TOKEN));
            [vec![index + 1, open, next, written], memory.cache].concat()
        },
    );
    end[3]
}
