//! The transducer loss (Graves, 2012).
//!
//! At frame `t`, with `u` labels written, a path either takes the blank to frame `t + 1` or writes
//! the next label. It starts at `(0, 0)`, and ends with a blank from the last frame once all labels
//! are written. The loss is minus the log of the probability of all paths together.

use crate::array::DType;
use crate::graph::Tensor;
use crate::nn::Loss;

pub(super) const BLANK: i32 = 0;

/// The log of zero. It is finite, so that the difference of two is not a NaN.
const IMPOSSIBLE: f64 = -1e30;

/// All that the loss needs of logits `[rows, frames, labels + 1, vocabulary]`, without their last
/// axis: the log-probability of the blank, that of the next label, and the log normaliser, stacked.
/// `labels` is `[rows, labels]`.
pub(crate) fn moves<'g>(logits: Tensor<'g>, labels: Tensor<'g>) -> Tensor<'g> {
    let largest = logits.max(3).stop_gradient();
    let normaliser = (logits - largest.unsqueeze(3)).exp().sum(&[3]).log() + largest;
    // A masked sum fuses with the lines above, and so does its gradient; a gather would not.
    let ids = logits.graph().iota(&logits.dims(), 3);
    let next = labels.pad(1, [0, 1], BLANK.into()).spread(&[1, 3], &logits.dims());
    let [blank, label] = [ids.equal(BLANK), ids.equal(next)]
        .map(|chosen| chosen.select(logits, 0).sum(&[3]) - normaliser);
    Tensor::stack(&[blank, label, normaliser])
}

/// The loss of [`moves`], for rows with so many real `frames` and `labels`. Its weight counts the
/// labels and each clip's closing blank, so an empty transcript weighs 1 and an empty row 0.
pub(crate) fn loss<'g>(
    moves: Tensor<'g>,
    frames: Tensor<'g>,
    labels: Tensor<'g>,
    z_loss: f64,
) -> Loss<'g> {
    let (graph, dtype) = (moves.graph(), moves.dtype());
    let [blank, label, normaliser] = [0, 1, 2].map(|i| moves.slice(0, i..i + 1).squeeze(0));
    let dims = blank.dims();
    let in_clip = graph.iota(&dims, 1).less(frames.spread(&[1, 2], &dims));
    let (written, wanted) = (graph.iota(&dims, 2), labels.spread(&[1, 2], &dims));

    // Past a clip's end the blank is certain and nothing can be written, so its total rides along
    // unchanged to the last diagonal.
    let blank = diagonals(in_clip.select(blank, 0), 0.0);
    let label = diagonals((in_clip & written.less(wanted)).select(label, IMPOSSIBLE), IMPOSSIBLE);
    let written_on_diagonal = graph.iota(&[dims[0], dims[2]], 1);
    let start = written_on_diagonal.equal(0).select(graph.scalar(dtype, 0.0), IMPOSSIBLE);
    // The scan keeps one number for each cell, and its gradient is the backward recursion.
    let end = graph.scan(start, &[blank, label], |_, reached, moves| {
        let by_label = (reached + moves[1]).pad(1, [1, 0], IMPOSSIBLE).slice(1, 0..dims[2]);
        log_add_exp(reached + moves[0], by_label)
    });

    let squares = (in_clip & written.less_or_equal(wanted)).select(normaliser.square(), 0);
    let clips = graph.scalar(DType::I32, 0.0).less(frames).cast(DType::I32);
    Loss {
        sum: -written_on_diagonal.equal(labels.unsqueeze(1)).select(end, 0).sum_all(),
        penalty: (squares.sum(&[1, 2]) / frames.maximum(1).cast(dtype)).sum_all() * z_loss,
        weight: (labels + clips).sum_all().cast(dtype),
    }
}

/// Moves the cell `[row, t, u]` to `[t + u, row, u]`, with `fill` where there is none. A diagonal
/// depends only on the one before, so its cells can be computed together.
fn diagonals(cells: Tensor, fill: f64) -> Tensor {
    let [rows, frames, columns] = cells.sizes();
    let count = frames + columns - 1;
    // Read back in lines that are one shorter, each line starts one later than the last.
    let lines = cells.transpose(&[0, 2, 1]).pad(2, [0, columns], fill);
    let flat = lines.reshape(&[rows, columns * (count + 1)]).slice(1, 0..columns * count);
    flat.reshape(&[rows, columns, count]).transpose(&[2, 0, 1])
}

fn log_add_exp<'g>(a: Tensor<'g>, b: Tensor<'g>) -> Tensor<'g> {
    let larger = a.maximum(b).stop_gradient();
    ((a - larger).exp() + (b - larger).exp()).log() + larger
}
