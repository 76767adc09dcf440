//! `tokenizer.json`, through the `tokenizers` crate.

use std::collections::HashMap;

use serde_json::Value;
use tokenizers::pipeline::{EncodeOptions, Override, PipelineTokenizer};

use super::labels::BLANK;
use super::{Special, damaged};
use crate::store::hub::ModelFiles;
use crate::{Error, Result};

pub(super) type Token = tokenizers::pipeline::PipelineToken;

/// The file gives its tokens no roles, so they are known by their customary names, best first.
const EOS_NAMES: [&str; 7] =
    ["</s>", "<|endoftext|>", "<|end_of_text|>", "<eos>", "<EOS>", "[EOS]", "[SEP]"];

const AS_PLAIN_TEXT: EncodeOptions = EncodeOptions {
    add_special_tokens: false,
    encode_special_tokens: true,
    padding: Override::Off,
    truncation: Override::Off,
};

pub(super) struct Json(PipelineTokenizer);

impl Json {
    pub(super) fn parse(bytes: &[u8]) -> Result<(Self, Special)> {
        let mut document: Value =
            serde_json::from_slice(bytes).map_err(|error| damaged("JSON", error))?;
        let special = special(&document)?;
        let unsupported = |reason: String| {
            Error::new(format!("cannot use this tokenizer: {reason}"))
                .with_hint("use the model's SentencePiece file if it has one, or another model")
        };
        tokenizers::canonicalize_value(&mut document).map_err(|e| unsupported(e.to_string()))?;
        let tokenizer = tokenizers::from_json(&document.to_string());
        Ok((Self(tokenizer.map_err(|error| unsupported(error.to_string()))?), special))
    }

    pub(super) fn encode(
        &self,
        text: &str,
        tokens: &mut Vec<Token>,
        ids: &mut Vec<u32>,
    ) -> Result<(), String> {
        tokens.clear();
        self.0.encode_into(text, &AS_PLAIN_TEXT, tokens).map_err(|error| error.to_string())?;
        ids.extend_from_slice(Token::cast_slice(tokens));
        Ok(())
    }

    /// The name of a special token.
    pub(super) fn name(&self, id: u32) -> Option<String> {
        self.0.get_added_vocabulary().simple_id_to_token(id)
    }

    pub(super) fn decode(&self, ids: &[u32], special: &Special) -> String {
        let added = self.0.get_added_vocabulary();
        let shown = |&id: &u32| {
            if id >= special.vocab_size {
                return special.unknown;
            }
            let hidden = id == special.eos
                || added.simple_id_to_token(id).is_some_and(|name| added.is_special_token(&name))
                    && Some(id) != special.unknown
                    && !special.sentinels.contains(&id);
            (!hidden).then_some(id)
        };
        let ids: Vec<u32> = ids.iter().filter_map(shown).collect();
        self.0.decode(&ids, false).unwrap_or_else(|_| char::REPLACEMENT_CHARACTER.into())
    }
}

fn special(document: &Value) -> Result<Special> {
    let model = &document["model"];
    let mut ids: HashMap<&str, u64> = match &model["vocab"] {
        Value::Object(map) => map.iter().filter_map(|(k, id)| Some((&**k, id.as_u64()?))).collect(),
        Value::Array(list) => {
            list.iter().zip(0..).filter_map(|(pair, id)| Some((pair[0].as_str()?, id))).collect()
        }
        _ => return Err(damaged("a tokenizer", "it has no `model.vocab`")),
    };
    let added = document["added_tokens"].as_array().into_iter().flatten();
    ids.extend(added.filter_map(|token| Some((token["content"].as_str()?, token["id"].as_u64()?))));
    // Batches hold ids as 32-bit signed integers.
    let vocab_size = ids.values().max().and_then(|&id| i32::try_from(id).ok()?.checked_add(1));
    let vocab_size =
        vocab_size.ok_or_else(|| damaged("a tokenizer", "its ids are out of range"))?;
    let id = |name: &str| ids.get(name).map(|&id| id as u32);
    let declared = document["role_to_token"]["eos_token"].as_str();
    let blank = id(BLANK).filter(|&id| id == 0);
    let eos = declared.into_iter().chain(EOS_NAMES).find_map(id).or(blank).ok_or_else(|| {
        Error::new("the tokenizer has no token that ends a text")
            .with_hint(format!("add one of these to it: {}", EOS_NAMES.join(" ")))
    })?;
    let unknown = model["unk_token"].as_str().and_then(id);
    Ok(Special {
        vocab_size: vocab_size as u32,
        eos,
        has_blank: blank == Some(eos),
        pads_with_zero: id("<pad>") == Some(0),
        unknown: unknown.or(model["unk_id"].as_u64().map(|id| id as u32)),
        sentinels: (0..).map_while(|index| id(&format!("<extra_id_{index}>"))).collect(),
    })
}

/// Warns if the model's configuration ends texts with another id than the one found by name.
pub(super) fn check_eos(model: &ModelFiles, eos: u32) {
    // A tokenizer is usable without a configuration, and whoever needs one reports its faults.
    let config = model.try_get("config.json").ok().flatten().and_then(|file| file.read().ok());
    let config = config.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    let declared = config.and_then(|config| config["eos_token_id"].as_u64());
    if let Some(declared) = declared.filter(|&declared| declared != u64::from(eos)) {
        let name = model.name();
        model.sink().warn(&format!(
            "texts will end with id {eos}, but config.json of {name} has eos_token_id {declared}"
        ));
    }
}
