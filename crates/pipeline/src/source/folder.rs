//! Which files of a folder belong to which split.

use std::collections::{BTreeMap, BTreeSet};

use super::find::{Files, Tree, has_extension, is_object, is_paperwork, join, parent, shard_of};
use super::{listed, prepared, same_name};
use crate::progress::Sink;
use crate::{Error, Result};

/// How many levels of a folder are searched for splits.
const DEPTH: usize = 5;

/// The words that name a split, the plainest first.
const NAMES: [(&str, &str); 8] = [
    ("train", "train"),
    ("training", "train"),
    ("validation", "validation"),
    ("val", "validation"),
    ("valid", "validation"),
    ("dev", "validation"),
    ("test", "test"),
    ("testing", "test"),
];

/// A file whose path names a split.
struct Named<'a> {
    path: &'a str,
    split: &'static str,
    /// The path as far as the part that names the split: all of it, or one of its folders.
    namer: &'a str,
    /// Whether that part says nothing else, as with `train.tsv` and `dev/`.
    is_plain: bool,
    /// Of rivals for a split, the lowest names it most plainly.
    rank: (bool, usize, bool, usize, usize),
}

impl<'a> Named<'a> {
    /// A folder that is called just `train` speaks for all its files. One that only has the word in
    /// its name, like `training_data`, counts only if no file names that split itself.
    fn of(path: &'a str) -> Option<Self> {
        let (mut found, mut end) = (None, 0);
        for (depth, part) in path.split_inclusive('/').enumerate() {
            end += part.len();
            let (own, namer, is_folder) = (words(part), &path[..end], part.ends_with('/'));
            let Some(at) = NAMES.iter().position(|(name, _)| own.iter().any(|word| word == name))
            else {
                continue;
            };
            let split = match NAMES[at].1 {
                // MNLI has two validation sets.
                "validation" if path.contains("mismatched") => "validation_mismatched",
                split => split,
            };
            let stem = part.split('.').next().unwrap_or(part);
            let is_plain = words(stem) == [NAMES[at].0];
            let rank = (is_folder && !is_plain, depth, is_folder, at, words(namer).len());
            found = Some(Self { path, split, namer, is_plain, rank });
            if is_plain {
                break;
            }
        }
        found
    }
}

/// The words of a path. The shards of one set have the same ones, whatever their hashes.
fn words(path: &str) -> Vec<String> {
    let path = match shard_of(path) {
        Some((prefix, _, suffix)) => {
            format!("{prefix}{}", &suffix[suffix.find('.').unwrap_or(suffix.len())..])
        }
        None => path.into(),
    };
    let is_hash = |part: &str| part.len() >= 8 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    let parts = path.split(|c: char| !c.is_alphanumeric()).filter(|part| !is_hash(part));
    let words = parts.flat_map(|part| part.split(char::is_numeric));
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

fn paths(files: &[Named<'_>]) -> Vec<String> {
    files.iter().map(|file| file.path.into()).collect()
}

/// The splits in a folder: those that TFDS or seqio prepared, or else the files whose names say
/// `train` or `validation`. If a subfolder has one of the task's names, they are looked for there.
pub(crate) fn splits(name: &str, task: &[&str], sink: &dyn Sink) -> Result<Vec<Files>> {
    let (tree, folder) = Tree::of(name)?;
    let (mut folder, mut files) = (folder.to_owned(), tree.list(folder, DEPTH, sink)?);
    let tops = || files.iter().filter_map(|path| Some(path.split_once('/')?.0));
    let own = task.iter().find_map(|task| tops().find(|top| same_name(top, task)));
    let is_read = |path: &str| Named::of(path).is_some_and(|file| file.split != "test");
    if let Some(own) = own.map(str::to_owned)
        && !files.iter().any(|path| !path.contains('/') && is_read(path))
    {
        files = files
            .iter()
            .filter_map(|path| Some(path.strip_prefix(&own)?.strip_prefix('/')?.into()))
            .collect();
        folder = join(&folder, &own);
    }
    if let (Tree::Store, Some(splits)) = (&tree, prepared::splits(&folder, &files, sink)?) {
        return Ok(splits);
    }
    let (mut candidates, mut left_out) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for path in files.iter().filter(|path| !is_paperwork(path)) {
        match Named::of(path).filter(|file| file.split != "test") {
            Some(file) => candidates.entry(file.split).or_default().push(file),
            None => left_out.push(path),
        }
    }
    if !left_out.is_empty() && !candidates.is_empty() {
        let message =
            format!("{name}: leaving out {}, not named train or validation", listed(&left_out));
        match left_out.iter().all(|path| Named::of(path).is_some()) {
            true => sink.note(&message),
            false => sink.warn(&message),
        }
    }
    let files = candidates.into_iter().map(|(split, files)| {
        Ok(Files::new(split, tree.blobs(&folder, &choose(name, split, files, sink)?, sink)?))
    });
    files.collect()
}

/// Of the files in the folder `name` that name a split, those that are it.
fn choose(name: &str, split: &str, files: Vec<Named<'_>>, sink: &dyn Sink) -> Result<Vec<String>> {
    let best = files.iter().map(|file| file.rank).min();
    let (chosen, others): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|file| Some(file.rank) == best);
    let (first, all) = (chosen[0].namer, paths(&chosen));
    let hint = format!("name the files with --data {split}=PATH");
    if let Some(Named { namer, .. }) = chosen.iter().find(|file| words(file.namer) != words(first))
    {
        let message = format!("{name}: both {first} and {namer} could be the {split} split");
        return Err(Error::new(message).with_hint(hint));
    }
    let is_one = |file: &Named<'_>| {
        let sets = shard_of(file.namer).zip(shard_of(first));
        file.namer == first || sets.is_some_and(|(a, b)| (a.0, a.1) == (b.0, b.1))
    };
    if !chosen.iter().all(is_one) {
        let all = listed(&all);
        sink.warn(&format!("{name}: {split} joins {all}; if they are not its parts, {hint}"));
    }
    if !others.is_empty() {
        let (all, others) = (listed(&all), listed(paths(&others)));
        sink.warn(&format!("{name}: {split} is {all}, and not {others}"));
    }
    let is_stray = |path: &&String| {
        Named::of(parent(path).1).is_some_and(|file| !split.starts_with(file.split))
    };
    let strays: Vec<_> = all.iter().filter(is_stray).collect();
    if !strays.is_empty() {
        sink.warn(&format!("{name}: {split} takes in {}, going by the folder", listed(strays)));
    }
    Ok(all)
}

/// Whether `name` is a folder that holds splits of its own, and so is not all one split. It takes
/// more to show that if the user has said which split it is.
pub(crate) fn holds_splits(name: &str, is_assigned: bool, sink: &dyn Sink) -> Result<bool> {
    let (tree, folder) = Tree::of(name)?;
    if matches!(tree, Tree::Hub { .. }) && has_extension(folder) || is_object(name)? {
        return Ok(false);
    }
    let mut files = tree.list(folder, DEPTH, sink)?;
    if files.iter().any(|path| prepared::is_metadata(path)) {
        return Ok(true);
    }
    files.retain(|path| !is_paperwork(path));
    let named: Vec<_> = files.iter().filter_map(|path| Named::of(path)).collect();
    let (train, held_out): (Vec<_>, Vec<_>) = named.iter().partition(|file| file.split == "train");
    let any_plain = |files: &[&Named<'_>]| files.iter().any(|file| file.is_plain);
    // A page about training, among others, makes no split.
    let enough = named.len() == files.len() || !is_assigned && named.len() * 2 > files.len();
    let is_sharded = train.iter().any(|file| shard_of(file.path).is_some());
    let has_train = any_plain(&train) || is_sharded || !train.is_empty() && !held_out.is_empty();
    if enough && has_train || any_plain(&train) && any_plain(&held_out) {
        return Ok(true);
    }
    let kinds: BTreeSet<_> = named.iter().map(|file| file.split).collect();
    let is_mixed = kinds.len() > 1 || named.len() < files.len();
    if is_mixed && (!held_out.is_empty() || any_plain(&train)) {
        sink.warn(&format!(
            "{name}: reading every file as one split, {} among them; pass --data-dir to go by \
             their names",
            listed(paths(&named))
        ));
    }
    Ok(false)
}
