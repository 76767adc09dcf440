//! Our encoder for SentencePiece's Unigram models. It gives the ids of SentencePiece 0.2.1.
//!
//! No piece of the usual model crosses a space, so words can be encoded one by one and cached. That
//! alone is not exact: SentencePiece sums scores over the whole text in single precision, so where
//! two segmentations of a word nearly tie, rounding picks one, and the rounding depends on all the
//! text before. A cached word therefore has a depth: how far into a text its lead is sure to exceed
//! any rounding error. Further in, the running score is computed and the word is searched afresh.

mod lattice;
mod normalize;
mod trie;
mod words;

use self::lattice::{Lattice, Path, Step};
pub(super) use self::normalize::Normalizer;
use self::words::{Id, Key, MAX_IDS, Words};
use super::pieces::{Kind, Piece, SPACE};

/// Text is scanned for separators this many bytes at a time.
const CHUNK: usize = 64;
/// Words are looked up once this many have been found, so that their cache misses overlap.
const GROUP: usize = 128;
/// The most words that can be waiting: a group that a whole chunk has just joined.
const MAX_WAITING: usize = GROUP + CHUNK / 2 + 1;

pub(super) struct Unigram {
    lattice: Lattice,
    normalizer: Normalizer,
    /// The bytes that part words, with repeats to fill the array; `None` if words interact.
    separators: Option<[u8; 4]>,
    keeps_ascii: bool,
}

/// One thread's memory.
pub(super) struct Scratch {
    cache: Cache,
    group: Box<Group>,
    normal: String,
    steps: Vec<Step>,
}

/// Words that have been found and not yet encoded.
struct Group {
    keys: [Key; MAX_WAITING],
    spans: [(usize, usize); MAX_WAITING],
    /// Their ids gather here, where a hit can write past its last id.
    ids: [u32; MAX_WAITING * MAX_IDS + 8],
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
        let group = Box::new(Group { keys: [Key::NONE; _], spans: [(0, 0); _], ids: [0; _] });
        Self { cache, group, normal: String::new(), steps: Vec::new() }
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
        Self {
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

/// The last point in the output at which the running score was computed.
struct Known {
    ids: usize,
    score: f32,
    /// The score's size in units of the largest step that a piece can make.
    depth: usize,
}

/// The encoding of one text.
struct Pass<'a> {
    model: &'a Unigram,
    text: &'a str,
    normal: &'a mut String,
    steps: &'a mut Vec<Step>,
    ids: &'a mut Vec<u32>,
    unknown: &'a mut Vec<char>,
    known: Known,
}

impl Pass<'_> {
    /// Encodes word by word, or gives `None` if this text must be encoded whole.
    fn words<I: Id>(
        &mut self,
        separators: [u8; 4],
        words: &mut Words<I>,
        group: &mut Group,
    ) -> Option<()> {
        let bytes = self.text.as_bytes();
        let (chunks, rest) = bytes.as_chunks::<CHUNK>();
        let mut last = [separators[0]; CHUNK];
        last[..rest.len()].copy_from_slice(rest);
        let (mut start, mut waiting) = (0, 0);
        for (index, chunk) in chunks.iter().chain([&last]).enumerate() {
            let mut marks = find_separators(chunk, separators);
            let is_last = index == chunks.len();
            if is_last {
                marks &= u64::MAX >> (CHUNK - 1 - rest.len());
            }
            while marks != 0 {
                let end = index * CHUNK + marks.trailing_zeros() as usize;
                marks &= marks - 1;
                group.keys[waiting] = Key::new(&bytes[start..], end - start);
                group.spans[waiting] = (start, end);
                waiting += usize::from(end > start);
                start = end + 1;
            }
            if waiting >= GROUP || is_last {
                self.group(group, std::mem::take(&mut waiting), words)?;
            }
        }
        Some(())
    }

    #[inline(never)]
    fn group<I: Id>(&mut self, group: &mut Group, size: usize, words: &mut Words<I>) -> Option<()> {
        let Group { keys, spans, ids } = group;
        words.warm(&keys[..size]);
        let (mut count, mut depth) = (0, self.depth());
        for (&key, span) in keys[..size].iter().zip(spans) {
            let cached = words.get(key);
            if let Some(cached) = cached.filter(|cached| depth + count < cached.depth()) {
                ids[count..count + 8].copy_from_slice(&cached.padded_ids());
                count += cached.count();
                continue;
            }
            let is_cached = cached.is_some();
            self.ids.extend_from_slice(&ids[..std::mem::take(&mut count)]);
            self.word(&self.text[span.0..span.1], key, is_cached, words)?;
            depth = self.depth();
        }
        self.ids.extend_from_slice(&ids[..count]);
        Some(())
    }

    /// Encodes a word that the cache could not answer for.
    #[inline(never)]
    fn word<I: Id>(
        &mut self,
        word: &str,
        key: Key,
        is_cached: bool,
        words: &mut Words<I>,
    ) -> Option<()> {
        let model = self.model;
        if model.keeps_ascii && word.bytes().all(|byte| byte.is_ascii_graphic()) {
            self.normal.clear();
            self.normal.extend([SPACE, word]);
        } else if model.normalizer.normalize(word, self.normal) {
            return None;
        }
        let (first_id, first_unknown, depth) = (self.ids.len(), self.unknown.len(), self.depth());
        if !is_cached {
            let path = self.search(0.0);
            let safe_depth = self.safe_depth(&path);
            words.insert(key, &self.ids[first_id..], safe_depth);
            if depth < safe_depth {
                return Some(());
            }
            self.ids.truncate(first_id);
            self.unknown.truncate(first_unknown);
        }
        let score = model.lattice.advance(self.known.score, &self.ids[self.known.ids..]);
        let score = self.search(score).score;
        let depth = (score.abs() / model.lattice.max_step).ceil() as u32 as usize;
        self.known = Known { ids: self.ids.len(), score, depth };
        Some(())
    }

    fn search(&mut self, score: f32) -> Path {
        self.model.lattice.search(self.normal, score, self.steps, self.ids, self.unknown)
    }

    /// A bound on the running score, in units of the largest step.
    fn depth(&self) -> usize {
        self.known.depth + self.ids.len() - self.known.ids
    }

    /// The depth up to which the path that was just found from a score of 0 stays the best.
    ///
    /// A path has at most `n` pieces, and adding each errs by at most `size * EPSILON / 2`, where
    /// `size` bounds the running score. So two paths drift apart by at most `n * size * EPSILON`,
    /// and the margin was itself measured with no greater an error.
    fn safe_depth(&self, path: &Path) -> usize {
        if !path.is_spelled {
            return 0;
        }
        let n = self.normal.len();
        let size = path.margin / (2.0 * n as f32 * f32::EPSILON);
        ((size / self.model.lattice.max_step) as usize).saturating_sub(n)
    }
}

/// A bit for each byte of `chunk` that is a separator.
#[inline]
fn find_separators(chunk: &[u8; CHUNK], [a, b, c, d]: [u8; 4]) -> u64 {
    // The comparisons compile to vector instructions, and the product gathers eight flags at once.
    let flags = chunk.map(|x| u8::from((x == a) | (x == b) | (x == c) | (x == d)));
    flags.as_chunks::<8>().0.iter().enumerate().fold(0, |marks, (index, &eight)| {
        let gathered = u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        marks | gathered << (8 * index)
    })
}
