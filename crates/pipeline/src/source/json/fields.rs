//! Picks the wanted fields out of one JSON object, without building a tree.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::super::record::{Visit, utf8};
use super::super::{At, Found, Record, Value, Wanted, count_newlines, excerpt, same_name};
use crate::{Error, Result};

/// How deeply a field that is read may nest lists and objects.
const MAX_DEPTH: usize = 64;

type Parsed<T = ()> = serde_json::Result<T>;

/// Hands over a string, borrowed where it has no escapes.
struct Text<F>(F);

impl<'de, T, F: FnOnce(&str) -> T> Visitor<'de> for Text<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }
}

impl<'de, T, F: FnOnce(&str) -> T> DeserializeSeed<'de> for Text<F> {
    type Value = T;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        deserializer.deserialize_str(self)
    }
}

/// Hands over the children of an object or an array. Those of an array have an empty key.
struct Children<'f, 'de>(&'f mut dyn FnMut(&str, &'de str));

impl<'de> Visitor<'de> for Children<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<&RawValue>()? {
            let value = map.next_value::<&RawValue>()?.get();
            unquoted(key.get(), |key| self.0(key, value)).map_err(de::Error::custom)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            self.0("", item.get());
        }
        Ok(())
    }
}

/// Hands over the text of a string that has been checked already.
fn unquoted<T>(raw: &str, with: impl FnOnce(&str) -> T) -> Parsed<T> {
    match memchr::memchr(b'\\', raw.as_bytes()) {
        None => Ok(with(&raw[1..raw.len() - 1])),
        Some(_) => Text(with).deserialize(&mut serde_json::Deserializer::from_str(raw)),
    }
}

/// Checks an object or an array, and hands over each child as it is written.
pub(super) fn members<'a>(text: &'a str, each: &mut dyn FnMut(&str, &'a str)) -> Parsed {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    deserializer.deserialize_any(Children(each))?;
    deserializer.end()
}

pub(super) fn not_an_object(raw: &[u8]) -> Error {
    let found = excerpt(&String::from_utf8_lossy(&raw[..raw.len().min(256)]));
    Error::new(format!("expected a JSON object, found `{found}`")).with_hint("fix the record")
}

fn invalid(error: &serde_json::Error) -> Error {
    let (line, column) = (error.line(), error.column());
    let text = error.to_string();
    let reason = text.split(" at line ").next().unwrap_or(&text);
    let within = if line > 1 { format!("line {line} of the item, ") } else { String::new() };
    Error::new(format!("invalid JSON at {within}column {column}: {reason}"))
        .with_hint("fix the record")
}

/// If `key` is the start of the dotted `name`, the rest of the name.
fn after<'a>(name: &'a str, key: &str) -> Option<&'a str> {
    if same_name(name, key) {
        return Some("");
    }
    let dot =
        name.bytes().enumerate().find(|&(at, byte)| byte == b'.' && same_name(&name[..at], key));
    dot.map(|(at, _)| &name[at + 1..])
}

/// Adds whatever `path` leads to from `raw`, going through any lists on the way.
fn collect(raw: &str, path: &str, slot: usize, record: &mut Record, depth: usize) {
    match raw.as_bytes()[0] {
        _ if depth > MAX_DEPTH => {
            record.values[slot] = Value::Unusable("nested deeper than the limit of 64 levels");
        }
        b'n' => record.push_null(slot),
        b'{' if path.is_empty() => {
            record.values[slot] =
                Value::Unusable("an object (name one of its members, as in `a.b`)");
        }
        open @ (b'{' | b'[') => {
            let mut empty = true;
            let parsed = members(raw, &mut |key, value| {
                empty = false;
                if let Some(rest) = if open == b'[' { Some(path) } else { after(path, key) } {
                    collect(value, rest, slot, record, depth + 1);
                }
            });
            if parsed.is_err() {
                record.values[slot] = BAD_ESCAPE;
            } else if open == b'[' && empty && depth == 0 {
                record.close_list(slot);
            } else if open == b'{' && !record.has(slot) {
                // `{"answers": {"text": []}}` has the field, though nothing is in it.
                let _ = members(raw, &mut |key, value| {
                    if value.starts_with('[') && after(path, key) == Some("") && depth == 0 {
                        record.close_list(slot);
                    }
                });
            }
        }
        _ if !path.is_empty() => {}
        b'"' => {
            if unquoted(raw, |text| record.push_text(slot, text)).is_err() {
                record.values[slot] = BAD_ESCAPE;
            }
        }
        // Other numbers stay as they are written, so that `1.0` is not `1`.
        _ => match raw.parse() {
            Ok(integer) if raw != "-0" => record.push_integer(slot, integer),
            _ => record.push_text(slot, raw),
        },
    }
}

const BAD_ESCAPE: Value = Value::Unusable("not text: it has half of a surrogate pair");

/// One object on the way from an item to its records.
struct Scope<'a> {
    text: &'a str,
    /// How many parts of [`Wanted::each`] lead here.
    level: usize,
}

impl<'a> Scope<'a> {
    /// Fills the slots that this object has, over those of the objects around it, and gives the
    /// member that leads further in.
    fn fill(&self, wanted: &Wanted, record: &mut Record) -> Result<Option<&'a str>> {
        // One bit for each slot: a task has far fewer than 128.
        let (mut seen, mut exact, mut twice) = (0_u128, 0_u128, 0_u128);
        let mut inner = None;
        let parsed = members(self.text, &mut |key, value| {
            if wanted.each.get(self.level).is_some_and(|name| same_name(name, key)) {
                inner = Some(value);
            }
            for (slot, name) in wanted.names.iter().enumerate() {
                // Within `passage`, both `text` and `passage.text` mean its member `text`.
                let own = wanted.each[..self.level].iter().try_fold(name.as_str(), |name, part| {
                    name.strip_prefix(part.as_str())?.strip_prefix('.')
                });
                let name = own.unwrap_or(name);
                let Some(rest) = after(name, key) else { continue };
                let (bit, is_exact) = (1 << (slot % 128), name.starts_with(key));
                if exact & bit != 0 && !is_exact {
                    continue;
                }
                let outer = std::mem::take(&mut record.values[slot]);
                collect(value, rest, slot, record, 0);
                if !record.has(slot) {
                    record.values[slot] = outer;
                    continue;
                }
                let repeats = seen & bit != 0 && is_exact == (exact & bit != 0);
                twice = if repeats { twice | bit } else { twice & !bit };
                seen |= bit;
                exact |= if is_exact { bit } else { 0 };
            }
        });
        parsed.map_err(|error| invalid(&error))?;
        if twice != 0 {
            record.values[twice.trailing_zeros() as usize] = Value::Unusable("given twice");
        }
        Ok(inner.filter(|inner| inner.starts_with(['{', '['])))
    }

    fn read(
        &self,
        at: At,
        wanted: &Wanted,
        record: &mut Record,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        let raw = self.text.as_bytes();
        let filled = match self.text.trim_start().starts_with('{') {
            true => self.fill(wanted, record),
            false => Err(not_an_object(raw)),
        };
        let inner = match filled {
            // An object that has every field is a record, whatever else is nested in it.
            Ok(Some(inner)) if wanted.unmet(|slot| record.has(slot)).is_some() => inner,
            Ok(_) => {
                let checked = wanted.check(record, || keys(self.text));
                return visit(Found { at, raw, record: checked.map(|()| &*record) });
            }
            Err(error) => return visit(Found { at, raw, record: Err(error) }),
        };
        let (outer, mut result) = (record.values.clone(), Ok(()));
        let (mut at, mut counted) = (at, 0);
        let mut enter = |text: &'a str| {
            if let At::Item { line, .. } = &mut at {
                let offset = text.as_ptr().addr() - raw.as_ptr().addr();
                *line += count_newlines(&raw[std::mem::replace(&mut counted, offset)..offset]);
            }
            if result.is_ok() {
                record.values.clone_from(&outer);
                result = Scope { text, level: self.level + 1 }.read(at, wanted, record, visit);
            }
        };
        match inner.starts_with('[') {
            true => members(inner, &mut |_, item| enter(item)).map_err(|error| invalid(&error))?,
            false => enter(inner),
        }
        result
    }
}

/// The keys of an object, for a message.
pub(super) fn keys(object: &str) -> Vec<String> {
    let mut names = Vec::new();
    let _ = members(object, &mut |key, _| {
        if names.len() < 1000 {
            names.push(key.to_owned());
        }
    });
    names
}

/// Hands over the record or records in one object.
pub(super) fn read(
    at: At,
    raw: &[u8],
    wanted: &Wanted,
    record: &mut Record,
    visit: &mut Visit<'_>,
) -> Result<()> {
    record.clear(wanted);
    match utf8(raw) {
        Ok(text) => Scope { text, level: 0 }.read(at, wanted, record, visit),
        Err(error) => visit(Found { at, raw, record: Err(error) }),
    }
}
