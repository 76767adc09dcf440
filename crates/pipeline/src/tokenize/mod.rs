//! Text to token ids and back, from a SentencePiece model or a `tokenizer.json`.
//!
//! Text is only ever text: a literal `</s>` or `<|endoftext|>` is spelled out, and callers insert
//! special tokens by id.

mod export;
mod json;
mod labels;
mod pieces;
mod stream;
#[cfg(test)]
mod tests;
mod unigram;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest, Sha256};

pub use stream::TextStream;

use self::json::Json;
use self::pieces::Pieces;
use crate::store::hub::ModelFiles;
use crate::{Error, Result};

/// A model's tokenizer files, best first. Where there are both, the `tokenizer.json` was converted
/// from the SentencePiece model, and not exactly.
const FILES: [&str; 5] = [
    "spiece.model",
    "tokenizer.json",
    "tokenizer.model",
    "sentencepiece.model",
    labels::PIECES_FILE,
];

/// A vocabulary with its rules. Cheap to clone, and shared between threads.
#[derive(Clone)]
pub struct Tokenizer(Arc<Shared>);

struct Shared {
    file_name: String,
    bytes: Bytes,
    digest: String,
    special: Special,
    model: Model,
}

enum Model {
    Pieces(Box<Pieces>),
    Json(Json),
}

/// The ids that callers need by role.
struct Special {
    vocab_size: u32,
    eos: u32,
    unknown: Option<u32>,
    sentinels: Vec<u32>,
    pads_with_zero: bool,
    /// Whether id 0 is a transducer's blank, which then stands in for `eos`.
    has_blank: bool,
}

impl Tokenizer {
    /// Loads the tokenizer of a model.
    pub fn load(model: &ModelFiles) -> Result<Self> {
        let lacks = || model.lacks("tokenizer (spiece.model or tokenizer.json)");
        Self::try_load(model)?.ok_or_else(lacks)
    }

    /// Like [`Self::load`], but gives `None` if the model has no tokenizer file.
    pub fn try_load(model: &ModelFiles) -> Result<Option<Self>> {
        let Some((name, location)) = model.first_of(&FILES)? else { return Ok(None) };
        let tokenizer = Self::parse(name, location.read()?).map_err(|error| error.at(&location))?;
        if matches!(tokenizer.0.model, Model::Json(_)) && !tokenizer.has_blank() {
            json::check_eos(model, tokenizer.eos_id());
        }
        Ok(Some(tokenizer))
    }

    /// Reads a `tokenizer.json`, or under any other ending a SentencePiece model.
    pub fn from_file(file_name: &str, bytes: Bytes) -> Result<Self> {
        Self::parse(file_name, bytes).map_err(|error| error.at(file_name))
    }

    /// A vocabulary for speech: the blank, the unknown id, and then these characters.
    pub fn of_characters(characters: &BTreeSet<char>) -> Result<Self> {
        Self::from_file("tokenizer.json", labels::of_characters(characters).into())
    }

    /// A vocabulary for speech: the blank, and then the pieces of a SentencePiece model.
    pub fn of_pieces(model: Bytes) -> Result<Self> {
        Self::parse(labels::PIECES_FILE, model)
    }

    fn parse(file_name: &str, bytes: Bytes) -> Result<Self> {
        let (model, special) = if file_name.ends_with(".json") {
            let (json, special) = Json::parse(&bytes)?;
            (Model::Json(json), special)
        } else {
            let (pieces, special) = Pieces::parse(bytes.clone(), file_name == labels::PIECES_FILE)?;
            (Model::Pieces(Box::new(pieces)), special)
        };
        let digest = format!("{:x}", Sha256::digest(&bytes));
        Ok(Self(Arc::new(Shared { file_name: file_name.into(), bytes, digest, special, model })))
    }

    /// The name and content of the file, from which [`Tokenizer::from_file`] makes this again.
    pub fn file(&self) -> (&str, &Bytes) {
        (&self.0.file_name, &self.0.bytes)
    }

    /// The file's SHA-256, in hexadecimal.
    pub fn digest(&self) -> &str {
        &self.0.digest
    }

    /// One more than the highest id, sentinels included.
    pub fn vocab_size(&self) -> u32 {
        self.0.special.vocab_size
    }

    /// Whether this is a vocabulary for speech, whose id 0 is the blank.
    pub fn has_blank(&self) -> bool {
        self.0.special.has_blank
    }

    /// The id that ends a text. Speech has none, and gives its blank.
    pub fn eos_id(&self) -> u32 {
        self.0.special.eos
    }

    /// The id of text that cannot be spelled, if the vocabulary has one.
    pub fn unknown_id(&self) -> Option<u32> {
        self.0.special.unknown
    }

    /// The id of `<extra_id_INDEX>`.
    pub fn sentinel(&self, index: usize) -> Option<u32> {
        self.sentinels().get(index).copied()
    }

    pub(crate) fn sentinels(&self) -> &[u32] {
        &self.0.special.sentinels
    }

    /// Whether id 0 is `<pad>`, as in T5.
    pub(crate) fn pads_with_zero(&self) -> bool {
        self.0.special.pads_with_zero
    }

    /// The text of some ids. Padding and EOS leave no trace, sentinels are written by name, and an
    /// id past the vocabulary reads as unknown.
    pub fn decode(&self, ids: &[u32]) -> String {
        match &self.0.model {
            Model::Pieces(pieces) if self.has_blank() => {
                pieces.decode(&ids.iter().filter_map(|id| id.checked_sub(1)).collect::<Vec<_>>())
            }
            Model::Pieces(pieces) => pieces.decode(ids),
            Model::Json(json) => json.decode(ids, &self.0.special),
        }
    }

    /// Starts to decode ids that come one at a time.
    pub fn stream(&self) -> TextStream {
        TextStream::new(self.clone())
    }

    /// Makes an encoder. Keep one for each thread: it gets faster as it learns the text's words.
    pub fn encoder(&self) -> Encoder {
        Encoder {
            tokenizer: self.clone(),
            unigram: unigram::Scratch::new(self.vocab_size()),
            tokens: Vec::new(),
            unknown: Vec::new(),
            is_unknown: HashMap::new(),
        }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tokenizer").field(&self.0.file_name).field(&self.0.digest).finish()
    }
}

/// One thread's state for encoding. Its word cache takes at most 8 MiB.
pub struct Encoder {
    tokenizer: Tokenizer,
    unigram: unigram::Scratch,
    tokens: Vec<json::Token>,
    unknown: Vec<char>,
    /// For models that do not say which characters they failed on.
    is_unknown: HashMap<char, bool>,
}

impl Encoder {
    /// Appends the ids of `text`, with no EOS.
    pub fn encode(&mut self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        self.unknown.clear();
        let start = ids.len();
        if let Model::Pieces(pieces) = &self.tokenizer.0.model
            && let Some(model) = pieces.unigram()
        {
            model.encode(text, &mut self.unigram, ids, &mut self.unknown);
            self.make_room_for_blank(&mut ids[start..]);
            return Ok(());
        }
        self.encode_by_library(text, ids)?;
        let Some(unknown) = self.tokenizer.unknown_id().filter(|id| ids[start..].contains(id))
        else {
            return Ok(());
        };
        for character in text.chars() {
            if !self.is_unknown.contains_key(&character) {
                let mut alone = Vec::new();
                self.encode_by_library(character.encode_utf8(&mut [0; 4]), &mut alone)?;
                self.is_unknown.insert(character, alone.contains(&unknown));
            }
            if self.is_unknown[&character] {
                self.unknown.push(character);
            }
        }
        Ok(())
    }

    /// The characters of the last text that came out as the unknown id, with repeats.
    pub fn unknown(&self) -> &[char] {
        &self.unknown
    }

    fn make_room_for_blank(&self, ids: &mut [u32]) {
        if self.tokenizer.has_blank() && matches!(self.tokenizer.0.model, Model::Pieces(_)) {
            ids.iter_mut().for_each(|id| *id += 1);
        }
    }

    fn encode_by_library(&mut self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let start = ids.len();
        let result = match &self.tokenizer.0.model {
            Model::Pieces(pieces) => pieces.encode_by_library(text, ids),
            Model::Json(json) => json.encode(text, &mut self.tokens, ids),
        };
        self.make_room_for_blank(&mut ids[start..]);
        result.map_err(|reason| {
            Error::new(format!("{} cannot encode the text: {reason}", self.tokenizer.0.file_name))
                .with_hint("use a tokenizer that has an unknown token or can spell any byte")
        })
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Encoder").field(&self.tokenizer).finish()
    }
}

fn damaged(kind: &str, reason: impl fmt::Display) -> Error {
    Error::new(format!("cannot read it as {kind}: {reason}"))
        .with_hint("the file may be cut short, or a Git LFS pointer; delete it and fetch it again")
}
