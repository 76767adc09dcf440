//! SentencePiece's normaliser: the rules compiled into the model, and its handling of spaces.

use std::sync::Arc;

use super::trie::Trie;
use crate::tokenize::pieces::{NormalizerSpec, SPACE};

#[derive(Clone)]
pub(in crate::tokenize) struct Normalizer {
    rules: Arc<Rules>,
    /// User-defined pieces, which no rule may touch.
    protected: Option<Arc<Trie>>,
    space: &'static str,
    add_space: bool,
    collapse_spaces: bool,
    space_is_suffix: bool,
}

/// Replacements, keyed by a trie in the layout of the darts-clone library.
#[derive(Default)]
struct Rules {
    units: Vec<Unit>,
    /// The replacements, each ended by a zero byte.
    texts: String,
}

#[derive(Clone, Copy)]
struct Unit(u32);

impl Unit {
    /// The byte that leads here. Units that hold a value have the top bit set, and match no byte.
    fn label(self) -> usize {
        (self.0 & 0x8000_00ff) as usize
    }

    fn ends_a_rule(self) -> bool {
        self.0 & 0x100 != 0
    }

    fn offset(self) -> usize {
        ((self.0 >> 10) << ((self.0 & 0x200) >> 6)) as usize
    }

    fn value(self) -> usize {
        (self.0 & 0x7fff_ffff) as usize
    }
}

impl Rules {
    fn parse(blob: &[u8]) -> Option<Self> {
        if blob.is_empty() {
            return Some(Self::default());
        }
        let (length, rest) = blob.split_first_chunk()?;
        let (units, texts) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let units = units.as_chunks().0.iter().map(|&unit| Unit(u32::from_le_bytes(unit)));
        Some(Self { units: units.collect(), texts: String::from_utf8(texts.to_vec()).ok()? })
    }

    fn root(&self) -> usize {
        self.units.first().map_or(0, |unit| unit.offset())
    }

    /// The child's base, and whether a rule ends at it.
    fn child(&self, base: usize, byte: u8) -> Option<(usize, bool)> {
        let slot = base ^ usize::from(byte);
        let unit = self.units.get(slot).filter(|unit| unit.label() == usize::from(byte))?;
        Some((slot ^ unit.offset(), unit.ends_a_rule()))
    }

    /// The length and replacement of the longest rule that `text` starts with.
    fn longest(&self, text: &str) -> Option<(usize, &str)> {
        let (mut base, mut found) = (self.root(), None);
        for (index, byte) in text.bytes().enumerate() {
            let Some((next, ends)) = self.child(base, byte) else { break };
            base = next;
            if ends && text.is_char_boundary(index + 1) {
                found = Some((index + 1, base));
            }
        }
        let (length, base) = found?;
        Some((length, self.texts.get(self.units.get(base)?.value()..)?.split('\0').next()?))
    }

    /// Calls `visit` with each edge of the trie that can be reached over `allowed` bytes: the base
    /// that it leaves, its byte, and whether a rule ends there.
    fn walk(&self, allowed: impl Fn(u8) -> bool, mut visit: impl FnMut(usize, u8, bool)) {
        // Every edge under the base that it leaves, to save probing 255 bytes at each node.
        let mut edges: Vec<(usize, u8)> = (self.units.iter().enumerate())
            .filter_map(|(slot, unit)| Some((slot ^ unit.label(), unit.label().try_into().ok()?)))
            .filter(|&(_, byte)| byte != 0 && allowed(byte))
            .collect();
        edges.sort_unstable();
        let mut seen = vec![false; self.units.len()];
        let mut pending = vec![self.root()];
        while let Some(base) = pending.pop() {
            if seen.get_mut(base).is_none_or(|seen| std::mem::replace(seen, true)) {
                continue;
            }
            let from = edges.partition_point(|edge| edge.0 < base);
            for &(_, byte) in edges[from..].iter().take_while(|edge| edge.0 == base) {
                if let Some((next, ends)) = self.child(base, byte) {
                    visit(base, byte, ends);
                    pending.push(next);
                }
            }
        }
    }
}

impl Normalizer {
    /// Gives `None` if the rules are damaged.
    pub(in crate::tokenize) fn new<'a>(
        spec: &NormalizerSpec,
        space_is_suffix: bool,
        protected: impl Iterator<Item = &'a str>,
    ) -> Option<Self> {
        let protected: Vec<_> = protected.map(|text| (text.as_bytes(), 0, 0.0)).collect();
        Some(Self {
            rules: Arc::new(Rules::parse(&spec.rules)?),
            protected: (!protected.is_empty()).then(|| Arc::new(Trie::new(protected))),
            space: if spec.escape_spaces() { SPACE } else { " " },
            add_space: spec.add_space(),
            collapse_spaces: spec.collapse_spaces(),
            space_is_suffix,
        })
    }

    /// Those of `candidates` at which a text can be cut, so that the parts normalise on their own
    /// to the same result as the whole.
    pub(super) fn separators(&self, candidates: &[u8]) -> Vec<u8> {
        if !(self.add_space && self.collapse_spaces && self.space == SPACE) || self.space_is_suffix
        {
            return Vec::new();
        }
        let root = self.rules.root();
        let mut in_a_longer_rule = [false; 256];
        let mut has_children = std::collections::HashSet::new();
        self.rules.walk(
            |_| true,
            |base, byte, _| {
                in_a_longer_rule[usize::from(byte)] |= base != root;
                has_children.insert(base);
            },
        );
        let separates = |&byte: &u8| {
            !in_a_longer_rule[usize::from(byte)]
                && self
                    .rules
                    .child(root, byte)
                    .is_none_or(|(base, _)| !has_children.contains(&base))
                && self.step(char::from(byte).encode_utf8(&mut [0; 4])).1 == " "
        };
        candidates.iter().copied().filter(separates).collect()
    }

    /// Whether the rules leave alone any text made only of visible ASCII characters.
    pub(super) fn keeps_ascii(&self) -> bool {
        let mut keeps = true;
        self.rules.walk(|byte| byte.is_ascii_graphic(), |_, _, ends| keeps &= !ends);
        keeps
    }

    /// How many bytes the next step takes from `text`, and what it puts in their place.
    fn step<'a>(&'a self, text: &'a str) -> (usize, &'a str) {
        let mut kept = 0;
        if let Some(protected) = &self.protected {
            protected.prefixes(text.as_bytes(), |length, _, score| {
                kept = if score.is_finite() { length } else { kept };
            });
        }
        if kept == 0 {
            match self.rules.longest(text) {
                Some(replacement) => return replacement,
                None => kept = text.chars().next().map_or(0, char::len_utf8),
            }
        }
        (kept, &text[..kept])
    }

    /// Replaces `out` with the normal form of `text`. Says whether a literal `▁` was trimmed from
    /// the end, which would have stayed had more text followed.
    pub(super) fn normalize(&self, mut text: &str, out: &mut String) -> bool {
        out.clear();
        while self.collapse_spaces
            && let (length @ 1.., " ") = self.step(text)
        {
            text = &text[length..];
        }
        if text.is_empty() {
            return false;
        }
        if self.add_space && !self.space_is_suffix {
            out.push_str(self.space);
        }
        let mut after_space = self.collapse_spaces;
        while !text.is_empty() {
            let (length, replacement) = self.step(text);
            text = &text[length..];
            let part = if after_space { replacement.trim_start_matches(' ') } else { replacement };
            for character in part.chars() {
                if character == ' ' {
                    out.push_str(self.space)
                } else {
                    out.push(character)
                }
                after_space = self.collapse_spaces && character == ' ';
            }
        }
        let mut trimmed = 0;
        while self.collapse_spaces && out.ends_with(self.space) {
            out.truncate(out.len() - self.space.len());
            trimmed += 1;
        }
        if self.add_space && self.space_is_suffix {
            out.push_str(self.space);
        }
        trimmed > usize::from(after_space)
    }
}
