//! The best segmentation of normalised text, with SentencePiece's own arithmetic.

use super::trie::Trie;
use crate::tokenize::pieces::{Kind, Piece};

/// How much worse an unknown character scores than the rarest piece.
const UNKNOWN_PENALTY: f32 = 10.0;
const UNKNOWN: u32 = u32::MAX;

/// The best path to one byte of the text.
#[derive(Clone, Copy)]
pub(super) struct Step {
    score: f32,
    /// The score of the second-best last piece.
    runner_up: f32,
    /// The length and trie node of the last piece.
    length: u32,
    node: u32,
}

pub(super) struct Path {
    pub(super) score: f32,
    /// The least lead that any of its pieces had over another choice.
    pub(super) margin: f32,
    /// Whether every id is a piece, so that the ids alone give the score.
    pub(super) is_spelled: bool,
}

pub(super) struct Lattice {
    trie: Trie,
    scores: Vec<f64>,
    unknown_id: u32,
    unknown_score: f32,
    byte_ids: Option<Vec<u32>>,
    /// No piece moves a score by more than this.
    pub(super) max_step: f32,
}

impl Lattice {
    pub(super) fn new(pieces: &[Piece], unknown_id: u32, byte_ids: Option<Vec<u32>>) -> Self {
        let normal = || pieces.iter().filter(|p| p.kind() == Kind::Normal).map(|p| p.score);
        let unknown_score = normal().fold(f32::MAX, f32::min) - UNKNOWN_PENALTY;
        let best = normal().fold(f32::MIN_POSITIVE, f32::max);
        let score = |piece: &Piece| match piece.kind() {
            Kind::UserDefined => f64::from(piece.text.len() as f32 * best) - 0.1,
            _ => f64::from(piece.score),
        };
        let scores: Vec<f64> = pieces.iter().map(score).collect();
        // The trie has room for single precision. NaN sends the search to `scores` instead.
        let single =
            |score: f64| if f64::from(score as f32) == score { score as f32 } else { f32::NAN };
        let entries = (pieces.iter().zip(0..).zip(&scores))
            .filter(|((piece, _), _)| matches!(piece.kind(), Kind::Normal | Kind::UserDefined))
            .map(|((piece, id), &score)| (piece.text.as_bytes(), id, single(score)));
        let trie = Trie::new(entries.collect());
        let max_step = scores.iter().fold(unknown_score.abs(), |max, s| max.max(s.abs() as f32));
        Self { trie, scores, unknown_id, unknown_score, byte_ids, max_step }
    }

    /// The running score after some more pieces, rounded at each as the search rounds it.
    pub(super) fn advance(&self, score: f32, ids: &[u32]) -> f32 {
        ids.iter().fold(score, |score, &id| (f64::from(score) + self.scores[id as usize]) as f32)
    }

    /// Appends the ids of the best path through `text`, whose score starts at `start`.
    pub(super) fn search(
        &self,
        text: &str,
        start: f32,
        steps: &mut Vec<Step>,
        ids: &mut Vec<u32>,
        unknown: &mut Vec<char>,
    ) -> Path {
        let unreached = f32::NEG_INFINITY;
        steps.clear();
        let none = Step { score: unreached, runner_up: unreached, length: 1, node: UNKNOWN };
        steps.resize(text.len() + 1, none);
        steps[0].score = start;
        for (at, character) in text.char_indices() {
            let ahead = &mut steps[at..];
            let so_far = ahead[0].score;
            let width = character.len_utf8();
            let mut is_piece = false;
            // SentencePiece compares a candidate in double precision with a best score that it has
            // rounded to single. That decides ties, such as `A AA` against `AA A`.
            self.trie.prefixes(&text.as_bytes()[at..], |length, node, score| {
                let score = if score.is_nan() {
                    self.scores[self.trie.id(node) as usize]
                } else {
                    score.into()
                };
                ahead[length].offer(f64::from(so_far) + score, length, node);
                is_piece |= (length == width) & (score > f64::NEG_INFINITY);
            });
            if !is_piece {
                ahead[width].offer(f64::from(so_far + self.unknown_score), width, UNKNOWN);
            }
        }

        let (first_id, first_unknown) = (ids.len(), unknown.len());
        let mut end = text.len();
        let mut path = Path { score: steps[end].score, margin: f32::INFINITY, is_spelled: true };
        while end > 0 {
            let step = steps[end];
            let part = end - step.length as usize..end;
            end = part.start;
            path.margin = path.margin.min(step.score - step.runner_up);
            if step.node != UNKNOWN {
                ids.push(self.trie.id(step.node));
                continue;
            }
            path.is_spelled = false;
            if let Some(byte_ids) = &self.byte_ids {
                ids.extend(text.as_bytes()[part].iter().rev().map(|&b| byte_ids[usize::from(b)]));
                continue;
            }
            unknown.extend(text.get(part).into_iter().flat_map(str::chars));
            // A run of unknown characters is one id.
            if ids[first_id..].last() != Some(&self.unknown_id) {
                ids.push(self.unknown_id);
            }
        }
        ids[first_id..].reverse();
        unknown[first_unknown..].reverse();
        path
    }
}

impl Step {
    #[inline]
    fn offer(&mut self, score: f64, length: usize, node: u32) {
        use std::hint::select_unpredictable as select;
        let wins = score > f64::from(self.score);
        let score = score as f32;
        let loser = if score < self.score { score } else { self.score };
        self.runner_up = if loser > self.runner_up { loser } else { self.runner_up };
        self.score = if score > self.score { score } else { self.score };
        (self.length, self.node) = select(wins, (length as u32, node), (self.length, self.node));
    }
}
