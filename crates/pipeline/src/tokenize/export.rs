//! The files from which `transformers` loads a tokenizer.

use bytes::Bytes;
use serde_json::json;

use super::{Model, Tokenizer};

impl Tokenizer {
    /// The name and content of each file that `AutoTokenizer.from_pretrained` needs.
    pub fn export_files(&self) -> Vec<(String, Bytes)> {
        let name = |id: u32| match &self.0.model {
            Model::Pieces(pieces) => pieces.name(id).map(String::from),
            Model::Json(json) => json.name(id),
        };
        let end = name(self.eos_id());
        let mut config = json!({
            "eos_token": end,
            "unk_token": self.unknown_id().and_then(name),
            "pad_token": self.pads_with_zero().then(|| name(0)).flatten(),
            "clean_up_tokenization_spaces": false,
        });
        let file = match &self.0.model {
            Model::Pieces(pieces) => {
                config["tokenizer_class"] = "T5Tokenizer".into();
                config["extra_ids"] = pieces.added().into();
                "spiece.model"
            }
            Model::Json(_) => {
                // This class takes the file as it is, whichever model it is beside.
                config["tokenizer_class"] = "PreTrainedTokenizerFast".into();
                config["model_input_names"] = json!(["input_ids", "attention_mask"]);
                if !self.pads_with_zero() {
                    config["bos_token"] = end.into();
                }
                "tokenizer.json"
            }
        };
        config.as_object_mut().expect("an object").retain(|_, value| !value.is_null());
        let config = format!("{config:#}\n");
        vec![(file.into(), self.0.bytes.clone()), ("tokenizer_config.json".into(), config.into())]
    }
}
