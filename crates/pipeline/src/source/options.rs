//! Settings that override detection.

use std::str::FromStr;

use encoding_rs::Encoding;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A format of input files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// Tab-separated fields.
    Tsv,
    /// Fields separated by commas, semicolons or bars.
    Csv,
    /// A JSON object on each line.
    Jsonl,
    /// A JSON array of objects, alone or inside an object; or objects one after another.
    Json,
    /// Apache Parquet.
    Parquet,
    /// `tf.train.Example` records.
    Tfrecord,
    /// Running text. A file is one document, or several with `<|endoftext|>` between them.
    Text,
    /// Text with a record on each line.
    Lines,
}

/// What a double quote at the start of a cell means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Quotes {
    /// Nothing: it is text, as in T5's TSV.
    Literal,
    /// It opens a cell that may hold delimiters, line breaks and doubled quotes.
    Spreadsheet,
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    T::deserialize(text.into_deserializer())
        .map_err(|error: serde::de::value::Error| Error::usage(error.to_string()))
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text)
    }
}

impl FromStr for Quotes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text)
    }
}

/// How to read files. Whatever is `None` is detected.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// The format.
    pub format: Option<Format>,
    /// The text encoding, by its WHATWG label, such as `windows-1252`.
    pub encoding: Option<String>,
    /// What separates the fields of a table.
    pub delimiter: Option<char>,
    /// What quotes in a table mean.
    pub quotes: Option<Quotes>,
    /// Whether a table has a row of column names.
    pub header: Option<bool>,
}

impl Options {
    /// These settings, with `other` filling the gaps.
    pub(crate) fn or(&self, other: Self) -> Self {
        Self {
            format: self.format.or(other.format),
            encoding: self.encoding.clone().or(other.encoding),
            delimiter: self.delimiter.or(other.delimiter),
            quotes: self.quotes.or(other.quotes),
            header: self.header.or(other.header),
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.delimiter {
            Some(delimiter) if !delimiter.is_ascii() || matches!(delimiter, '"' | '\r' | '\n') => {
                Err(Error::usage(format!("{delimiter:?} cannot be the delimiter"))
                    .with_hint("use one ASCII character other than a quote or a line break"))
            }
            _ => self.encoding().map(drop),
        }
    }

    pub(super) fn encoding(&self) -> Result<Option<&'static Encoding>> {
        let Some(label) = &self.encoding else { return Ok(None) };
        // Python's spellings, such as `latin-1` and `utf_8`, are not all WHATWG labels.
        let spellings = [label.clone(), label.replace('_', "-"), label.replace(['-', '_'], "")];
        let known = spellings.iter().find_map(|s| Encoding::for_label_no_replacement(s.as_bytes()));
        known.map(Some).ok_or_else(|| {
            Error::usage(format!("unknown encoding `{label}`"))
                .with_hint("use a name such as utf-8, utf-16le, windows-1252, shift_jis or gbk")
        })
    }
}
