//! The prediction network, the joint network, and greedy decoding with the two.

use super::EPSILON;
use super::config::Sizes;
use super::encoder::{Clips, split};
use super::lattice::{self, BLANK};
use crate::array::{DType, Shape};
use crate::graph::Tensor;
use crate::mesh::Sharding;
use crate::models::{Decoding, NO_TOKEN, Pass};
use crate::nn::{Loss, Scope, embed, layer_norm, linear};

/// Decoding goes on to the next frame after this many labels, so that it ends whatever the weights.
pub(super) const MOST_LABELS_PER_FRAME: usize = 10;

/// A batch whose clips have been through the encoder.
pub(super) struct Encoded<'g> {
    pub sizes: Sizes,
    pub root: Scope<'g>,
    /// The encoder's input to the joint network, in `f32`.
    pub clips: Clips<'g>,
    /// `[rows, labels]`, with the blank in the padding.
    pub labels: Tensor<'g>,
    pub label_counts: Tensor<'g>,
}

impl<'g> Encoded<'g> {
    /// The LSTM's output and cell before any label: `f32` `[2, rows, width]`.
    fn empty_state(&self) -> Tensor<'g> {
        let dims = [2, self.labels.dim(0), self.sizes.prediction_width];
        self.labels.graph().zeros(&Shape::new(DType::F32, &dims))
    }

    /// What labels add to the LSTM's gates. It needs no state, so training does it outside the loop.
    fn gate_inputs(&self, labels: Tensor<'g>) -> Tensor<'g> {
        let scope = self.root.at("prediction");
        linear(&scope.at("input"), embed(&scope.at("embedding"), labels))
    }

    fn lstm(&self, state: Tensor<'g>, gate_inputs: Tensor<'g>) -> Tensor<'g> {
        let [output, cell] = [0, 1].map(|i| state.slice(0, i..i + 1).squeeze(0));
        let fed_back =
            linear(&self.root.at("prediction.recurrent"), output.cast(self.root.dtype()));
        let [input, forget, candidate, show] =
            split(gate_inputs.cast(DType::F32) + fed_back.cast(DType::F32));
        let cell = forget.sigmoid() * cell + input.sigmoid() * candidate.tanh();
        Tensor::stack(&[show.sigmoid() * cell.tanh(), cell])
    }

    /// From the LSTM's outputs to their input to the joint network, in `f32`.
    fn predict(&self, outputs: Tensor<'g>) -> Tensor<'g> {
        let h = layer_norm(&self.root.at("prediction.norm"), outputs, EPSILON);
        linear(&self.root.at("joint.prediction"), h.cast(self.root.dtype())).cast(DType::F32)
    }

    /// `f32` logits `[rows, frames, predictions, vocabulary]`, for every pair of the two.
    fn join(&self, frames: Tensor<'g>, predictions: Tensor<'g>) -> Tensor<'g> {
        let (scope, dtype) = (self.root.at("joint.output"), self.root.dtype());
        let h = (frames.unsqueeze(2) + predictions.unsqueeze(1)).tanh().cast(dtype);
        h.einsum_as(DType::F32, "btuj,vj->btuv", scope.weight().cast(dtype))
            + scope.parameter("bias")
    }

    /// The [`lattice::moves`] of every frame and every number of labels written.
    ///
    /// The joint network's activations would dwarf all others. So a long clip goes through it a few
    /// frames at a time, and the gradient computes each piece again.
    fn moves(&self, predictions: Tensor<'g>) -> Tensor<'g> {
        let moves = |frames| lattice::moves(self.join(frames, predictions), self.labels);
        let (frames, piece) = (self.clips.frames, self.sizes.joint_frames);
        let ([rows, count, width], columns) = (frames.sizes(), predictions.dim(1));
        if count <= piece {
            return moves(frames);
        }
        let pieces = count.div_ceil(piece);
        let frames = frames.pad(1, [0, pieces * piece - count], 0.0);
        let frames = frames.reshape(&[rows, pieces, piece, width]).transpose(&[1, 0, 2, 3]);
        let unused = frames.graph().zeros(&Shape::new(DType::F32, &[3, rows, piece, columns]));
        let all = frames.graph().scan_all(unused, &[frames], |_, _, frames| moves(frames[0]));
        let all = all.transpose(&[1, 2, 0, 3, 4]).reshape(&[3, rows, pieces * piece, columns]);
        all.slice(2, 0..count)
    }
}

impl<'g> Pass<'g> for Encoded<'g> {
    fn loss(&self, z_loss: f64) -> Loss<'g> {
        let inputs = self.gate_inputs(self.labels.pad(1, [1, 0], BLANK.into()));
        let step = |_, state, inputs: &[Tensor<'g>]| self.lstm(state, inputs[0]);
        let states =
            inputs.graph().scan_all(self.empty_state(), &[inputs.transpose(&[1, 0, 2])], step);
        let outputs = states.slice(1, 0..1).squeeze(1).transpose(&[1, 0, 2]);
        let moves = self.moves(self.predict(outputs).shard(Sharding::batch()));
        lattice::loss(moves, self.clips.lengths, self.label_counts, z_loss)
    }

    /// All rows go through the frames together. At each, a row writes its likeliest label for as
    /// long as that is not the blank.
    fn greedy(&self, decoding: Decoding) -> Tensor<'g> {
        let Clips { frames, lengths } = self.clips;
        let (graph, [rows, count, _]) = (frames.graph(), frames.sizes());
        let zeros = |dims: &[usize]| graph.zeros(&Shape::new(DType::I32, dims));
        let places = graph.iota(&[rows, decoding.length], 1);
        let state = self.lstm(self.empty_state(), self.gate_inputs(zeros(&[rows]) + BLANK));
        let start = [state, zeros(&[rows]), zeros(&places.dims()) + NO_TOKEN];

        let end = graph.repeat(count, &start, |time, so_far| {
            let frame = frames.index(1, time).unsqueeze(1);
            let start = [&[zeros(&[]), time.less(lengths)], so_far].concat();
            let goes_on = |s: &[Tensor<'g>]| s[0].less(MOST_LABELS_PER_FRAME as f64) & s[1].max(0);
            let mut end = graph.loop_while(&start, goes_on, |s| {
                let (turn, open, state, counts, written) = (s[0], s[1], s[2], s[3], s[4]);
                let prediction = self.predict(state.slice(0, 0..1).squeeze(0)).unsqueeze(1);
                let label = self.join(frame, prediction).argmax(3).reshape(&[rows]);
                let open = open ^ (open & label.equal(BLANK));
                let is_next = open.unsqueeze(1) & places.equal(counts.unsqueeze(1));
                vec![
                    turn + 1,
                    open,
                    open.unsqueeze(1).select(self.lstm(state, self.gate_inputs(label)), state),
                    counts + open.cast(DType::I32),
                    is_next.select(label.unsqueeze(1), written),
                ]
            });
            end.split_off(2)
        });
        end[2].unsqueeze(1)
    }
}
