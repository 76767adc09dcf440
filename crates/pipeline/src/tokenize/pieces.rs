//! A SentencePiece model file: its pieces, its settings, and decoding.

use std::collections::HashMap;
use std::sync::OnceLock;

use bytes::Bytes;
use prost::Message;

use super::unigram::{Normalizer, Unigram};
use super::{Special, damaged};
use crate::{Error, Result};

/// Stands for a space in pieces.
pub(super) const SPACE: &str = "\u{2581}";
/// T5 puts this many sentinels above the pieces, counting down.
const SENTINELS: u32 = 100;
const UNIGRAM: i32 = 1;

/// The fields of SentencePiece's `ModelProto` that encoding and decoding depend on.
#[derive(Message)]
struct Proto {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<Piece>,
    #[prost(message, required, tag = "2")]
    trainer: TrainerSpec,
    #[prost(message, required, tag = "3")]
    normalizer: NormalizerSpec,
}

#[derive(Message)]
pub(super) struct Piece {
    #[prost(string, tag = "1")]
    pub(super) text: String,
    #[prost(float, tag = "2")]
    pub(super) score: f32,
    #[prost(enumeration = "Kind", optional, tag = "3")]
    kind: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum Kind {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

#[derive(Message)]
struct TrainerSpec {
    #[prost(int32, optional, tag = "3", default = "1")]
    model_type: Option<i32>,
    #[prost(bool, tag = "24")]
    space_is_suffix: bool,
    #[prost(bool, tag = "35")]
    byte_fallback: bool,
    #[prost(string, optional, tag = "44", default = " \u{2047} ")]
    unknown_surface: Option<String>,
    #[prost(string, optional, tag = "47", default = "</s>")]
    eos_piece: Option<String>,
}

#[derive(Message)]
pub(super) struct NormalizerSpec {
    #[prost(string, optional, tag = "1")]
    name: Option<String>,
    #[prost(bytes = "bytes", tag = "2")]
    pub(super) rules: Bytes,
    #[prost(bool, optional, tag = "3", default = "true")]
    pub(super) add_space: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    pub(super) collapse_spaces: Option<bool>,
    #[prost(bool, optional, tag = "5", default = "true")]
    pub(super) escape_spaces: Option<bool>,
}

impl Piece {
    fn byte(&self) -> Option<u8> {
        let digits = self.text.strip_prefix("<0x")?.strip_suffix('>')?;
        u8::from_str_radix(digits, 16).ok().filter(|_| self.kind() == Kind::Byte)
    }
}

pub(super) struct Pieces {
    proto: Proto,
    added: u32,
    unknown: u32,
    /// The id of each byte, if unknown characters are spelled in bytes.
    byte_ids: Option<Vec<u32>>,
    normalizer: Normalizer,
    /// Built on first use: training from a cache never encodes.
    unigram: OnceLock<Unigram>,
    #[cfg(feature = "sentencepiece")]
    library: Option<sentencepiece::SentencePieceProcessor>,
}

impl Pieces {
    /// The ids in the result are the model's own, or with `has_blank` each one higher.
    pub(super) fn parse(bytes: Bytes, has_blank: bool) -> Result<(Self, Special)> {
        let broken = |reason: &dyn std::fmt::Display| damaged("a SentencePiece model", reason);
        let proto = Proto::decode(bytes.clone()).map_err(|error| broken(&error))?;
        let with_ids = || proto.pieces.iter().zip(0u32..);
        let find = |kind| with_ids().filter(move |(piece, _)| piece.kind() == kind);
        let (_, unknown) =
            find(Kind::Unknown).next().ok_or_else(|| broken(&"it has no unknown piece"))?;
        if let Some((_, id)) = with_ids().find(|(p, _)| p.text.is_empty() || !p.score.is_finite()) {
            return Err(broken(&format!("piece {id} is empty or has no score")));
        }
        // The normaliser comes last, so a file that was cut between two pieces has none.
        if proto.normalizer.encoded_len() == 0 {
            return Err(broken(&"it ends before its settings"));
        }
        let eos = with_ids().find(|(piece, _)| piece.text == proto.trainer.eos_piece());
        let eos = if has_blank { Some(0) } else { eos.map(|(_, id)| id) };
        let eos = eos.ok_or_else(|| {
            Error::new("the tokenizer has no piece that ends a text")
                .with_hint("train it with an EOS piece, as with --eos_id=1")
        })?;
        let byte_ids = proto.trainer.byte_fallback.then(|| {
            let mut ids = vec![unknown; 256];
            for (byte, id) in find(Kind::Byte).filter_map(|(piece, id)| Some((piece.byte()?, id))) {
                ids[usize::from(byte)] = id;
            }
            ids
        });

        // mT5 has its sentinels among the pieces.
        let named: HashMap<&str, u32> = with_ids()
            .filter_map(|(piece, id)| {
                Some((piece.text.trim_start_matches(SPACE).strip_prefix("<extra_id_")?, id))
            })
            .collect();
        let mut sentinels: Vec<u32> =
            (0..).map_while(|index| named.get(&*format!("{index}>")).copied()).collect();
        let count = proto.pieces.len() as u32;
        sentinels.retain(|_| !has_blank);
        let added = if sentinels.is_empty() && !has_blank { SENTINELS } else { 0 };
        sentinels.extend((count..count + added).rev());

        let protected = find(Kind::UserDefined).map(|(piece, _)| &*piece.text);
        let normalizer =
            Normalizer::new(&proto.normalizer, proto.trainer.space_is_suffix, protected)
                .ok_or_else(|| broken(&"its normalisation rules are damaged"))?;
        let is_unigram = proto.trainer.model_type() == UNIGRAM;
        #[cfg(not(feature = "sentencepiece"))]
        if !is_unigram {
            return Err(Error::new("this build of tpuft reads only Unigram SentencePiece models")
                .with_hint("install cmake, and build tpuft with `--features sentencepiece`"));
        }
        let pieces = Self {
            proto,
            added,
            unknown,
            byte_ids,
            normalizer,
            unigram: OnceLock::new(),
            #[cfg(feature = "sentencepiece")]
            library: (!is_unigram)
                .then(|| sentencepiece::SentencePieceProcessor::from_serialized_proto(&bytes))
                .transpose()
                .map_err(|error| broken(&error))?,
        };
        let special = Special {
            vocab_size: count + added + u32::from(has_blank),
            eos,
            unknown: Some(unknown + u32::from(has_blank)),
            sentinels,
            pads_with_zero: !has_blank && pieces.proto.pieces[0].text == "<pad>",
            has_blank,
        };
        Ok((pieces, special))
    }

    /// How many sentinels lie above the pieces.
    pub(super) fn added(&self) -> u32 {
        self.added
    }

    /// The text of a piece.
    pub(super) fn name(&self, id: u32) -> Option<&str> {
        self.proto.pieces.get(id as usize).map(|piece| &*piece.text)
    }

    /// Our own encoder, if the model is of its type.
    pub(super) fn unigram(&self) -> Option<&Unigram> {
        let build = || {
            let (normalizer, byte_ids) = (self.normalizer.clone(), self.byte_ids.clone());
            Unigram::new(&self.proto.pieces, normalizer, self.unknown, byte_ids)
        };
        (self.proto.trainer.model_type() == UNIGRAM).then(|| self.unigram.get_or_init(build))
    }

    #[cfg_attr(not(feature = "sentencepiece"), allow(unused_variables, clippy::ptr_arg))]
    pub(super) fn encode_by_library(&self, text: &str, ids: &mut Vec<u32>) -> Result<(), String> {
        #[cfg(feature = "sentencepiece")]
        if let Some(library) = &self.library {
            let pieces = library.encode(text).map_err(|error| error.to_string())?;
            ids.extend(pieces.iter().map(|piece| piece.id));
            return Ok(());
        }
        Err("the SentencePiece library is not loaded".into())
    }

    pub(super) fn decode(&self, ids: &[u32]) -> String {
        let Proto { pieces, trainer, normalizer } = &self.proto;
        let top = pieces.len() as u32 + self.added;
        let mut text = Vec::new();
        let mut may_trim = normalizer.add_space() || normalizer.collapse_spaces();
        for &id in ids {
            let sentinel;
            let mut piece = match pieces.get(id as usize).map(|piece| (piece, piece.kind())) {
                Some((_, Kind::Control)) => continue,
                Some((piece, Kind::Byte)) => {
                    text.extend(piece.byte());
                    continue;
                }
                Some((piece, kind)) if kind != Kind::Unknown => &*piece.text,
                None if id < top => {
                    sentinel = format!("{SPACE}<extra_id_{}>", top - 1 - id);
                    &*sentinel
                }
                _ => trainer.unknown_surface(),
            };
            if may_trim && text.is_empty() {
                piece = piece.strip_prefix(SPACE).unwrap_or(piece);
                may_trim = normalizer.collapse_spaces();
            }
            text.extend(piece.replace(SPACE, " ").bytes());
        }
        String::from_utf8_lossy(&text).into_owned()
    }
}
