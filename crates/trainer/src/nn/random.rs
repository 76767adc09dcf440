//! Random bits as a hash of what they are for: seed, step, row of the global batch, and site.
//!
//! A hash needs no state, so a resumed run draws the same bits, and so does a run on another mesh
//! or with other microbatches. It is also plain arithmetic, which the compiler fuses into its
//! consumer, whereas the output of a generator is written to memory.

use crate::array::DType;
use crate::graph::Tensor;

/// 2^32 over the golden ratio: consecutive numbers times this are spread evenly.
const SPREAD: u32 = 0x9E37_79B9;

/// A `U32` key for each row of a batch.
#[derive(Clone, Copy)]
pub(crate) struct RowKeys<'g>(pub Tensor<'g>);

impl<'g> RowKeys<'g> {
    /// The keys for `rows` rows, from a vector of `U32` words such as the seed and the step.
    pub(crate) fn new(words: Tensor<'g>, rows: usize) -> Self {
        let start = Self(scramble(words.graph().iota(&[rows], 0).cast(DType::U32)));
        (0..words.dim(0)).fold(start, |keys, i| keys.fold(words.slice(0, i..i + 1)))
    }

    /// Keys of their own for each value of the integer scalar `word`.
    pub(crate) fn fold(self, word: Tensor<'g>) -> Self {
        Self(combine(self.0, word))
    }

    /// Keys of their own for each name.
    pub(crate) fn named(self, name: &str) -> Self {
        let word = crc32c::crc32c(name.as_bytes());
        self.fold(self.0.graph().scalar(DType::U32, word.into()))
    }

    /// A mask of size `dims`, rows first, that is false with probability `rate`.
    ///
    /// Hashing every element would cost more than the rest of attention's softmax. So each line
    /// and each column gets a hashed odd number, and an element's bits are their product, whose
    /// high bits are uniform and independent along any line or column.
    pub(crate) fn keep(self, dims: &[usize], rate: f64) -> Tensor<'g> {
        let graph = self.0.graph();
        let last = dims.len() - 1;
        let (line_dims, column_dims) = (&dims[..last], [dims[0], dims[last]]);
        let factor = |name: &str, dims: &[usize]| {
            let inner: Vec<_> = (1..dims.len()).collect();
            let index = inner.iter().fold(graph.scalar(DType::I32, 0.0), |index, &axis| {
                index * dims[axis] as f64 + graph.iota(dims, axis)
            });
            combine(self.named(name).0.spread(&inner, dims), index) | 1
        };
        // The barrier stops the hashing from being fused in, and so done again for each element.
        let factors = graph.barrier(&[factor("line", line_dims), factor("column", &column_dims)]);
        let middle: Vec<_> = (1..last).collect();
        let bits = factors[0].spread(&[last], dims) * factors[1].spread(&middle, dims);
        bits.less((1.0 - rate) * 2f64.powi(32))
    }
}

fn combine<'g>(key: Tensor<'g>, word: Tensor<'g>) -> Tensor<'g> {
    scramble(key ^ ((word.cast(DType::U32) + 1) * SPREAD))
}

/// A bijection in which each input bit flips about half of the output bits. The constants are
/// those of MurmurHash3's finaliser.
fn scramble(x: Tensor) -> Tensor {
    let x = (x ^ (x >> 16)) * 0x85EB_CA6B_u32;
    let x = (x ^ (x >> 13)) * 0xC2B2_AE35_u32;
    x ^ (x >> 16)
}
