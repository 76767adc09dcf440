//! LibriSpeech's layout: `SUBSET/SPEAKER/CHAPTER/`, each with its clips and a `*.trans.txt` whose
//! lines are a clip's name, a space and its transcript.

use std::collections::BTreeMap;

use super::find::{Files, MAX_DEPTH, Tree, is_audio, is_object, is_paperwork, split_name};
use super::frame::{Run, lines};
use super::record::{Visit, utf8};
use super::text::filled;
use super::{At, Found, Record, Wanted, listed};
use crate::progress::Sink;
use crate::{Error, Result};

/// The fields of a line.
pub(super) const FIELDS: [&str; 2] = ["path", "transcript"];

pub(super) fn is_transcripts(name: &str) -> bool {
    name.to_lowercase().ends_with(".trans.txt")
}

/// The folder on a path that names a subset, such as `dev-clean`, and its split.
fn subset(path: &str) -> Option<(&str, &str)> {
    path.split('/').rev().skip(1).find_map(|folder| {
        let word = split_name(folder.split(['-', '_']).next()?);
        ["train", "validation", "test"].contains(&word).then_some((folder, word))
    })
}

/// The splits in the folder `name`, or `None` if it has another layout. `asked` is the split that the
/// user called it.
pub(crate) fn splits(
    name: &str,
    asked: Option<&str>,
    sink: &dyn Sink,
) -> Result<Option<Vec<Files>>> {
    let (tree @ Tree::Store, folder) = Tree::of(name)? else { return Ok(None) };
    if is_object(name)? {
        return Ok(None);
    }
    let all = tree.list(folder, MAX_DEPTH, sink)?;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for path in all.iter().filter(|path| is_transcripts(path)) {
        groups
            .entry(subset(path).map_or("train", |(_, split)| split))
            .or_default()
            .push(path.clone());
    }
    if groups.is_empty() {
        if all.iter().any(|path| is_audio(path)) && all.iter().all(|path| is_paperwork(path)) {
            return Err(Error::new(format!("{name}: has audio files, but no transcripts"))
                .with_hint("list them in a TSV with the header PATH, DURATION, TRANSCRIPT"));
        }
        return Ok(None);
    }
    let is_alone = groups.len() == 1;
    let mut splits = Vec::new();
    for (split, paths) in groups {
        let mut subsets: Vec<_> = paths.iter().filter_map(|path| Some(subset(path)?.0)).collect();
        subsets.dedup();
        let (subsets, is_wanted) = (listed(subsets), asked.map_or(split != "test", |s| s == split));
        if !is_alone && !is_wanted {
            sink.note(&format!("{name}: leaving out {subsets}"));
            continue;
        }
        let split = if is_alone { asked.unwrap_or("train") } else { split };
        if !subsets.is_empty() {
            sink.note(&format!("{name}: {split} is {subsets}"));
        }
        splits.push(Files::new(split, tree.blobs(folder, &paths, sink)?));
    }
    match (&splits[..], asked) {
        ([], Some(split)) => {
            Err(Error::new(format!("{name}: has several subsets, but no {split}"))
                .with_hint("name the folder of one of them"))
        }
        _ => Ok(Some(splits)),
    }
}

pub(super) fn read(
    run: &Run,
    slots: &[Option<usize>],
    wanted: &Wanted,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let mut record = Record::default();
    for (number, raw) in lines(&run.bytes, run.start.lines).filter(|l| !l.1.trim_ascii().is_empty())
    {
        record.clear(wanted);
        let result = utf8(raw.trim_ascii()).map(|line| {
            let (clip, transcript) = line.split_once([' ', '\t']).unwrap_or((line, ""));
            filled(slots, 0)
                .for_each(|slot| record.push_display(slot, format_args!("{clip}.flac")));
            filled(slots, 1).for_each(|slot| record.push_text(slot, transcript));
        });
        visit(Found { at: At::Line(number), raw, record: result.map(|()| &record) })?;
    }
    Ok(())
}
