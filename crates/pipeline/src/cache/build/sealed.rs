//! JSON with a checksum, for what the steps of a build tell each other. A flipped bit in a count
//! would otherwise go into the manifest.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::cache::manifest::{Checksum, to_json};

/// What every sealed value starts with.
pub(super) const START: &[u8] = br#"{"checksum":"#;

#[derive(Serialize, Deserialize)]
struct Sealed<'a> {
    checksum: Checksum,
    #[serde(borrow)]
    content: &'a RawValue,
}

pub(super) fn seal(value: &impl Serialize) -> Vec<u8> {
    let content = serde_json::value::to_raw_value(value).expect("its keys are plain");
    to_json(&Sealed { checksum: Checksum::of(content.get().as_bytes()), content: &content })
}

/// What was sealed, unless it is damaged.
pub(super) fn open<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let Sealed { checksum, content } = serde_json::from_slice(bytes).ok()?;
    let content = Some(content.get()).filter(|text| Checksum::of(text.as_bytes()) == checksum)?;
    serde_json::from_str(content).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_flipped_bit_gives_another_value() {
        let value = ("part".to_string(), u128::MAX - 7);
        let whole = seal(&value);
        assert_eq!(open(&whole), Some(value.clone()));
        for bit in 0..8 * whole.len() {
            let mut bytes = whole.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(open::<(String, u128)>(&bytes).is_none_or(|read| read == value));
        }
    }
}
