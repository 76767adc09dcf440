//! A bounded cache from short words to their ids, laid out so that a hit reads one cache line.

use std::sync::LazyLock;

/// The longest word that is cached, in bytes. The key's last byte holds the length.
const MAX_BYTES: usize = 15;
/// The most ids that a cached word may have.
pub(super) const MAX_IDS: usize = 6;
/// Depths are stored in units of this.
const DEPTH_UNIT: usize = 16;
const FIRST_SETS: usize = 1 << 9;

/// How far one cache may grow: to 8 MiB, or to less where there are so many cores that a cache for
/// each would pass 128 MiB, but at least to 1 MiB.
static MAX_BYTES_HELD: LazyLock<usize> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    ((128 << 20) / cores.next_power_of_two()).clamp(1 << 20, 8 << 20)
});

/// A width that ids are stored at.
pub(super) trait Id: Copy + Default + Into<u32> {
    fn saturating(value: usize) -> Self;
}

impl Id for u16 {
    fn saturating(value: usize) -> Self {
        value.try_into().unwrap_or(Self::MAX)
    }
}

impl Id for u32 {
    fn saturating(value: usize) -> Self {
        value.try_into().unwrap_or(Self::MAX)
    }
}

/// A word's bytes, zero-padded, and its length. No word has the key 0.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Key(u128);

impl Key {
    /// The key of every word that is too long. Nothing is stored under it.
    pub(super) const NONE: Self = Self(u128::MAX);

    /// The key of the first `length` bytes of `text`.
    #[inline]
    pub(super) fn new(text: &[u8], length: usize) -> Self {
        /// For each length, the bits to keep and the bits to set.
        const MASKS: [(u128, u128); MAX_BYTES + 1] = {
            let mut masks = [(0, 0); _];
            let mut length = 0;
            while length <= MAX_BYTES {
                masks[length] = ((1 << (8 * length)) - 1, (length as u128) << 120);
                length += 1;
            }
            masks
        };
        let Some((keep, set)) = MASKS.get(length) else { return Self::NONE };
        let bits = match text.first_chunk() {
            Some(&window) => u128::from_le_bytes(window),
            None => text[..length].iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte)),
        };
        Self(bits & keep | set)
    }

    /// The key of the same bytes where no space comes before them.
    #[inline]
    pub(super) fn within_a_word(self) -> Self {
        Self(self.0 | 1 << 127)
    }

    #[inline]
    fn hash(self) -> usize {
        let low = self.0 as u64 ^ 0x9e37_79b9_7f4a_7c15;
        let high = (self.0 >> 64) as u64 ^ 0xd6e8_feb8_6659_fd93;
        let product = u128::from(low) * u128::from(high);
        ((product >> 64) as u64 ^ product as u64) as usize
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Word<I> {
    key: Key,
    /// The ids, then their count, then the depth. One array, so that a hit is one wide copy.
    lanes: [I; 8],
}

impl<I: Id> Word<I> {
    /// The ids, followed by values of no meaning.
    #[inline]
    pub(super) fn padded_ids(&self) -> [u32; 8] {
        self.lanes.map(Into::into)
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.lanes[MAX_IDS].into() as usize
    }

    /// The ids hold for as long as the text before the word is less deep than this.
    #[inline]
    pub(super) fn depth(&self) -> usize {
        self.lanes[MAX_IDS + 1].into() as usize * DEPTH_UNIT
    }
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Set<I>([Word<I>; 2]);

/// A two-way set-associative table. It starts small and grows to [`MAX_BYTES_HELD`].
#[derive(Default)]
pub(super) struct Words<I> {
    sets: Vec<Set<I>>,
    inserted: usize,
}

// Sets are found by masking a hash, so their number is a power of two, and so must their size be.
const _: () = assert!(size_of::<Set<u16>>() == 64 && size_of::<Set<u32>>() == 128);

impl<I: Id> Words<I> {
    #[inline]
    fn set(&self, key: Key) -> Option<&Set<I>> {
        self.sets.get(key.hash() & self.sets.len().wrapping_sub(1))
    }

    /// Brings the sets of some keys into the processor's cache. Nothing here waits on a load, so
    /// many are in flight at once.
    #[inline]
    pub(super) fn warm(&self, keys: &[Key]) {
        let sets = keys.iter().filter_map(|&key| self.set(key));
        std::hint::black_box(sets.fold(0, |bits, set| bits ^ set.0[0].key.0 as u64));
    }

    #[inline]
    pub(super) fn get(&self, key: Key) -> Option<&Word<I>> {
        let Set(ways) = self.set(key)?;
        // Which way holds a word is unpredictable, so it is chosen without a branch.
        let word = &ways[usize::from(ways[1].key == key)];
        (word.key == key).then_some(word)
    }

    /// Adds a word that is not in the cache, unless it has too many bytes or ids.
    pub(super) fn insert(&mut self, key: Key, ids: &[u32], depth: usize) {
        if key == Key::NONE || ids.len() > MAX_IDS {
            return;
        }
        let most = *MAX_BYTES_HELD / size_of::<Set<I>>();
        if self.inserted >= self.sets.len() / 2 && self.sets.len() < most {
            let size = (4 * self.sets.len()).clamp(FIRST_SETS, most);
            let old = std::mem::replace(&mut self.sets, vec![Set::default(); size]);
            let words = old.iter().flat_map(|set| set.0);
            words.filter(|word| word.key != Key::default()).for_each(|word| self.place(word));
        }
        let mut lanes = [I::default(); 8];
        lanes.iter_mut().zip(ids).for_each(|(lane, &id)| *lane = I::saturating(id as usize));
        lanes[MAX_IDS] = I::saturating(ids.len());
        lanes[MAX_IDS + 1] = I::saturating(depth / DEPTH_UNIT);
        self.inserted += 1;
        self.place(Word { key, lanes });
    }

    /// Common words tend to come first, so the first way is seldom given up.
    fn place(&mut self, word: Word<I>) {
        let index = word.key.hash() & (self.sets.len() - 1);
        let Set(ways) = &mut self.sets[index];
        if ways[0].key == Key::default() {
            ways[0] = word;
            return;
        }
        if ways[1].key != Key::default() && self.inserted.is_multiple_of(16) {
            ways[0] = ways[1];
        }
        ways[1] = word;
    }
}
