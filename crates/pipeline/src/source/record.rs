//! What a task wants from a record, and the reusable buffer that a reader puts it in.

use std::fmt::{Display, Write};
use std::ops::Range;

use super::{At, listed};
use crate::{Error, Result};

/// Whether two field names differ only in letter case, spaces, `_` and `-`. A `/`, which is how
/// TFDS writes nesting, equals a `.`.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars()
            .filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-' | '\u{feff}' | '\u{200b}'))
            .map(|c| if c == '/' { '.' } else { c })
            .flat_map(char::to_lowercase)
    }
    // This runs for every key of every record, and most pairs differ in their first letter.
    if let (Some(a), Some(b)) = (a.bytes().next(), b.bytes().next())
        && a.is_ascii_alphanumeric()
        && b.is_ascii_alphanumeric()
        && !a.eq_ignore_ascii_case(&b)
    {
        return false;
    }
    a == b || letters(a).eq(letters(b))
}

/// What a task reads from each record.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wanted {
    /// Every field that it may read. A field's index here is its slot in a [`Record`].
    pub names: Vec<String>,
    pub needs: Vec<Need>,
    /// The names of the columns of a table that has no header.
    pub columns: Vec<String>,
    /// The path of nested JSON lists whose innermost objects are the records.
    pub each: Vec<String>,
    /// Whether plain text is running text, rather than a record on each line.
    pub documents: bool,
    /// Whether running text keeps its carriage returns, and the whitespace at its end.
    pub verbatim: bool,
    /// Whether the records are clips, whose fields may be the bytes of an audio file.
    pub speech: bool,
}

/// One value that a task cannot do without.
#[derive(Clone, Debug)]
pub(crate) struct Need {
    /// Sets of slots, best first, any one of which is enough.
    pub choices: Vec<Vec<usize>>,
}

impl Need {
    fn chosen(&self, present: &impl Fn(usize) -> bool) -> Option<&Vec<usize>> {
        self.choices.iter().find(|slots| slots.iter().all(|&slot| present(slot)))
    }
}

impl Wanted {
    /// The slot of `name`, which is added if it is new.
    pub(crate) fn slot(&mut self, name: &str) -> usize {
        self.names.iter().position(|known| known == name).unwrap_or_else(|| {
            self.names.push(name.into());
            self.names.len() - 1
        })
    }

    pub(super) fn unmet(&self, present: impl Fn(usize) -> bool) -> Option<&Need> {
        self.needs.iter().find(|need| need.chosen(&present).is_none())
    }

    /// Whether fields of these names are enough.
    pub(super) fn is_met_by<S: AsRef<str>>(&self, names: &[S]) -> bool {
        self.unmet(|slot| names.iter().any(|n| same_name(n.as_ref(), &self.names[slot]))).is_none()
    }

    /// Whether the task reads fields of both names, and for different purposes.
    pub(super) fn tells_apart(&self, a: &str, b: &str) -> bool {
        let purpose = |name: &str| {
            let has = |need: &Need| {
                need.choices.iter().flatten().any(|&slot| same_name(&self.names[slot], name))
            };
            self.needs.iter().position(has)
        };
        purpose(a).zip(purpose(b)).is_some_and(|(a, b)| a != b)
    }

    /// The slots that will be read, of those that are present.
    pub(super) fn used(&self, present: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut used = Vec::new();
        for &slot in self.needs.iter().filter_map(|need| need.chosen(&present)).flatten() {
            if !used.contains(&slot) {
                used.push(slot);
            }
        }
        used
    }

    /// The slots that are read from a record, a bit for each.
    pub(super) fn choice(&self, record: &Record) -> u128 {
        let chosen = self.needs.iter().filter_map(|need| need.chosen(&|slot| record.has(slot)));
        chosen.flatten().fold(0, |bits, slot| bits | (1 << (slot % 128)))
    }

    /// Says which fields will be read, for a note.
    pub(super) fn describe(&self, present: impl Fn(usize) -> bool) -> String {
        format!("reading {}", listed(self.used(present).iter().map(|&slot| &self.names[slot])))
    }

    /// For each slot, which of the `columns` of a table fills it.
    pub(super) fn bind<S: AsRef<str>>(&self, columns: &[S]) -> Result<Vec<Option<usize>>> {
        let matches = |name: &str| {
            let find = |equal: fn(&str, &str) -> bool| -> Vec<usize> {
                (0..columns.len()).filter(|&at| equal(columns[at].as_ref(), name)).collect()
            };
            Some(find(|a, b| a == b)).filter(|at| !at.is_empty()).unwrap_or_else(|| find(same_name))
        };
        let matches: Vec<_> = self.names.iter().map(|name| matches(name)).collect();
        let present = |slot: usize| !matches[slot].is_empty();
        if let Some(need) = self.unmet(present) {
            return Err(self.absent(need, columns));
        }
        let mut bound = vec![None; self.names.len()];
        for slot in self.used(present) {
            if matches[slot].len() > 1 {
                return Err(Error::new(format!("two columns are named `{}`", self.names[slot]))
                    .with_hint("rename one of them"));
            }
            bound[slot] = Some(matches[slot][0]);
        }
        Ok(bound)
    }

    /// Fails if `record` lacks a field. `names` gives those that it has.
    pub(super) fn check(&self, record: &Record, names: impl Fn() -> Vec<String>) -> Result<()> {
        self.unmet(|slot| record.has(slot)).map_or(Ok(()), |need| Err(self.absent(need, &names())))
    }

    fn absent<S: AsRef<str>>(&self, need: &Need, found: &[S]) -> Error {
        let fewest = need.choices.iter().map(Vec::len).min().unwrap_or(0);
        let choices = need.choices.iter().filter(|slots| slots.len() == fewest);
        let names: Vec<_> = choices.flatten().map(|&slot| self.names[slot].as_str()).collect();
        let absent = match names.split_first() {
            Some((first, [])) => format!("field `{first}` is absent"),
            Some((first, rest)) if fewest == 1 => {
                format!("field `{first}` is absent (or else {})", listed(rest))
            }
            _ => format!("one of the fields {} is absent", listed(&names)),
        };
        let found = if found.is_empty() { "no fields".into() } else { listed(found) };
        Error::new(format!("{absent}; found {found}")).with_hint(
            "add or rename the field, or name the ones to read in --inputs-template and \
             --targets-template",
        )
    }
}

/// How [`Value::Binary`] is described where text is wanted.
pub(crate) const BINARY: &str = "binary data, not UTF-8 text";

/// One field of a record.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Value {
    #[default]
    Absent,
    Null,
    /// One text or a list of them: indexes for [`Record::text`].
    Texts(Range<usize>),
    /// Indexes for [`Record::integers`].
    Integers(Range<usize>),
    /// Bytes that are not text: the range for [`Record::binary`].
    Binary(Range<usize>),
    /// Something with no reading as text, described so as to follow "is".
    Unusable(&'static str),
}

/// The wanted fields of one record. Clearing keeps the memory, so reading allocates nothing.
#[derive(Debug, Default)]
pub(crate) struct Record {
    pub(super) values: Vec<Value>,
    text: String,
    ends: Vec<usize>,
    integers: Vec<i64>,
    binary: Vec<u8>,
    /// Whether this is a piece of running text, which may be empty without being a mistake.
    pub is_piece: bool,
    /// Whether the text goes on in the next record.
    pub continues: bool,
}

impl Record {
    pub(crate) fn value(&self, slot: usize) -> &Value {
        &self.values[slot]
    }

    pub(crate) fn has(&self, slot: usize) -> bool {
        self.values[slot] != Value::Absent
    }

    /// Whether a slot is null, or is one text with nothing in it.
    pub(crate) fn is_blank(&self, slot: usize) -> bool {
        match &self.values[slot] {
            Value::Texts(items) => items.len() == 1 && self.text(items.start).trim().is_empty(),
            value => *value == Value::Null,
        }
    }

    pub(crate) fn text(&self, index: usize) -> &str {
        &self.text[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    pub(crate) fn integers(&self, range: &Range<usize>) -> &[i64] {
        &self.integers[range.clone()]
    }

    pub(crate) fn binary(&self, range: &Range<usize>) -> &[u8] {
        &self.binary[range.clone()]
    }

    /// The bytes that its values take.
    pub(super) fn size(&self) -> usize {
        self.text.len() + self.binary.len() + 8 * (self.ends.len() + self.integers.len())
    }

    pub(super) fn clear(&mut self, wanted: &Wanted) {
        self.values.clear();
        self.values.resize(wanted.names.len(), Value::Absent);
        self.text.clear();
        self.ends.clear();
        self.integers.clear();
        self.binary.clear();
    }

    /// Adds a text to a slot. The texts of one slot must be added one after another.
    pub(super) fn push_with(&mut self, slot: usize, write: impl FnOnce(&mut String)) {
        if let Value::Integers(earlier) = self.values[slot].clone() {
            // A list of answers may start with a number.
            self.values[slot] = Value::Absent;
            earlier.for_each(|at| self.push_display(slot, self.integers[at]));
        }
        write(&mut self.text);
        self.ends.push(self.text.len());
        let end = self.ends.len();
        match &mut self.values[slot] {
            Value::Texts(range) => range.end = end,
            value @ Value::Absent => *value = Value::Texts(end - 1..end),
            Value::Unusable(_) => {}
            value @ Value::Binary(_) => *value = Value::Unusable(BINARY),
            value => *value = Value::Unusable("a list with a null"),
        }
    }

    pub(super) fn push_text(&mut self, slot: usize, text: &str) {
        self.push_with(slot, |out| out.push_str(text));
    }

    pub(super) fn push_display(&mut self, slot: usize, value: impl Display) {
        self.push_with(slot, |out| write!(out, "{value}").expect("a string takes any text"));
    }

    /// Adds a value of a binary format, which may or may not be text.
    pub(super) fn push_bytes(&mut self, slot: usize, bytes: &[u8]) {
        match simdutf8::basic::from_utf8(bytes) {
            Ok(text) => self.push_text(slot, text),
            Err(_) if self.has(slot) => self.values[slot] = Value::Unusable(BINARY),
            Err(_) => {
                self.values[slot] =
                    Value::Binary(self.binary.len()..self.binary.len() + bytes.len());
                self.binary.extend_from_slice(bytes);
            }
        }
    }

    pub(super) fn push_integer(&mut self, slot: usize, integer: i64) {
        let end = self.integers.len() + 1;
        match &mut self.values[slot] {
            Value::Integers(range) => range.end = end,
            value @ Value::Absent => *value = Value::Integers(end - 1..end),
            _ => return self.push_display(slot, integer),
        }
        self.integers.push(integer);
    }

    pub(super) fn push_null(&mut self, slot: usize) {
        let in_list = self.has(slot);
        self.values[slot] =
            if in_list { Value::Unusable("a list with a null") } else { Value::Null };
    }

    /// Marks a slot as an empty list, unless it has a value.
    pub(super) fn close_list(&mut self, slot: usize) {
        if !self.has(slot) {
            self.values[slot] = Value::Texts(self.ends.len()..self.ends.len());
        }
    }
}

/// A record as a reader hands it over.
pub(crate) struct Found<'a> {
    pub at: At,
    /// Its bytes in the file, for a text format.
    pub raw: &'a [u8],
    /// Its fields, or a fault that is confined to it.
    pub record: Result<&'a Record>,
}

pub(super) type Visit<'a> = dyn FnMut(Found<'_>) -> Result<()> + 'a;

/// Checks the bytes of a text format.
pub(super) fn utf8(bytes: &[u8]) -> Result<&str> {
    simdutf8::compat::from_utf8(bytes).map_err(|error| {
        let byte = bytes[error.valid_up_to()];
        Error::new(format!(
            "the text is not valid UTF-8, or not in the encoding given (0x{byte:02x})"
        ))
        .with_hint("name the file's encoding, as in --encoding windows-1252")
    })
}
