//! A double-array trie over the pieces: one memory access for each byte of text.

/// A node's children lie at `base ^ byte`, so they share an aligned block of this many slots.
const BLOCK: usize = 256;
/// How far back from the end a node with several children looks for room.
const SEARCH: usize = 4 * BLOCK;
const FREE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Node {
    parent: u32,
    base: u32,
    /// A bit for each child's byte, modulo 32. Most walks end here without a further load.
    children: u32,
    /// The score of the piece that ends here, or minus infinity.
    score: f32,
}

pub(super) struct Trie {
    nodes: Vec<Node>,
    /// Apart from the nodes, since only pieces on the best path need theirs.
    ids: Vec<u32>,
}

/// A piece's text, id and score.
pub(super) type Entry<'a> = (&'a [u8], u32, f32);

impl Trie {
    pub(super) fn new(mut entries: Vec<Entry<'_>>) -> Self {
        entries.sort_unstable_by_key(|&(text, id, _)| (text, id));
        entries.dedup_by_key(|entry| entry.0);
        let mut trie = Self { nodes: Vec::new(), ids: Vec::new() };
        trie.grow();
        // Taken, yet nobody's child.
        trie.nodes[0].parent = FREE - 1;
        let mut first_free = 0;
        let mut pending = vec![(0, 0, &entries[..])];
        let mut groups = Vec::new();
        while let Some((node, depth, mut below)) = pending.pop() {
            if let Some((&(_, id, score), rest)) =
                below.split_first().filter(|(first, _)| first.0.len() == depth)
            {
                (trie.nodes[node].score, trie.ids[node], below) = (score, id, rest);
            }
            groups.clear();
            let runs = below.chunk_by(|a, b| a.0[depth] == b.0[depth]);
            groups.extend(runs.map(|run| (usize::from(run[0].0[depth]), run)));
            let Some(&(first_byte, _)) = groups.first() else { continue };

            let is_free = |slot: usize| trie.nodes[slot].parent == FREE;
            let end = trie.nodes.len();
            first_free = (first_free..end).find(|&slot| is_free(slot)).unwrap_or(end);
            let from = if groups.len() == 1 { 0 } else { end.saturating_sub(SEARCH) };
            let fits = |&base: &usize| groups.iter().all(|&(byte, _)| is_free(base ^ byte));
            let base = (from.max(first_free)..end).map(|slot| slot ^ first_byte).find(fits);
            let base = base.unwrap_or_else(|| trie.grow());
            trie.nodes[node].base = base as u32;
            for &(byte, run) in &groups {
                trie.nodes[node].children |= 1 << (byte % 32);
                trie.nodes[base ^ byte].parent = node as u32;
                pending.push((base ^ byte, depth + 1, run));
            }
        }
        trie
    }

    /// Adds an empty block, and gives its start.
    fn grow(&mut self) -> usize {
        let start = self.nodes.len();
        self.nodes.resize(
            start + BLOCK,
            Node { parent: FREE, base: 0, children: 0, score: f32::NEG_INFINITY },
        );
        self.ids.resize(start + BLOCK, 0);
        start
    }

    /// Calls `visit` with the length, node and score of each prefix of `text` that begins a piece.
    /// The score is minus infinity unless the prefix is a whole piece.
    #[inline]
    pub(super) fn prefixes(&self, text: &[u8], mut visit: impl FnMut(usize, u32, f32)) {
        let (mut at, mut node) = (0, &self.nodes[0]);
        for (index, &byte) in text.iter().enumerate() {
            if node.children >> (byte % 32) & 1 == 0 {
                return;
            }
            let child = node.base ^ u32::from(byte);
            node = &self.nodes[child as usize];
            if node.parent != at {
                return;
            }
            visit(index + 1, child, node.score);
            at = child;
        }
    }

    /// The id of the piece that ends at a node.
    pub(super) fn id(&self, node: u32) -> u32 {
        self.ids[node as usize]
    }
}
