//! Templates: text with `{field}` and `{field|filter}` in it.
//!
//! A field may hold a list, and then the template has one variant for each item.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use super::file::Choices;
use super::filter::{self, Filter};
use crate::source::{BINARY, MAX_RECORD_BYTES, Need, Record, Value, Wanted};
use crate::{Error, Result};

const MAX_FILTERS: usize = 16;
const MAX_WORK: usize = 4 * MAX_RECORD_BYTES;

#[derive(Debug)]
pub(super) struct Template(Vec<Part>);

#[derive(Debug)]
enum Part {
    Text(String),
    Hole(Hole),
}

#[derive(Debug)]
struct Hole {
    name: String,
    operand: Operand,
    filters: Vec<Filter>,
}

#[derive(Debug)]
enum Operand {
    Slot(usize),
    /// A field that the task defines: the first template whose slots the record has.
    Choices(Vec<(Vec<usize>, Template)>),
}

/// A record being rendered, and what was noticed on the way.
pub(super) struct Scene<'a> {
    pub record: &'a Record,
    pub names: &'a [String],
    /// A slot that held no text.
    pub empty: Option<usize>,
    /// Bytes written so far. Lists multiply, so this bounds both the time and the memory.
    pub spent: usize,
}

impl Scene<'_> {
    pub(super) fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent += bytes + size_of::<String>();
        if self.spent <= MAX_WORK {
            return Ok(());
        }
        Err(Error::new(format!("the record expands past the limit of {} MiB", MAX_WORK >> 20))
            .with_hint("shorten its lists"))
    }

    pub(super) fn fault(&self, slot: usize, what: &str) -> Error {
        Error::new(format!("field `{}` is {what}", self.names[slot])).with_hint("fix the record")
    }

    /// Writes one item of a slot, and gives the number of its items. One item stands for any.
    pub(super) fn write(&mut self, slot: usize, item: usize, out: &mut String) -> Result<usize> {
        let pick = |items: &Range<usize>| items.start + item.min(items.len() - 1);
        match self.record.value(slot) {
            Value::Texts(items) | Value::Integers(items) if items.is_empty() => Ok(0),
            Value::Texts(items) => {
                let text = self.record.text(pick(items));
                if text.trim_start().is_empty() {
                    self.empty.get_or_insert(slot);
                }
                out.push_str(text);
                Ok(items.len())
            }
            Value::Integers(items) => {
                let integer = self.record.integers(items)[pick(items) - items.start];
                write!(out, "{integer}").expect("a string takes any text");
                Ok(items.len())
            }
            Value::Null => Err(self.fault(slot, "null")),
            Value::Absent => Err(self.fault(slot, "absent")),
            Value::Binary(_) => Err(self.fault(slot, BINARY)),
            Value::Unusable(what) => Err(self.fault(slot, what)),
        }
    }
}

impl Template {
    /// Reads a template, adding the slots that it reads to `wanted`.
    pub(super) fn parse(
        text: &str,
        fields: &BTreeMap<String, Choices>,
        wanted: &mut Wanted,
    ) -> Result<Self> {
        let fail = |what: &str| {
            Error::usage(format!("the template {text:?} has {what}"))
                .with_hint("write a field as {name}, and a brace itself as {{ or }}")
        };
        let (mut parts, mut literal, mut rest) = (Vec::new(), String::new(), text);
        while let Some(at) = rest.find(['{', '}']) {
            let (brace, after) = rest[at..].split_at(1);
            literal += &rest[..at];
            if let Some(after) = after.strip_prefix(brace) {
                literal += brace;
                rest = after;
                continue;
            }
            let closed =
                after.split_once('}').filter(|(hole, _)| brace == "{" && !hole.contains('{'));
            let (hole, after) = closed.ok_or_else(|| fail("a brace without its partner"))?;
            let mut words = hole.split('|').map(str::trim);
            let name = words.next().filter(|name| !name.is_empty());
            let name = name.ok_or_else(|| fail("a field without a name"))?;
            let operand = Operand::parse(name, fields, wanted)?;
            let filters =
                words.map(|word| Filter::parse(word, wanted)).collect::<Result<Vec<_>>>()?;
            if filters.len() > MAX_FILTERS {
                return Err(fail("too many filters on one field"));
            }
            parts.push(Part::Text(std::mem::take(&mut literal)));
            parts.push(Part::Hole(Hole { name: name.into(), operand, filters }));
            rest = after;
        }
        parts.push(Part::Text(literal + rest));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Self(parts))
    }

    fn holes(&self) -> impl Iterator<Item = &Hole> {
        self.0.iter().filter_map(|part| if let Part::Hole(hole) = part { Some(hole) } else { None })
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &str> {
        self.holes().map(|hole| hole.name.as_str())
    }

    pub(super) fn needs(&self) -> impl Iterator<Item = Need> {
        self.holes().flat_map(|hole| {
            let choices = match &hole.operand {
                Operand::Slot(slot) => vec![vec![*slot]],
                Operand::Choices(choices) => {
                    choices.iter().map(|(slots, _)| slots.clone()).collect()
                }
            };
            let arguments =
                hole.filters.iter().flat_map(Filter::slots).map(|slot| vec![vec![slot]]);
            [choices].into_iter().chain(arguments).map(|choices| Need { choices })
        })
    }

    /// The slot, if the template is one field and nothing else.
    pub(super) fn only_slot(&self, record: &Record) -> Option<usize> {
        match &self.0[..] {
            [Part::Hole(Hole { operand, filters, .. })] if filters.is_empty() => match operand {
                Operand::Slot(slot) => Some(*slot),
                Operand::Choices(choices) => choose(choices, record).only_slot(record),
            },
            _ => None,
        }
    }

    /// Appends one variant, and gives the number of variants. `wrote` hears where each field went.
    pub(super) fn write_marked(
        &self,
        scene: &mut Scene<'_>,
        variant: usize,
        out: &mut String,
        mut wrote: impl FnMut(&str, Range<usize>),
    ) -> Result<usize> {
        let mut variants = 1;
        for part in &self.0 {
            let (hole, start) = match part {
                Part::Hole(hole) => (hole, out.len()),
                Part::Text(text) => {
                    out.push_str(text);
                    continue;
                }
            };
            let operand = |scene: &mut Scene<'_>, item, out: &mut String| match &hole.operand {
                Operand::Slot(slot) => scene.write(*slot, item, out),
                Operand::Choices(choices) => choose(choices, scene.record).write(scene, item, out),
            };
            let fault = |what: &str| {
                Error::new(format!("field `{}` is {what}", hole.name)).with_hint("fix the record")
            };
            match filter::apply(&hole.filters, &operand, scene, variant, out)? {
                0 => return Err(fault("an empty list")),
                1 => {}
                items if variants == 1 || variants == items => variants = items,
                _ => return Err(fault("a list of another length than the one before it")),
            }
            scene.spend(out.len() - start)?;
            wrote(&hole.name, start..out.len());
        }
        Ok(variants)
    }

    pub(super) fn write(
        &self,
        scene: &mut Scene<'_>,
        variant: usize,
        out: &mut String,
    ) -> Result<usize> {
        self.write_marked(scene, variant, out, |_, _| {})
    }
}

/// Readers have checked that some choice is met. If none were, the last would say what is absent.
fn choose<'a>(choices: &'a [(Vec<usize>, Template)], record: &Record) -> &'a Template {
    let mut met = choices.iter().filter(|(slots, _)| slots.iter().all(|&slot| record.has(slot)));
    let Some(mut best) = met.next() else { return &choices[choices.len() - 1].1 };
    // A blank field is left out if a later choice does without it, but no other takes its place.
    if best.0.len() > 1 {
        for choice in met {
            let (slots, fewer) = (&best.0, &choice.0);
            if (1..slots.len()).contains(&fewer.len())
                && fewer.iter().all(|slot| slots.contains(slot))
                && slots.iter().all(|slot| fewer.contains(slot) || record.is_blank(*slot))
            {
                best = choice;
            }
        }
    }
    &best.1
}

impl Operand {
    fn parse(name: &str, fields: &BTreeMap<String, Choices>, wanted: &mut Wanted) -> Result<Self> {
        let Some(choices) = fields.get(name).map(Choices::as_slice) else {
            return Ok(Self::Slot(wanted.slot(name)));
        };
        if choices.is_empty() {
            return Err(Error::usage(format!("the field `{name}` has no template"))
                .with_hint("list at least one, as in [\"{text}\"]"));
        }
        let choices = choices.iter().map(|text| {
            // Here every name is a column's, so a field cannot refer to itself.
            let template = Template::parse(text, &BTreeMap::new(), wanted)?;
            Ok((template.needs().flat_map(|need| need.choices).flatten().collect(), template))
        });
        choices.collect::<Result<_>>().map(Self::Choices)
    }
}
