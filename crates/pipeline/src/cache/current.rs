//! Which build of a cache is in use.
//!
//! A bucket cannot rename, and allows few writes to one name, so there is no pointer to rewrite.
//! Each change creates `current-N.json` with the next N, and the highest counts.

use serde::{Deserialize, Serialize};

use super::manifest::{is_file_name, to_json};
use crate::store::Location;
use crate::{Error, Result};

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Pointer {
    pub fingerprint: String,
    /// The model that the build was last asked for. Models that share a tokenizer share a build.
    pub model: String,
}

/// The number in the name of a pointer.
fn number(name: &str) -> Option<u64> {
    let digits = name.strip_prefix("current-")?.strip_suffix(".json")?;
    digits.parse().ok().filter(|number: &u64| number.to_string() == digits && *number < u64::MAX)
}

fn pointer(root: &Location, number: u64) -> Location {
    root.join(&format!("current-{number}.json"))
}

pub(super) fn highest(root: &Location) -> Result<Option<u64>> {
    Ok(root.list()?.iter().filter_map(|entry| number(&entry.name)).max())
}

/// The build in use, if any build was ever finished.
pub(super) fn read(root: &Location) -> Result<Option<Pointer>> {
    let Some(number) = highest(root)? else { return Ok(None) };
    let place = pointer(root, number);
    match serde_json::from_slice::<Pointer>(&place.read()?) {
        Ok(pointer) if is_file_name(&pointer.fingerprint) => Ok(Some(pointer)),
        _ => Err(Error::new(format!("{place}: the file does not name a build"))
            .with_hint("run `tpuft cache-tasks` again, which writes a new one")),
    }
}

/// Puts a finished build in use. Of builds that race, the last to get here wins.
pub(super) fn select(root: &Location, fingerprint: &str, model: &str) -> Result<()> {
    let wanted = Pointer { fingerprint: fingerprint.into(), model: model.into() };
    let json = to_json(&wanted);
    while read(root).ok().flatten().as_ref() != Some(&wanted) {
        if pointer(root, highest(root)?.map_or(1, |number| number + 1)).create(&json)? {
            break;
        }
    }
    Ok(())
}
