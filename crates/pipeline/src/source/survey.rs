//! The pass over a file that hashes it. It also finds the line ends, so that a line-oriented file is
//! cut into numbered units without a serial scan.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::remote::WINDOW_BYTES;
use super::stream::Wrapping;
use super::{Blob, CHUNK_BYTES, count_newlines};
use crate::Result;
use crate::progress::Bar;
use crate::store::Location;

/// A file and what one pass over it showed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Surveyed {
    pub blob: Blob,
    /// How many bytes of work each of its bytes stands for: more than 1 if it lists audio files.
    pub weight: u64,
    pub(super) block_bytes: usize,
    /// Only cutting needs these, and a worker is handed its units.
    #[serde(skip)]
    pub(super) blocks: Vec<Block>,
    digest: [u8; 16],
    has_quote: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Block {
    pub newlines: u64,
    pub last_line_end: Option<u64>,
}

/// What is kept on disk about one version of a file in a bucket.
#[derive(Serialize, Deserialize)]
struct Note {
    blocks: Vec<Block>,
    digest: [u8; 16],
    has_quote: bool,
    checksums: Vec<Option<u32>>,
}

impl Blob {
    /// Reads the whole file once, in parallel, and looks at it `block_bytes` at a time.
    pub(crate) fn survey(self, block_bytes: usize, bar: &dyn Bar) -> Result<Surveyed> {
        let note = self.scan(block_bytes, bar)?;
        Ok(Surveyed::new(self, block_bytes, note))
    }

    /// Like [`Self::survey`], but a file in a bucket is downloaded only if the folder `notes` knows
    /// nothing of this version.
    pub(crate) fn survey_once(
        self,
        block_bytes: usize,
        notes: Option<&Location>,
        bar: &dyn Bar,
    ) -> Result<Surveyed> {
        let versioned = self.remote().filter(|remote| remote.version.is_some());
        let Some((remote, notes)) = versioned.zip(notes) else {
            return self.survey(block_bytes, bar);
        };
        let key = serde_json::json!([1, self.name, remote.version, self.size, block_bytes]);
        let place = notes.join(&format!("{:032x}.json", xxh3_128(key.to_string().as_bytes())));
        // Notes only save time, so one that cannot be read or written is no failure.
        let known = place.try_read().ok().flatten();
        let note = match known.and_then(|bytes| serde_json::from_slice::<Note>(&bytes).ok()) {
            Some(note) => {
                remote.expect(&note.checksums);
                bar.skip(self.size);
                note
            }
            None => {
                let note = self.scan(block_bytes, bar)?;
                let _ = place.put(&serde_json::to_vec(&note).expect("it is only numbers"));
                note
            }
        };
        Ok(Surveyed::new(self, block_bytes, note))
    }

    fn scan(&self, block_bytes: usize, bar: &dyn Bar) -> Result<Note> {
        let most = if self.is_remote() { WINDOW_BYTES } else { CHUNK_BYTES as u64 };
        let stride = (most / block_bytes as u64).max(1) * block_bytes as u64;
        let scan_stride = |start: u64| {
            let bytes = self.read(start..start + stride)?;
            bar.advance(bytes.len() as u64);
            let blocks = bytes.chunks(block_bytes).zip((start..).step_by(block_bytes));
            let blocks = blocks.map(|(bytes, start)| {
                let last_line_end = memchr::memrchr(b'\n', bytes).map(|at| start + at as u64 + 1);
                (Block { newlines: count_newlines(bytes), last_line_end }, xxh3_128(bytes))
            });
            Ok((blocks.collect::<Vec<_>>(), memchr::memchr(b'"', &bytes).is_some()))
        };
        let strides = (0..self.size.div_ceil(stride)).into_par_iter();
        let strides = strides.map(|at| scan_stride(at * stride)).collect::<Result<Vec<_>>>()?;
        if let Some(remote) = self.remote()
            && remote.mend()?
        {
            return self.scan(block_bytes, &crate::progress::Silent);
        }
        let has_quote = strides.iter().any(|(_, has_quote)| *has_quote);
        let (mut hasher, mut blocks) = (Xxh3::new(), Vec::new());
        for (block, hash) in strides.into_iter().flat_map(|(blocks, _)| blocks) {
            hasher.update(&hash.to_le_bytes());
            blocks.push(block);
        }
        let checksums = self.remote().map(|remote| remote.checksums()).unwrap_or_default();
        Ok(Note { blocks, digest: hasher.digest128().to_le_bytes(), has_quote, checksums })
    }
}

impl Surveyed {
    fn new(blob: Blob, block_bytes: usize, Note { blocks, digest, has_quote, .. }: Note) -> Self {
        Self { blob, weight: 1, block_bytes, blocks, digest, has_quote }
    }

    /// A hash of the content alone.
    pub(crate) fn digest(&self) -> u128 {
        u128::from_le_bytes(self.digest)
    }

    pub(super) fn may_hold_quotes(&self, wrapping: Wrapping) -> bool {
        !wrapping.is_plain() || self.has_quote
    }
}
