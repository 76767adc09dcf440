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

/// A tensor, and a letter for each of its axes.
type Lettered<'g, 'a> = (Tensor<'g>, &'a [char]);

pub(super) fn contract<'g>(
    dtype: DType,
    a: Lettered<'g, '_>,
    b: Lettered<'g, '_>,
    result: &[char],
) -> Tensor<'g> {
    if !a.0.graph.is_accelerator
        && let Some(product) = contract_on_cpu(dtype, a, b, result)
    {
        return product;
    }
    primitive(dtype, a, b, result)
}

/// Other ways to write the products for which XLA's CPU backend would make a large transpose, which
/// takes longer than the product. On an accelerator they would only get in the way of fusion.
fn contract_on_cpu<'g>(
    dtype: DType,
    a: Lettered<'g, '_>,
    b: Lettered<'g, '_>,
    result: &[char],
) -> Option<Tensor<'g>> {
    match (a.1, b.1, result) {
        // It transposes the operands of a sum over two axes, unless those are merged first.
        (&[a0, a1, a2], &[b0, b1, b2], &[_, _]) if [a1, a2] == [b1, b2] => {
            let flat = |x: Tensor<'g>| x.reshape(&[x.dim(0), x.dim(1) * x.dim(2)]);
            Some(primitive(dtype, (flat(a.0), &[a0, a1]), (flat(b.0), &[b0, a1]), result))
        }
        // For a weight's gradient it transposes the operand that gives the rows. That should be the
        // smaller one, even if the result must then be transposed too.
        (&[a0, a1, a2], &[b0, b1, _], &[first, second]) if [a0, a1] == [b0, b1] => {
            let (rows, columns) = if a2 == first { (a.0, b.0) } else { (b.0, a.0) };
            let otherwise = columns.shape().elements() + rows.dim(2) * columns.dim(2);
            (otherwise < rows.shape().elements()).then(|| {
                // Without the barrier the compiler would undo this.
                let turned = rows.graph.barrier(&[primitive(dtype, a, b, &[second, first])]);
                turned[0].transpose(&[1, 0])
            })
        }
        // With few rows, as in decoding, most of the time goes into reordering a large `[out, in]`
        // matrix, unless that comes first.
        (&[a0, a1, a2], &[b0, b1], _)
            if a2 == b1
                && result == [a0, a1, b0]
                && (2..=96).contains(&(a.0.dim(0) * a.0.dim(1)))
                && b.0.shape().elements() >= 1 << 18 =>
        {
            let turned = a.0.graph.barrier(&[primitive(dtype, a, b, &[b0, a0, a1])]);
            Some(turned[0].transpose(&[1, 2, 0]))
        }
        _ => None,
    }
}

/// The primitive always has the natural order; a transpose follows when another is wanted.
fn primitive<'g>(
    dtype: DType,
    a: Lettered<'g, '_>,
    b: Lettered<'g, '_>,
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
    let letters = Einsum { left: left.to_vec(), right: right.to_vec(), result: natural };
    x.graph.push_one(Op::Einsum(letters), &[x, y], shape).transpose(&order)
}
