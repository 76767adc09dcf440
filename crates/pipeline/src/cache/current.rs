//! Which build of a cache is in use.
//!
//! A bucket cannot rename, and allows few writes to one name, so there is no pointer to rewrite.
//! Each change creates `current-N.json` with the next N, and the highest counts.

use serde::{Deserialize, Serialize};

use super::manifest::{is_file_name, to_json};
use crate::store::Location;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Pointer {
    fingerprint: String,
}

/// The number in the name of a pointer.
pub(super) fn number(name: &str) -> Option<u64> {
    let digits = name.strip_prefix("current-")?.strip_suffix(".json")?;
    digits.parse().ok().filter(|number: &u64| number.to_string() == digits && *number < u64::MAX)
}

fn pointer(root: &Location, number: u64) -> Location {
    root.join(&format!("current-{number}.json"))
}

pub(super) fn highest(root: &Location) -> Result<Option<u64>> {
    Ok(root.list()?.iter().filter_map(|entry| number(&entry.name)).max())
}

/// The fingerprint of the build in use, if any build was ever finished.
pub(super) fn read(root: &Location) -> Result<Option<String>> {
    let Some(number) = highest(root)? else { return Ok(None) };
    let place = pointer(root, number);
    match serde_json::from_slice::<Pointer>(&place.read()?) {
        Ok(Pointer { fingerprint }) if is_file_name(&fingerprint) => Ok(Some(fingerprint)),
        _ => Err(Error::new(format!("{place}: the file does not name a build"))
            .with_hint("run `tpuft cache-tasks` again, which writes a new one")),
    }
}

/// Puts a finished build in use. Of builds that race, the last to get here wins.
pub(super) fn select(root: &Location, fingerprint: &str) -> Result<()> {
    let json = to_json(&Pointer { fingerprint: fingerprint.into() });
    while read(root).ok().flatten().as_deref() != Some(fingerprint) {
        if pointer(root, highest(root)?.map_or(1, |number| number + 1)).create(&json)? {
            break;
        }
    }
    Ok(())
}
