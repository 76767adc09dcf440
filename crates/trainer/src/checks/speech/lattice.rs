//! The transducer loss and its gradient, from logits.

use xxhash_rust::xxh3::xxh3_64;

use super::arrays;
use crate::array::{DType, HostArray};
use crate::checks::{assert_close, compile};
use crate::models::conformer::lattice::{loss, moves};

/// From logits, labels, and the counts of frames and of labels: the loss's sum, its gradient, its
/// weight, and its penalty for a z-loss of 1.
fn differentiate(examples: &[HostArray]) -> impl Fn(&[HostArray]) -> Vec<HostArray> {
    compile(examples, |_, x| {
        let [labels, frames, counts] = [1, 2, 3].map(|i| x[i].cast(DType::I32));
        let loss = loss(moves(x[0], labels), frames, counts, 1.0);
        vec![loss.sum, loss.sum.gradients(&x[..1])[0], loss.weight, loss.penalty]
    })
}

#[test]
fn loss_and_gradient_match_torchaudio() {
    let reference = arrays("reference", "lattice/");
    let inputs = ["logits", "labels", "frames", "counts"].map(|name| reference[name].clone());
    let results = differentiate(&inputs)(&inputs);
    assert_close("loss", &results[0].to_vec(), &reference["loss"].to_vec(), 1e-6);
    assert_close("gradient", &results[1].to_vec(), &reference["gradient"].to_vec(), 1e-4);
}

const FRAMES: usize = 4;
const LABELS: usize = 3;
const VOCABULARY: usize = 3;

fn normaliser(logits: &[f64], frame: usize, written: usize) -> f64 {
    let cell = &logits[(frame * (LABELS + 1) + written) * VOCABULARY..][..VOCABULARY];
    cell.iter().map(|logit| logit.exp()).sum()
}

/// Tries every sequence of blanks and labels that has the right number of each and ends in a blank.
fn enumerate(logits: &[f64], frames: usize, labels: &[i32]) -> f64 {
    let moves = frames + labels.len();
    let paths = (0_u32..1 << (moves - 1)).filter(|path| path.count_ones() as usize == labels.len());
    let probability = |path: u32| {
        let (mut frame, mut written, mut product) = (0, 0, 1.0);
        for is_label in (0..moves).map(|index| path >> index & 1 == 1) {
            let id = if is_label { labels[written] as usize } else { 0 };
            let logit = logits[(frame * (LABELS + 1) + written) * VOCABULARY + id];
            product *= logit.exp() / normaliser(logits, frame, written);
            *if is_label { &mut written } else { &mut frame } += 1;
        }
        product
    };
    -paths.map(probability).sum::<f64>().ln()
}

#[test]
fn loss_and_gradient_match_an_enumeration_of_the_paths() {
    let inputs = |logits: &[f64], labels: &[i32], frames: usize, count: usize| {
        [
            HostArray::new(&[1, FRAMES, LABELS + 1, VOCABULARY], logits.to_vec()),
            HostArray::new(&[1, LABELS], labels.to_vec()),
            HostArray::new(&[1], vec![frames as i32]),
            HostArray::new(&[1], vec![count as i32]),
        ]
    };
    let size = FRAMES * (LABELS + 1) * VOCABULARY;
    let empty_row = inputs(&vec![1.0; size], &[1; LABELS], 0, 0);
    let function = differentiate(&empty_row);
    assert!(function(&empty_row).iter().flat_map(HostArray::to_vec::<f64>).all(|x| x == 0.0));

    for (frames, count) in (1..=FRAMES).flat_map(|frames| (0..=LABELS).map(move |n| (frames, n))) {
        let draw = |index| xxh3_64([frames, count, index].map(usize::to_le_bytes).as_flattened());
        let logits: Vec<_> = (0..size).map(|i| (draw(i) % 1000) as f64 / 100.0 - 5.0).collect();
        let labels: Vec<_> = (0..LABELS).map(|i| 1 + (draw(size + i) % 2) as i32).collect();
        let results = function(&inputs(&logits, &labels, frames, count));
        let check = |result: usize, index: usize, expected: f64| {
            let actual = results[result].to_vec::<f64>()[index];
            let place = format!("{frames} frames, {count} labels, result {result}[{index}]");
            assert!((actual - expected).abs() < 1e-7, "{place}: {actual}, not {expected}");
        };

        check(0, 0, enumerate(&logits, frames, &labels[..count]));
        for index in 0..size {
            let nudged = |by: f64| {
                let mut logits = logits.clone();
                logits[index] += by;
                enumerate(&logits, frames, &labels[..count])
            };
            check(1, index, (nudged(1e-5) - nudged(-1e-5)) / 2e-5);
        }
        check(2, 0, count as f64 + 1.0);
        let cells = (0..frames).flat_map(|frame| (0..=count).map(move |written| (frame, written)));
        let squares =
            cells.map(|(frame, written)| normaliser(&logits, frame, written).ln().powi(2));
        check(3, 0, squares.sum::<f64>() / frames as f64);
    }
}
