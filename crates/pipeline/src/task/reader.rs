//! The examples of one split.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::clips::{Fetcher, Roots};
use super::mapper::{Mapper, Rendered};
use super::{Clip, Split};
use crate::progress::Sink;
use crate::source::{At, Chunk, Chunks, Found, Place, Source, Unit, counted, listed};
use crate::{Error, Result};

/// The inputs or the targets of an example.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    /// Text to tokenize.
    Text {
        /// All of it.
        text: &'a str,
        /// The bytes of the field that should lose its end if the whole is too long.
        shorten: Option<Range<usize>>,
    },
    /// Token ids, as the file has them: unchecked, and with or without an end id.
    Ids(&'a [u32]),
}

/// One example, valid until the next is read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Example<'a> {
    /// Absent from running text and from speech.
    pub inputs: Option<Content<'a>>,
    /// For speech, the recording that `targets` transcribes.
    pub clip: Option<Clip<'a>>,
    /// What the model should write.
    pub targets: Content<'a>,
    /// In an evaluation split, the answers that count as right. Token ids may come without any.
    pub references: &'a [String],
    /// In an evaluation split, equal for examples that are scored together.
    pub group: Option<u64>,
    /// Whether this is a piece of a document that goes on in the next example.
    pub continues: bool,
    /// Where it came from.
    pub place: Place<'a>,
}

/// A record that gives no example, and leaves those around it readable.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BadRecord {
    /// The failure to report if bad records are not to be skipped.
    pub error: Error,
    /// Where it is.
    pub place: String,
    /// What is wrong with it.
    pub reason: String,
    /// How to mend it.
    pub fix: String,
    /// The record, if its format is text.
    pub text: String,
}

/// What reading yields.
#[derive(Clone, Debug)]
pub enum Item<'a> {
    /// An example.
    Example(Example<'a>),
    /// A record that gives none.
    Bad(BadRecord),
}

/// Reads the examples of a split, a chunk at a time, on any number of threads.
pub struct Reader {
    split: String,
    source: Source,
    mapper: Arc<Mapper>,
    evaluation: bool,
    held_out: Option<f64>,
    working_folder: PathBuf,
    noticed: Mutex<Noticed>,
}

#[derive(Default)]
pub(super) struct Noticed {
    filtered: u64,
    empty: u64,
    /// The file, the position and the slot.
    first_empty: Option<(usize, At, usize)>,
    /// Each set of slots that some record was read from, with the first such record.
    choices: BTreeMap<u128, (usize, At)>,
}

impl Reader {
    pub(super) fn new(split: &Split, source: Source) -> Self {
        Self {
            split: split.name().into(),
            source,
            mapper: split.mapper.clone(),
            evaluation: split.is_evaluation(),
            held_out: split.saved.held_out,
            working_folder: split.saved.working_folder.clone(),
            noticed: Mutex::default(),
        }
    }

    pub(super) fn is_remote(&self) -> bool {
        self.source.is_remote()
    }

    pub(super) fn roots(&self, chunk: &Chunk) -> Roots {
        Roots::new(self.source.blob(chunk.file).location(), &self.working_folder)
    }

    /// The parts of the split, in source order. They depend on the data alone.
    pub fn units(&self) -> &[Unit] {
        self.source.units()
    }

    /// Reads and decompresses a unit. This is the only step that cannot be shared among threads.
    pub fn chunks(&self, unit: &Unit) -> Result<Chunks> {
        self.source.chunks(unit)
    }

    /// Parses a chunk, and hands over each of its examples and bad records in order.
    pub fn read(&self, chunk: &Chunk, visit: &mut dyn FnMut(Item<'_>) -> Result<()>) -> Result<()> {
        let noticed = self.visit(chunk, visit)?;
        let mut all = self.noticed.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        all.filtered += noticed.filtered;
        all.empty += noticed.empty;
        all.first_empty = all.first_empty.into_iter().chain(noticed.first_empty).min();
        for (choice, place) in noticed.choices {
            all.choices
                .entry(choice)
                .and_modify(|first| *first = place.min(*first))
                .or_insert(place);
        }
        Ok(())
    }

    /// Like [`Self::read`], but leaves what it noticed to the caller.
    pub(super) fn visit(
        &self,
        chunk: &Chunk,
        visit: &mut dyn FnMut(Item<'_>) -> Result<()>,
    ) -> Result<Noticed> {
        let (mut rendered, mut noticed) = (Rendered::default(), Noticed::default());
        let paths = || self.paths(chunk);
        let fetcher = &Fetcher::new(self.roots(chunk), &paths);
        let is_held_out = self.held_out.is_some() && self.split != "train";
        self.source.read(chunk, &mut |Found { at, raw, record }| {
            let place = self.source.place(chunk.file, at);
            let scene = record.and_then(|record| {
                let mut scene = self.mapper.scene(record);
                self.mapper.render(&mut scene, self.evaluation, &mut rendered).map(|()| scene)
            });
            let scene = match scene {
                Ok(scene) => scene,
                Err(error) if error.is_usage() => return Err(error),
                // `train` meets the same record, and reports it.
                Err(_) if is_held_out && !self.mapper.reads_more_to_evaluate() => return Ok(()),
                Err(error) => return visit(Item::Bad(bad(error, place, raw))),
            };
            // By hash, so that neither the order of records nor the format of the file matters.
            if let Some(share) = self.held_out.filter(|_| !scene.record.is_piece) {
                let draw = self.mapper.identity(&rendered, scene.record) as f64 / u64::MAX as f64;
                if (draw < share) != is_held_out {
                    return Ok(());
                }
            }
            let audio = self.mapper.audio(&rendered, scene.record);
            let clip = audio.map(|audio| Clip { audio, place, raw, fetcher });
            let (continues, references) = (scene.record.continues, rendered.references.as_slice());
            noticed.filtered += u64::from(rendered.targets.as_slice().is_empty());
            noticed.choices.entry(self.source.choice(scene.record)).or_insert((chunk.file, at));
            if let Some(slot) = scene.empty.filter(|_| !scene.record.is_piece) {
                noticed.empty += 1;
                noticed.first_empty.get_or_insert((chunk.file, at, slot));
            }
            rendered.targets.as_slice().iter().try_for_each(|target| {
                let (inputs, targets) = self.mapper.contents(&rendered, target);
                let group = rendered.group;
                visit(Item::Example(Example {
                    inputs,
                    clip,
                    targets,
                    references,
                    group,
                    continues,
                    place,
                }))
            })
        })?;
        Ok(noticed)
    }

    /// The audio files that a chunk names, in order.
    fn paths(&self, chunk: &Chunk) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        self.visit(chunk, &mut |item| {
            if let Item::Example(Example { clip: Some(clip), .. }) = item {
                paths.extend(clip.path().map(String::from));
            }
            Ok(())
        })?;
        Ok(paths)
    }

    /// Reports what was noticed in the chunks read so far: empty fields, records that were read
    /// from other fields than the first, and records that the task does not train on.
    pub fn finish(&self, sink: &dyn Sink) {
        let mut noticed = self.noticed.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let (Noticed { filtered, empty, first_empty, choices }, split) =
            (std::mem::take(&mut *noticed), &self.split);
        if filtered > 0 {
            sink.note(&format!(
                "{split}: the task's `train_if` leaves out {}",
                counted(filtered, "record")
            ));
        }
        if let Some((file, at, slot)) = first_empty {
            let (place, field) = (self.source.place(file, at), self.mapper.field(slot));
            let records = counted(empty, "record");
            sink.warn(&format!(
                "{place}: field `{field}` is empty; {split} keeps {records} with an empty field"
            ));
        }
        self.warn_of_other_fields(choices, sink);
    }

    fn warn_of_other_fields(&self, choices: BTreeMap<u128, (usize, At)>, sink: &dyn Sink) {
        let mut choices: Vec<_> = choices.into_iter().map(|(bits, place)| (place, bits)).collect();
        choices.sort_unstable();
        let Some(&(first, usual)) = choices.first() else { return };
        let names = |bits: u128| {
            listed(
                (0..128).filter(|slot| (bits >> slot) & 1 == 1).map(|slot| self.mapper.field(slot)),
            )
        };
        // A field that some records merely lack, like BoolQ's title, takes the place of no other.
        let others = choices.iter().filter(|(_, bits)| bits & !usual != 0 && usual & !bits != 0);
        for &((file, at), bits) in others.take(5) {
            sink.warn(&format!(
                "{}: reading {} where {} has {}, here and in any record like it; to allow only \
                 one, name it in --inputs-template or --targets-template",
                self.source.place(file, at),
                names(bits & !usual),
                self.source.place(first.0, first.1),
                names(usual & !bits),
            ));
        }
    }
}

pub(super) fn bad(error: Error, place: Place<'_>, raw: &[u8]) -> BadRecord {
    let fix = error.hint().unwrap_or("fix the record");
    let hint =
        format!("{fix}, or pass --on-bad-record skip to leave such records out and count them");
    BadRecord {
        place: place.to_string(),
        reason: error.to_string(),
        fix: fix.into(),
        text: String::from_utf8_lossy(raw).into_owned(),
        error: error.at(place).with_hint(hint),
    }
}
