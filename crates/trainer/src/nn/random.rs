//! Random bits as a hash of what they are for: seed, step, row of the global batch, and site.
//!
//! A hash needs no state, so a resumed run draws the same bits, and so does a run on another mesh
//! or with other microbatches. It is also plain arithmetic, which the compiler fuses into its
//! consumer, whereas the output of a generator is written to memory.

use xxhash_rust::xxh3::xxh3_64;

use crate::array::{DType, HostArray};
use crate::graph::Tensor;

/// 2^32 over the golden ratio: consecutive numbers times this are spread evenly.
const SPREAD: u32 = 0x9E37_79B9;

/// The keys of one site in a model.
#[derive(Clone, Copy)]
pub(crate) struct Keys<'g> {
    /// One for each row of the batch.
    rows: Tensor<'g>,
    site: Tensor<'g>,
}

/// A `U32` key for each row of a step's global batch.
///
/// They are made on the host: LLVM takes time exponential in the depth of a chain of hashes.
pub(crate) fn row_keys(seed: u64, step: u64, rows: usize) -> HostArray {
    let key = |row| xxh3_64([seed, step, row].map(u64::to_le_bytes).as_flattened()) as u32;
    HostArray::new(&[rows], (0..rows as u64).map(key).collect())
}

impl<'g> Keys<'g> {
    /// From [`row_keys`], or some of them.
    pub(crate) fn new(rows: Tensor<'g>) -> Self {
        Self { rows, site: rows.graph().scalar(DType::U32, 0.0) }
    }

    /// Keys of their own for each value of the integer scalar `index`.
    pub(crate) fn indexed(self, index: Tensor<'g>) -> Self {
        Self { site: (self.site + index.cast(DType::U32)) * SPREAD, ..self }
    }

    /// Keys of their own for each name.
    pub(crate) fn named(self, name: &str) -> Self {
        self.indexed(self.rows.graph().scalar(DType::U32, (xxh3_64(name.as_bytes()) as u32).into()))
    }

    /// A mask of size `dims`, rows first, that is false with probability `rate`.
    ///
    /// Hashing every element would cost more than the rest of attention's softmax. So each line
    /// and each column gets a hashed odd number, and an element's bits are their product, whose
    /// high bits are uniform and independent along any line or column.
    pub(crate) fn keep(self, dims: &[usize], rate: f64) -> Tensor<'g> {
        let graph = self.rows.graph();
        let last = dims.len() - 1;
        let (line_dims, column_dims) = (&dims[..last], [dims[0], dims[last]]);
        let factor = |name: &str, dims: &[usize]| {
            let inner: Vec<_> = (1..dims.len()).collect();
            let index = inner.iter().fold(graph.scalar(DType::I32, 0.0), |index, &axis| {
                index * dims[axis] as f64 + graph.iota(dims, axis)
            });
            let key = scramble(self.rows ^ self.named(name).site).spread(&inner, dims);
            scramble(key ^ (index.cast(DType::U32) * SPREAD)) | 1
        };
        // The barrier stops the hashing from being fused in, and so done again for each element.
        let factors = graph.barrier(&[factor("line", line_dims), factor("column", &column_dims)]);
        let middle: Vec<_> = (1..last).collect();
        let bits = factors[0].spread(&[last], dims) * factors[1].spread(&middle, dims);
        bits.less((1.0 - rate) * 2f64.powi(32))
    }
}

/// A bijection in which each input bit flips about half of the output bits. The constants are
/// those of MurmurHash3's finaliser.
fn scramble(x: Tensor) -> Tensor {
    let x = (x ^ (x >> 16)) * 0x85EB_CA6B_u32;
    let x = (x ^ (x >> 13)) * 0xC2B2_AE35_u32;
    x ^ (x >> 16)
}
