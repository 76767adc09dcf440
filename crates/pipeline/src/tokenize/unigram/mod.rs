//! Our encoder for SentencePiece's Unigram models. It gives the ids of SentencePiece 0.2.1.
//!
//! No piece of the usual model crosses a space, so words can be encoded one by one and cached. That
//! alone is not exact: SentencePiece sums scores over the whole text in single precision, so where
//! two segmentations of a word nearly tie, rounding picks one, and the rounding depends on all the
//! text before. A cached word therefore has a depth: how far into a text its lead is sure to exceed
//! any rounding error. Further in, the running score is computed and the word is searched afresh.
//!
//! Most words that are new to the cache are old ones with other punctuation. Every path passes
//! between two characters that no piece has side by side, so such a word is put together from its
//! runs between those places, which are cached like words.

mod lattice;
mod normalize;
mod pass;
mod trie;
mod words;

use self::lattice::{Lattice, Step};
pub(super) use self::normalize::Normalizer;
use self::pass::{Group, Known, Pass};
use self::words::Words;
use super::pieces::{Kind, Piece, SPACE};

pub(super) struct Unigram {
    lattice: Lattice,
    normalizer: Normalizer,
    /// The bytes that part words, with repeats to fill the array; `None` if words interact.
    separators: Option<[u8; 4]>,
    keeps_ascii: bool,
    /// For each ASCII character, a bit for each that follows it in some piece.
    followers: Box<[u128; 128]>,
}

/// One thread's memory.
pub(super) struct Scratch {
    cache: Cache,
    group: Box<Group>,
    normal: String,
    steps: Vec<Step>,
}

enum Cache {
    Narrow(Words<u16>),
    Wide(Words<u32>),
}

impl Scratch {
    pub(super) fn new(vocab_size: u32) -> Self {
        let cache = match vocab_size {
            ..=0x1_0000 => Cache::Narrow(Words::default()),
            _ => Cache::Wide(Words::default()),
        };
        Self { cache, group: Group::new(), normal: String::new(), steps: Vec::new() }
    }
}

impl Unigram {
    pub(super) fn new(
        pieces: &[Piece],
        normalizer: Normalizer,
        unknown_id: u32,
        byte_ids: Option<Vec<u32>>,
    ) -> Self {
        let of_kind = |kind| pieces.iter().filter(move |piece| piece.kind() == kind);
        let mut separators = normalizer.separators(b" \n\t\r");
        separators
            .retain(|&byte| of_kind(Kind::UserDefined).all(|p| !p.text.contains(byte as char)));
        let crosses_words =
            |piece: &Piece| piece.text.strip_prefix(SPACE).unwrap_or(&piece.text).contains(SPACE);
        // Were the space unknown, it would join the unknown characters on both sides into one id.
        let by_word = !separators.is_empty()
            && of_kind(Kind::Normal).any(|piece| piece.text == SPACE)
            && !of_kind(Kind::Normal).chain(of_kind(Kind::UserDefined)).any(crosses_words);
        let mut followers = Box::new([0; _]);
        let pairs = pieces.iter().flat_map(|piece| piece.text.as_bytes().windows(2));
        for pair in pairs.filter(|pair| pair.is_ascii()) {
            followers[usize::from(pair[0])] |= 1 << pair[1];
        }
        Self {
            followers,
            lattice: Lattice::new(pieces, unknown_id, byte_ids),
            separators: by_word.then(|| std::array::from_fn(|i| separators[i % separators.len()])),
            keeps_ascii: normalizer.keeps_ascii(),
            normalizer,
        }
    }

    pub(super) fn encode(
        &self,
        text: &str,
        scratch: &mut Scratch,
        ids: &mut Vec<u32>,
        unknown: &mut Vec<char>,
    ) {
        let Scratch { cache, group, normal, steps } = scratch;
        let (first_id, first_unknown) = (ids.len(), unknown.len());
        let known = Known { ids: first_id, score: 0.0, depth: 0 };
        let mut pass = Pass { model: self, text, normal, steps, ids, unknown, known };
        let by_word = self.separators.and_then(|separators| match cache {
            Cache::Narrow(words) => pass.words(separators, words, group),
            Cache::Wide(words) => pass.words(separators, words, group),
        });
        if by_word.is_none() {
            pass.ids.truncate(first_id);
            pass.unknown.truncate(first_unknown);
            self.normalizer.normalize(text, pass.normal);
            pass.search(0.0);
        }
        // One huge word or text must not hold memory for the rest of a build.
        if steps.capacity() > 1 << 16 {
            (*steps, *normal) = Default::default();
        }
    }
}
