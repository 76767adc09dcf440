//! The vocabularies of speech, where id 0 is the transducer's blank and no id ends a text.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

/// Under this name, a SentencePiece model's ids are each one higher, to make room for the blank.
pub(super) const PIECES_FILE: &str = "labels.model";

pub(super) const BLANK: &str = "<blank>";
const UNKNOWN: &str = "<unk>";

/// A `tokenizer.json` that spells each of `characters`, in their order from id 2.
pub(super) fn of_characters(characters: &BTreeSet<char>) -> String {
    let special = [BLANK, UNKNOWN];
    let names = special.map(String::from).into_iter().chain(characters.iter().map(char::to_string));
    let vocab: Map<_, _> = names.zip((0..).map(Value::from)).collect();
    let added = special.iter().zip(0..).map(|(content, id)| {
        json!({
            "id": id, "content": content, "single_word": false, "lstrip": false, "rstrip": false,
            "normalized": false, "special": true,
        })
    });
    let file = json!({
        "version": "1.0",
        "added_tokens": added.collect::<Vec<_>>(),
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "unk_token": UNKNOWN, "vocab": vocab, "merges": []},
    });
    file.to_string()
}
