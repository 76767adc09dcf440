//! From bytes to examples, with the files in memory.

mod builtin;
mod formats;
mod held_out;
mod properties;
mod tables;
mod templates;

use std::io::Write;

use super::*;
use crate::progress::{Recorder, Silent};
use crate::source::{Blob, CHUNK_BYTES, Input, Unit};

/// A task and a way of reading, to try on one file after another.
#[derive(Clone)]
struct Trial {
    task: &'static str,
    split: &'static str,
    chunk_bytes: usize,
    overrides: Overrides,
}

#[derive(Debug, Default, PartialEq)]
struct Read {
    /// Inputs and targets, with token ids as their `Debug` text.
    pairs: Vec<(String, String)>,
    places: Vec<String>,
    references: Vec<Vec<String>>,
    groups: Vec<Option<u64>>,
    shortened: Vec<Option<String>>,
    continues: Vec<bool>,
    /// Each bad record's place and reason.
    bad: Vec<String>,
    notes: String,
}

fn trial(task: &'static str) -> Trial {
    let overrides = Overrides { data: vec!["unused".into()], ..Overrides::default() };
    Trial { task, split: "train", chunk_bytes: CHUNK_BYTES, overrides }
}

fn text2text() -> Trial {
    trial("text2text")
}

impl Trial {
    fn with(mut self, change: impl FnOnce(&mut Overrides)) -> Self {
        change(&mut self.overrides);
        self
    }

    fn templates(self, inputs: &str, targets: &str) -> Self {
        self.with(|o| {
            (o.inputs_template, o.targets_template) = (Some(inputs.into()), Some(targets.into()))
        })
    }

    fn evaluation(self) -> Self {
        Self { split: "validation", ..self }
    }

    fn try_read(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<Read> {
        self.try_pair((name, bytes.as_ref()), None)
    }

    fn try_pair(&self, file: (&str, &[u8]), beside: Option<(&str, &[u8])>) -> Result<Read> {
        let survey = |(name, bytes): (&str, &[u8])| {
            Blob::memory(name, bytes.to_vec()).survey(self.chunk_bytes, &Silent).unwrap()
        };
        let input = Input { file: survey(file), beside: beside.map(survey) };
        read(&Split::new(&Task::load(self.task, &self.overrides)?, self.split, vec![input]))
    }

    #[track_caller]
    fn read(&self, name: &str, bytes: impl AsRef<[u8]>) -> Read {
        self.try_read(name, bytes).unwrap()
    }

    /// The file must give exactly these examples.
    #[track_caller]
    fn gives(&self, name: &str, bytes: impl AsRef<[u8]>, expected: &[(&str, &str)]) -> Read {
        let read = self.read(name, bytes);
        let pairs: Vec<_> = read.pairs.iter().map(|(a, b)| (a.as_str(), b.as_str())).collect();
        assert_eq!((&pairs[..], &read.bad[..]), (expected, &[][..]), "{}", read.notes);
        read
    }

    /// The file must be refused as a whole, with each of `words` in the message or the hint.
    #[track_caller]
    fn refuses(&self, name: &str, bytes: impl AsRef<[u8]>, words: &[&str]) {
        says(&self.try_read(name, bytes).unwrap_err(), words);
    }
}

#[track_caller]
fn says(error: &Error, words: &[&str]) {
    let text = format!("{error}\n{}", error.hint().expect("a hint"));
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} not in: {text}");
}

fn read(split: &Split) -> Result<Read> {
    let (sink, mut read) = (Recorder::default(), Read::default());
    let plan = split.plan(&sink)?;
    // A split and its units must survive the trip to another worker.
    let saved = serde_json::to_string(&(split.save(), plan.units())).unwrap();
    let (saved, units): (SavedSplit, Vec<Unit>) = serde_json::from_str(&saved).unwrap();
    let reader = saved.open()?.reader();
    let text = |content: &Content<'_>| match content {
        Content::Text { text, .. } => (*text).to_owned(),
        Content::Ids(ids) => format!("{ids:?}"),
    };
    for unit in &units {
        for chunk in reader.chunks(unit)? {
            reader.read(&chunk?, &mut |item| {
                match item {
                    Item::Bad(bad) => read.bad.push(bad.error.to_string()),
                    Item::Example(example) => {
                        let inputs = example.inputs.as_ref().map(text).unwrap_or_default();
                        read.shortened.push(match example.inputs {
                            Some(Content::Text { shorten, .. }) => {
                                shorten.map(|at| inputs[at].into())
                            }
                            _ => None,
                        });
                        read.pairs.push((inputs, text(&example.targets)));
                        read.places.push(example.place.to_string());
                        read.references.push(example.references.to_vec());
                        read.groups.push(example.group);
                        read.continues.push(example.continues);
                    }
                }
                Ok(())
            })?;
        }
    }
    reader.finish(&sink);
    Ok(Read { notes: sink.text(), ..read })
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

/// `tf.train.Example` with byte strings alone, as `prost` writes it.
mod tf {
    use std::collections::BTreeMap;

    use prost::Message;

    #[derive(Clone, PartialEq, Message)]
    struct Example {
        #[prost(message, required, tag = 1)]
        features: Features,
    }

    #[derive(Clone, PartialEq, Message)]
    struct Features {
        #[prost(btree_map = "string, message", tag = 1)]
        feature: BTreeMap<String, Feature>,
    }

    #[derive(Clone, PartialEq, Message)]
    struct Feature {
        #[prost(message, optional, tag = 1)]
        bytes_list: Option<List>,
    }

    #[derive(Clone, PartialEq, Message)]
    struct List {
        #[prost(string, repeated, tag = 1)]
        value: Vec<String>,
    }

    pub(super) fn with_checksum(bytes: &[u8]) -> Vec<u8> {
        let masked = crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8);
        [bytes, &masked.to_le_bytes()].concat()
    }

    pub(super) fn framed(payload: &[u8]) -> Vec<u8> {
        [with_checksum(&(payload.len() as u64).to_le_bytes()), with_checksum(payload)].concat()
    }

    pub(super) fn record(inputs: &str, targets: &str) -> Vec<u8> {
        let feature = |text: &str| Feature { bytes_list: Some(List { value: vec![text.into()] }) };
        let feature =
            [("inputs".into(), feature(inputs)), ("targets".into(), feature(targets))].into();
        framed(&Example { features: Features { feature } }.encode_to_vec())
    }
}
