//! Products of two tensors, written with a letter per axis.

use super::Tensor;
use super::op::Op;
use crate::array::{DType, Shape};

/// The axis letters of a product. Each letter is in at least two of the three lists, so the
/// gradient for either input is again such a product.
#[derive(Clone, Debug)]
pub(super) struct Einsum {
    pub left: Vec<char>,
    pub right: Vec<char>,
    pub result: Vec<char>,
}

impl Einsum {
    /// The axes that both inputs have, as positions in each: those that the result keeps (the
    /// batch), or those that are summed over.
    pub(super) fn shared_axes(&self, kept: bool) -> (Vec<usize>, Vec<usize>) {
        let pair = |(axis, letter)| {
            let other = position(&self.right, letter)?;
            (self.result.contains(letter) == kept).then_some((axis, other))
        };
        self.left.iter().enumerate().filter_map(pair).unzip()
    }

    /// The order in which a matrix product lays out its result: batch, left's own, right's own.
    fn natural_order(left: &[char], right: &[char], result: &[char]) -> Vec<char> {
        let batch = left.iter().filter(|c| right.contains(c) && result.contains(c));
        let own_left = left.iter().filter(|c| !right.contains(c));
        let own_right = right.iter().filter(|c| !left.contains(c));
        batch.chain(own_left).chain(own_right).copied().collect()
    }
}

fn position(letters: &[char], letter: &char) -> Option<usize> {
    letters.iter().position(|other| other == letter)
}

impl<'g> Tensor<'g> {
    /// Multiplies by `other` as `formula` says, such as `"bqd,bkd->bqk"`.
    pub(crate) fn einsum(self, formula: &str, other: Self) -> Self {
        self.einsum_as(self.dtype(), formula, other)
    }

    /// The same with a result of another type, to keep the full precision of a `BF16` product.
    pub(crate) fn einsum_as(self, dtype: DType, formula: &str, other: Self) -> Self {
        let formula = formula.replace("->", ",");
        let lists: Vec<Vec<char>> = formula.split(',').map(|part| part.chars().collect()).collect();
        let [left, right, result] = &lists[..] else { panic!("Einsum: cannot read `{formula}`") };
        contract(dtype, (self, left), (other, right), result)
    }
}

/// The primitive always has the natural order; a transpose follows when another is wanted.
pub(super) fn contract<'g>(
    dtype: DType,
    a: (Tensor<'g>, &[char]),
    b: (Tensor<'g>, &[char]),
    result: &[char],
) -> Tensor<'g> {
    let swap = Einsum::natural_order(b.1, a.1, result) == result;
    let ((x, left), (y, right)) = if swap { (b, a) } else { (a, b) };
    let natural = Einsum::natural_order(left, right, result);
    let size = |letter: &char| {
        position(left, letter).map(|i| x.dim(i)).or(position(right, letter).map(|i| y.dim(i)))
    };
    let order: Vec<_> = result.iter().filter_map(|letter| position(&natural, letter)).collect();
    let fits = x.dtype() == y.dtype()
        && (left.len(), right.len()) == (x.rank(), y.rank())
        && (order.len(), natural.len()) == (result.len(), result.len())
        && right.iter().map(size).eq(y.dims().into_iter().map(Some));
    assert!(fits, "Einsum: cannot make {result:?} from {left:?} of {x:?} and {right:?} of {y:?}");

    let shape = Shape { dtype, dims: natural.iter().filter_map(size).collect() };
    if result.len() == 2
        && let Some([(x, left), (y, right)]) = as_matrices([(x, left), (y, right)])
    {
        return contract(dtype, (x, &left), (y, &right), result);
    }
    let letters = Einsum { left: left.to_vec(), right: right.to_vec(), result: natural };
    x.graph.push_one(Op::Einsum(letters), &[x, y], shape).transpose(&order)
}

/// Merges the summed axes of a product such as a weight's gradient, `bli,blo->oi`, into one, if the
/// graph wants that. Each operand must have one axis of its own, first or last.
fn as_matrices<'g>(operands: [(Tensor<'g>, &[char]); 2]) -> Option<[(Tensor<'g>, [char; 2]); 2]> {
    let [(x, left), (_, right)] = operands;
    let shared: Vec<_> = left.iter().copied().filter(|letter| right.contains(letter)).collect();
    if !x.graph.merges_summed_axes || shared.len() < 2 {
        return None;
    }
    let [a, b] = operands.map(|(x, letters)| {
        let merged = |own: usize| x.shape().elements() / x.dim(own);
        match (letters.strip_prefix(&shared[..]), letters.strip_suffix(&shared[..])) {
            (Some(&[own]), _) => {
                Some((x.reshape(&[merged(shared.len()), x.dim(shared.len())]), [shared[0], own]))
            }
            (_, Some(&[own])) => Some((x.reshape(&[x.dim(0), merged(0)]), [own, shared[0]])),
            _ => None,
        }
    });
    a.zip(b).map(<[_; 2]>::from)
}
