//! JSON Lines, and JSON documents read an item at a time.

mod fields;

use memchr::memchr2;

use super::detect::{BOM, Head, Kind, Layout};
use super::frame::{Position, Run, lines};
use super::record::Visit;
use super::{At, Format, Found, Place, Record, Wanted, count_newlines, same_name};
use crate::{Error, Result};

/// What surrounds the items of a JSON document.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outer {
    /// Nothing: they follow one another, as `jq` prints them.
    Nothing,
    Array,
    /// An array that is a member of an object, like SQuAD's `data`.
    Object,
}

/// The length of the value at the start of `bytes`, if it ends there. This only matches brackets
/// and quotes; `serde_json` checks the value later, on any thread.
fn value_length(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        match *bytes.get(at)? {
            b'"' => loop {
                at += 1 + memchr2(b'"', b'\\', bytes.get(at + 1..)?)?;
                if bytes[at] == b'"' {
                    break;
                }
                at += 1;
            },
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth > 0 => depth -= 1,
            _ if depth > 0 => {}
            _ => {
                let ends = |byte: &u8| byte.is_ascii_whitespace() || b",]}".contains(byte);
                return bytes[1..].iter().position(ends).map(|length| length + 1);
            }
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}

/// The length of the whitespace and commas at the start of `bytes`.
fn gap(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|&&byte| byte.is_ascii_whitespace() || byte == b',').count()
}

/// The next item and the length of the gap before it.
fn next_item(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let gap = gap(bytes);
    let rest = Some(&bytes[gap..]).filter(|rest| !rest.starts_with(b"]"))?;
    Some((gap, &rest[..value_length(rest)?]))
}

/// The length and the count of the whole items at the start of `bytes`.
pub(super) fn whole_items(bytes: &[u8]) -> (usize, u64) {
    let (mut at, mut count) = (0, 0);
    while let Some((gap, item)) = next_item(&bytes[at..]) {
        (at, count) = (at + gap + item.len(), count + 1);
    }
    (at, count)
}

/// Whether a text is JSON, rather than a table or prose that starts with a bracket.
pub(super) fn starts_here(head: &Head, named: Option<Format>, wanted: &Wanted) -> bool {
    let text = head.bytes.trim_ascii_start();
    let second = text.get(1..).and_then(|rest| rest.trim_ascii_start().first());
    if matches!(named, Some(Format::Json | Format::Jsonl)) {
        // The first line may be the bad one, so only a header that suits the task says otherwise.
        let first =
            String::from_utf8_lossy(lines(text, 0).next().map_or(&[][..], |(_, line)| line));
        let names: Vec<_> = first.split(['\t', ',', ';']).collect();
        return text.starts_with(b"{") || !wanted.is_met_by(&names);
    }
    let opens =
        matches!((text.first(), second), (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{')));
    // In a table, other cells follow on the same line.
    let after = value_length(text).and_then(|length| lines(&text[length..], 0).next());
    opens && after.is_none_or(|(_, rest)| rest.trim_ascii().is_empty())
}

pub(super) fn format(head: &Head, named: Option<Format>, wanted: &Wanted) -> Format {
    let text = head.bytes.trim_ascii();
    let is_whole = |line: &[u8]| value_length(line) == Some(line.trim_ascii_end().len());
    let is_object = |line: &[u8]| line.starts_with(b"{") && is_whole(line);
    let mut filled =
        lines(text, 0).map(|(_, line)| line).filter(|line| !line.trim_ascii().is_empty());
    let (first, second) = (filled.next().unwrap_or_default(), filled.next());
    let named_lines = named == Some(Format::Jsonl);
    match second {
        Some(_) if is_object(first) || named_lines && is_whole(first) => Format::Jsonl,
        _ if text.starts_with(b"[") || first.trim_ascii() == b"{" => Format::Json,
        _ if wrapped_array(text, wanted).is_some() => Format::Json,
        // The first line is the only one, or is bad.
        _ if named_lines || second.is_some_and(is_object) => Format::Jsonl,
        _ => Format::Json,
    }
}

/// If `bytes` start an object that holds the items in a list, its key and the offset after its `[`.
fn wrapped_array(bytes: &[u8], wanted: &Wanted) -> Option<(String, usize)> {
    let mut rest = bytes.trim_ascii_start().strip_prefix(b"{")?;
    let mut keys = Vec::new();
    loop {
        let (gap, key) = next_item(rest)?;
        rest = rest[gap + key.len()..].trim_ascii_start().strip_prefix(b":")?.trim_ascii_start();
        keys.push(serde_json::from_slice::<String>(key).ok()?);
        let key = keys.last()?;
        let holds_objects =
            rest.strip_prefix(b"[").filter(|items| items.trim_ascii_start().starts_with(b"{"));
        if let Some(items) = holds_objects {
            let first_part = |name: &String| same_name(name.split('.').next().unwrap_or(name), key);
            let is_field = wanted.names.iter().chain(wanted.each.first()).any(first_part);
            let is_record = is_field || wanted.is_met_by(&keys);
            return (!is_record).then(|| (key.clone(), bytes.len() - items.len()));
        }
        rest = &rest[value_length(rest)?..];
    }
}

/// Adds to a layout's summary which fields of the first item are read, and which are not.
fn describe(mut layout: Layout, item: Option<&[u8]>, wanted: &Wanted) -> Layout {
    let (mut text, mut unread) = (String::new(), Vec::new());
    let _ = fields::read(
        At::Line(1),
        item.unwrap_or_default(),
        wanted,
        &mut Record::default(),
        &mut |found| {
            let record = found.record?;
            text = format!(", {}", wanted.describe(|slot| record.has(slot)));
            let used = wanted.used(|slot| record.has(slot));
            let is_read = |key: &str| {
                used.iter().map(|&slot| &wanted.names[slot]).any(|name| {
                    same_name(name, key) || name.split('.').any(|part| same_name(part, key))
                })
            };
            unread = fields::keys(&String::from_utf8_lossy(found.raw));
            unread.retain(|key| !is_read(key));
            Ok(())
        },
    );
    layout.summary += &text;
    layout.leaving(&unread)
}

pub(super) fn lines_layout(head: &Head, wanted: &Wanted) -> Layout {
    let first = lines(head.bytes.trim_ascii_start(), 0).next().map(|(_, line)| line);
    describe(head.layout(Kind::JsonLines, 0, "JSON Lines".into()), first, wanted)
}

pub(super) fn layout(head: &Head, wanted: &Wanted) -> Layout {
    let bytes = &head.bytes;
    let (outer, skip, summary) = match bytes.trim_ascii_start().strip_prefix(b"[") {
        Some(items) => (Outer::Array, bytes.len() - items.len(), "a JSON array".into()),
        None => match wrapped_array(bytes, wanted) {
            Some((key, skip)) => (Outer::Object, skip, format!("JSON, with the items in {key:?}")),
            None => (Outer::Nothing, 0, "JSON objects".into()),
        },
    };
    let first = next_item(&bytes[skip..]).map(|(_, item)| item);
    describe(head.layout(Kind::Json(outer), skip, summary), first, wanted)
}

pub(super) fn read_lines(run: &Run, wanted: &Wanted, visit: &mut Visit<'_>) -> Result<()> {
    let mut record = Record::default();
    for (number, line) in lines(&run.bytes, run.start.lines) {
        // Files that were joined end to end keep their byte-order marks.
        let line = line.strip_prefix(BOM).unwrap_or(line);
        if !matches!(line.trim_ascii(), b"" | b"\x1a") {
            fields::read(At::Line(number), line, wanted, &mut record, visit)?;
        }
    }
    Ok(())
}

pub(super) fn read(
    run: &Run,
    outer: Outer,
    file: &str,
    wanted: &Wanted,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let Position { lines: before, records, .. } = run.start;
    let (mut rest, mut line, mut number) = (&run.bytes[..], before + 1, records + 1);
    let mut record = Record::default();
    // A number or a word needs the byte after it to be seen whole, and that is in the next run.
    let last_word = |rest: &[u8]| Some(gap(rest)).filter(|&gap| !run.last && gap < rest.len());
    while let Some((gap, item)) =
        next_item(rest).or_else(|| last_word(rest).map(|at| (at, &rest[at..])))
    {
        line += count_newlines(&rest[..gap]);
        let at = At::Item { line, number };
        match item.first() {
            Some(b'{') => fields::read(at, item, wanted, &mut record, visit)?,
            _ => visit(Found { at, raw: item, record: Err(fields::not_an_object(item)) })?,
        }
        (line, number) = (line + count_newlines(item), number + 1);
        rest = &rest[gap + item.len()..];
    }
    if !run.last {
        return Ok(());
    }
    let (gap, rest) = rest.split_at(gap(rest));
    let at = At::Line(line + count_newlines(gap));
    check_end(rest, outer).map_err(|error| error.at(Place { file, at }))
}

/// Checks what follows the last item.
fn check_end(rest: &[u8], outer: Outer) -> Result<()> {
    let fail =
        |what: &str| Err(Error::new(what).with_hint("fix the file, or copy or download it again"));
    match (outer, rest.strip_prefix(b"]").map(<[u8]>::trim_ascii)) {
        (Outer::Nothing, None) if rest.is_empty() => Ok(()),
        (_, None) => fail("the JSON is cut short, or has a bracket or quote that is never closed"),
        (Outer::Array, Some([])) => Ok(()),
        (Outer::Object, Some(members)) => {
            let object = [b"{\"\":0", members].concat();
            let Ok(text) = std::str::from_utf8(&object) else {
                return fail("the JSON is not UTF-8");
            };
            let mut other = None;
            let parsed = fields::members(text, &mut |key, value| {
                if value.strip_prefix('[').is_some_and(|items| items.trim_start().starts_with('{'))
                {
                    other = Some(super::excerpt(key));
                }
            });
            match (parsed, other) {
                (Err(_), _) => fail("the JSON object around the list does not end properly"),
                (Ok(()), None) => Ok(()),
                (Ok(()), Some(key)) => Err(Error::new(format!("a second list of items, `{key}`"))
                    .with_hint("put each list in a file of its own")),
            }
        }
        _ => fail("unexpected text at the end of the JSON"),
    }
}
