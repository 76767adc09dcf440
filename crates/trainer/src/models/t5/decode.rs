//! T5's decoder, one token at a time.
//!
//! In self-attention each sequence is a row of its own. In cross-attention the sequences that
//! share inputs are side by side, as the queries of that row, so its keys are kept only once.

use super::T5;
use super::position::Reach;
use crate::array::{DType, Shape};
use crate::graph::Tensor;
use crate::models::{Memory, Prompt, TextModel};
use crate::nn::{Cached, Scope, embed};

impl T5 {
    /// The memory before the first token. `mask` is `[rows, sequences, inputs]`, and says what
    /// each sequence of a row reads. That is fixed, followed by each block's keys and values.
    pub(super) fn remember<'g>(
        &self,
        root: &Scope<'g>,
        encoded: Tensor<'g>,
        mask: Tensor<'g>,
        length: usize,
    ) -> Memory<'g> {
        let blocks = (0..self.decoder_layers).map(|index| root.at("decoder.block").at(index));
        let read = blocks.flat_map(|block| Cached::from(self.memory(&block, encoded)).0);
        let empty = [mask.dim(0) * mask.dim(1), self.heads, length, self.d_kv];
        let empty = mask.graph().zeros(&Shape::new(root.dtype(), &empty));
        let fixed = [mask].into_iter().chain(read).collect();
        Memory { fixed, cache: vec![empty; 2 * self.decoder_layers] }
    }
}

impl TextModel for T5 {
    fn prompt(&self, mut ids: Vec<u32>, end_id: u32) -> Prompt {
        ids.push(end_id);
        Prompt { context: ids, first: self.start_id }
    }

    fn continues(&self) -> bool {
        false
    }

    fn positions(&self) -> Option<usize> {
        None
    }

    fn begin<'g>(
        &self,
        scope: &Scope<'g>,
        tokens: Tensor<'g>,
        segments: Tensor<'g>,
        copies: usize,
        length: usize,
    ) -> Memory<'g> {
        let [rows, inputs] = tokens.sizes();
        let mask = segments.cast(DType::Bool).spread(&[1], &[rows, copies, inputs]);
        self.remember(scope, self.encode(scope, tokens, segments), mask, length)
    }

    fn step<'g>(
        &self,
        root: &Scope<'g>,
        Memory { fixed, cache }: &mut Memory<'g>,
        tokens: Tensor<'g>,
        index: Tensor<'g>,
    ) -> Tensor<'g> {
        let (cross_mask, length) = (fixed[0], cache[0].dim(2));
        let by_row = [cross_mask.dim(0), cross_mask.dim(1), self.d_model];
        let bias = self.position_bias(&root.at("decoder"), Reach::Backward, index, [1, length]);
        let own_mask = tokens.graph().iota(&[1, 1, length], 2).less_or_equal(index);

        let mut x = embed(&root.at("shared"), tokens.unsqueeze(1));
        for (number, (read, cache)) in fixed[1..].chunks(2).zip(cache.chunks_mut(2)).enumerate() {
            let (block, read) = (root.at("decoder.block").at(number), Cached([read[0], read[1]]));
            let remember = |own| Cached::write(cache, index, own);
            let h = self.self_attention(&block.at("layer.0"), x, bias, own_mask, remember);
            let h =
                self.cross_attention(&block.at("layer.1"), h.reshape(&by_row), read, cross_mask);
            x = self.feed_forward(&block.at("layer.2"), h).reshape(&x.dims());
        }
        self.head(root, x).squeeze(1)
    }
}
