//! The encoding of one text, word by word.

use super::Unigram;
use super::lattice::{Path, Step};
use super::words::{Id, Key, MAX_IDS, Words};
use crate::tokenize::pieces::SPACE;

/// Text is scanned for separators this many bytes at a time.
const CHUNK: usize = 64;
/// Words are looked up once this many have been found, so that their cache misses overlap.
const GROUP: usize = 128;
/// The most words that can be waiting: a group that a whole chunk has just joined.
const MAX_WAITING: usize = GROUP + CHUNK / 2 + 1;

/// Words that have been found and not yet encoded.
pub(super) struct Group {
    keys: [Key; MAX_WAITING],
    spans: [(usize, usize); MAX_WAITING],
    /// Their ids gather here, where a hit can write past its last id.
    ids: [u32; MAX_WAITING * MAX_IDS + 8],
}

impl Group {
    pub(super) fn new() -> Box<Self> {
        Box::new(Self { keys: [Key::NONE; _], spans: [(0, 0); _], ids: [0; _] })
    }
}

/// The last point in the output at which the running score was computed.
pub(super) struct Known {
    pub ids: usize,
    pub score: f32,
    /// The score's size in units of the largest step that a piece can make.
    pub depth: usize,
}

/// The encoding of one text.
pub(super) struct Pass<'a> {
    pub model: &'a Unigram,
    pub text: &'a str,
    pub normal: &'a mut String,
    pub steps: &'a mut Vec<Step>,
    pub ids: &'a mut Vec<u32>,
    pub unknown: &'a mut Vec<char>,
    pub known: Known,
}

impl Pass<'_> {
    /// Encodes word by word, or gives `None` if this text must be encoded whole.
    pub(super) fn words<I: Id>(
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
        let is_plain = model.keeps_ascii && word.bytes().all(|byte| byte.is_ascii_graphic());
        if !is_plain && model.normalizer.normalize(word, self.normal) {
            return None;
        }
        let (first_id, first_unknown, depth) = (self.ids.len(), self.unknown.len(), self.depth());
        if !is_cached {
            let safe_depth = if is_plain { self.runs(word, words) } else { self.search_alone() };
            words.insert(key, &self.ids[first_id..], safe_depth);
            if depth < safe_depth {
                return Some(());
            }
            self.ids.truncate(first_id);
            self.unknown.truncate(first_unknown);
        }
        if is_plain {
            self.set_normal(SPACE, word);
        }
        let score = model.lattice.advance(self.known.score, &self.ids[self.known.ids..]);
        let score = self.search(score).score;
        let depth = (score.abs() / model.lattice.max_step).ceil() as u32 as usize;
        self.known = Known { ids: self.ids.len(), score, depth };
        Some(())
    }

    /// Encodes a word of visible ASCII characters as if it began a text, and gives its safe depth.
    fn runs<I: Id>(&mut self, word: &str, words: &mut Words<I>) -> usize {
        let followers = &self.model.followers;
        let joins = |&a: &u8, &b: &u8| followers[usize::from(a & 127)] >> (b & 127) & 1 == 1;
        let (first_id, mut start, mut least) = (self.ids.len(), 0, usize::MAX);
        for length in word.as_bytes().chunk_by(joins).map(<[u8]>::len) {
            let (run, before) = (&word[start..start + length], self.ids.len());
            let key = match start {
                // The caller keeps the whole word.
                _ if length == word.len() => Key::NONE,
                0 => Key::new(run.as_bytes(), length),
                _ => Key::new(run.as_bytes(), length).within_a_word(),
            };
            let safe_depth = match words.get(key) {
                Some(cached) => {
                    self.ids.extend_from_slice(&cached.padded_ids()[..cached.count()]);
                    cached.depth()
                }
                None => {
                    self.set_normal(if start == 0 { SPACE } else { "" }, run);
                    let safe_depth = self.search_alone();
                    words.insert(key, &self.ids[before..], safe_depth);
                    safe_depth
                }
            };
            least = least.min(safe_depth.saturating_sub(before - first_id));
            start += length;
        }
        least
    }

    fn set_normal(&mut self, space: &str, text: &str) {
        self.normal.clear();
        self.normal.push_str(space);
        self.normal.push_str(text);
    }

    /// Encodes `self.normal` as if it began a text, and gives its safe depth.
    fn search_alone(&mut self) -> usize {
        let path = self.search(0.0);
        self.safe_depth(&path)
    }

    pub(super) fn search(&mut self, score: f32) -> Path {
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
