//! Tells a file's compression, encoding and format from its first bytes and its name.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::frame::Position;
use super::stream::{Compression, Stream, Wrapping};
use super::{
    Blob, Format, Options, Surveyed, Wanted, json, librispeech, listed, parquet, same_name, table,
    tfrecord,
};
use crate::{Error, Result};

/// How much of a file detection looks at.
const HEAD_BYTES: usize = 256 << 10;

pub(super) const BOM: &[u8] = b"\xef\xbb\xbf";

/// Everything needed to read one file.
pub(super) struct Layout {
    pub wrapping: Wrapping,
    pub kind: Kind,
    /// Where the records begin, after any byte-order mark, title or header.
    pub start: Position,
    /// What was detected, in words.
    pub summary: String,
    /// A reading that may not be the intended one.
    pub doubt: Option<String>,
}

impl Layout {
    /// Adds the fields that are not read to the summary, and doubts if one is part of a prompt.
    pub(super) fn leaving(mut self, unread: &[String]) -> Self {
        const PROMPTS: [&str; 5] =
            ["instruction", "instructions", "system", "system_prompt", "context"];
        if !unread.is_empty() {
            self.summary += &format!(" and not {}", listed(unread));
        }
        let is_prompt = |name: &&String| PROMPTS.iter().any(|prompt| same_name(prompt, name));
        let lost = unread.iter().find(is_prompt).map(|name| {
            format!("`{name}` is not read; if the model needs it, name it in --inputs-template")
        });
        Self { doubt: self.doubt.or(lost), ..self }
    }
}

/// A format. Those of plain text say, for each wanted slot, which file of the input fills it.
pub(super) enum Kind {
    Empty,
    Table(table::Table),
    JsonLines,
    Json(json::Outer),
    Parquet(parquet::Columns),
    TfRecord,
    Lines(Vec<Option<usize>>),
    Documents(Vec<Option<usize>>),
    /// LibriSpeech's, whose slots are filled by the name or the transcript.
    Transcripts(Vec<Option<usize>>),
}

/// The start of a file, after unwrapping.
pub(super) struct Head {
    pub wrapping: Wrapping,
    /// Without any byte-order mark.
    pub bytes: Vec<u8>,
    /// Where `bytes` start in the stream.
    pub start: Position,
    /// Whether `bytes` are the whole stream.
    pub whole: bool,
}

impl Head {
    fn read(blob: &Blob, wrapping: Wrapping) -> Result<Self> {
        let mut bytes = Vec::new();
        let whole = match Stream::open(blob, wrapping)?.fill(&mut bytes, HEAD_BYTES) {
            Ok(ended) => ended,
            // The framer meets the same damage, and can say which record it hits.
            Err(_) if tfrecord::starts_here(&bytes) => false,
            Err(error) => return Err(error.at(&blob.name)),
        };
        Ok(Self { wrapping, bytes, start: Position::default(), whole })
    }

    fn decompressed(blob: &Blob) -> Result<Self> {
        let compression = match &blob.read(0..12)?[..] {
            // A record's length can look like any magic number, but its checksum settles it.
            magic if tfrecord::starts_here(magic) => None,
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Some(Compression::Zstd)
            }
            _ => None,
        };
        Self::read(blob, Wrapping { compression, ..Wrapping::default() })
    }

    /// The same head as UTF-8 text.
    fn decoded(mut self, blob: &Blob, options: &Options) -> Result<Self> {
        if let Some((what, hint)) = unsupported(&self.bytes) {
            return Err(Error::new(format!("{}: this is {what}", blob.name)).with_hint(hint));
        }
        let marked = Encoding::for_bom(&self.bytes).map(|(encoding, _)| encoding);
        let encoding = marked.or(options.encoding()?).or_else(|| unmarked_utf16(&self.bytes));
        if let Some(encoding) = encoding.filter(|&encoding| encoding != UTF_8) {
            self = Self::read(blob, Wrapping { encoding: Some(encoding), ..self.wrapping })?;
        }
        let odd = self.bytes.iter().take(4096).filter(|&&byte| matches!(byte, 0..=8 | 14..=25));
        if options.format.is_none() && odd.count() * 50 > self.bytes.len().clamp(50, 4096) {
            return Err(Error::new(format!(
                "{}: binary data of no format that tpuft reads",
                blob.name
            ))
            .with_hint("if it is text after all, pass --format and --encoding"));
        }
        if ends_lines_with_cr(&self.bytes) {
            self = Self::read(blob, Wrapping { lone_cr: true, ..self.wrapping })?;
        }
        while self.bytes.starts_with(BOM) {
            self.bytes.drain(..BOM.len());
            self.start.offset += BOM.len() as u64;
        }
        Ok(self)
    }

    /// A layout whose records begin `skip` bytes into this head.
    pub(super) fn layout(&self, kind: Kind, skip: usize, summary: String) -> Layout {
        let wrapping = self.wrapping;
        let layers = [
            wrapping.compression.map(Compression::name),
            wrapping.encoding.map(Encoding::name),
            wrapping.lone_cr.then_some("CR line ends"),
            Some(&summary),
        ];
        let summary = layers.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let start = self.start.after(&self.bytes[..skip], 0);
        Layout { wrapping, kind, start, summary, doubt: None }
    }
}

/// Whether more lines end in a lone CR than in LF. Either may also be text within a quoted cell.
fn ends_lines_with_cr(bytes: &[u8]) -> bool {
    if memchr::memchr(b'\n', bytes).is_none() {
        return bytes.contains(&b'\r');
    }
    // The last line end is often an editor's.
    let (bytes, mut quoted, mut lead) = (bytes.trim_ascii_end(), false, 0_isize);
    for at in memchr::memchr3_iter(b'"', b'\r', b'\n', bytes) {
        match (bytes[at], bytes.get(at + 1)) {
            (b'"', _) => quoted = !quoted,
            _ if quoted => {}
            (b'\n', _) => lead -= 1,
            // `paste` leaves a CR before each tab when it joins files that have CRLF.
            (_, Some(b'\r' | b'\n' | b'\t')) => {}
            _ => lead += 1,
        }
    }
    lead > 0
}

/// Without a byte-order mark, UTF-16 shows in the zero bytes of its ASCII characters.
fn unmarked_utf16(bytes: &[u8]) -> Option<&'static Encoding> {
    let pairs = bytes[..bytes.len().min(4096)].as_chunks::<2>().0;
    let is_text = |byte: u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let ascii =
        |at: usize| pairs.iter().filter(|pair| is_text(pair[at]) && pair[1 - at] == 0).count();
    let (little, big) = (ascii(0), ascii(1));
    let clear = little.max(big) * 10 > pairs.len() && little.min(big) * 10 < little.max(big);
    let has_nul = pairs.contains(&[0, 0]);
    (clear && !has_nul).then_some(if little > big { UTF_16LE } else { UTF_16BE })
}

/// Names a file that users may expect to work, and the way forward.
fn unsupported(bytes: &[u8]) -> Option<(&'static str, &'static str)> {
    const UNPACK: &str = "unpack it first; tpuft reads gzip and zstd directly";
    const CONVERT: &str = "convert it to Parquet, JSON Lines or TFRecord";
    let at =
        |offset: usize, magic: &[u8]| bytes.get(offset..).is_some_and(|b| b.starts_with(magic));
    Some(match () {
        () if at(0, b"PK\x03\x04") || at(0, b"\xd0\xcf\x11\xe0") => (
            "a spreadsheet workbook or a zip archive",
            "save the sheet as \"CSV UTF-8\", or unpack the archive",
        ),
        () if at(0, b"BZh") && at(4, b"1AY&SY") => ("a bzip2 file", UNPACK),
        () if at(0, b"\xfd7zXZ\0") => ("an xz file", UNPACK),
        () if at(257, b"ustar\0") || at(257, b"ustar  \0") => ("a tar archive", UNPACK),
        () if at(0, b"\x1f\x8b") || at(0, b"\x28\xb5\x2f\xfd") => ("compressed twice", UNPACK),
        () if at(0, b"\x78\x9c") || at(0, b"\x78\x01") => ("a raw zlib stream", UNPACK),
        () if at(0, b"ARROW1\0") || at(0, b"\xff\xff\xff\xff") => ("an Arrow file", CONVERT),
        () if at(0, b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f") => ("an ArrayRecord file", CONVERT),
        () if at(0, b"SQLite format 3\0") => ("an SQLite database", CONVERT),
        () if at(0, b"RIFF") && at(8, b"WAVE") || at(0, b"fLaC\0") || at(0, b"OggS\0") => {
            ("an audio file", "list it, with its transcript, in a manifest for --task speech")
        }
        () if at(0, b"%PDF-") => ("a PDF document", "save it as plain text"),
        () if at(0, b"\xff\xfe\0\0") || at(0, b"\0\0\xfe\xff") => {
            ("UTF-32 text", "save it as UTF-8")
        }
        () if at(0, b"version https://git-lfs") => {
            ("a Git LFS pointer, not the data", "run `git lfs pull` in its repository")
        }
        () => return None,
    })
}

/// The format that a name suggests.
fn by_name(name: &str) -> Option<Format> {
    let name = name.rsplit('/').next().unwrap_or(name).to_lowercase();
    if name.contains("tfrecord") && !name.ends_with("sv") && !name.contains(".json") {
        return Some(Format::Tfrecord);
    }
    // Shard numbers may follow the extension, as in `train.tsv-00000-of-00064.gz`.
    name.split('.').skip(1).collect::<Vec<_>>().into_iter().rev().find_map(|part| {
        match part.split('-').next()? {
            "tsv" | "tab" => Some(Format::Tsv),
            "csv" => Some(Format::Csv),
            "jsonl" | "ndjson" | "jl" => Some(Format::Jsonl),
            "json" => Some(Format::Json),
            "txt" | "text" | "md" => Some(Format::Text),
            _ => None,
        }
    })
}

/// All that [`layout`] goes by apart from a file's content and the options, for a fingerprint.
pub(crate) fn clues(blob: &Blob) -> String {
    let clues = (by_name(&blob.name), blob.name.ends_with(".parquet"), blob.records);
    serde_json::json!(clues).to_string()
}

/// Whether a file is TFRecord or Parquet, whose records may hold audio and not only name it.
pub(crate) fn is_binary(blob: &Blob) -> Result<bool> {
    let head = Head::decompressed(blob)?.bytes;
    Ok(tfrecord::starts_here(&head) || head.starts_with(b"PAR1"))
}

pub(super) fn layout(file: &Surveyed, wanted: &Wanted, options: &Options) -> Result<Layout> {
    let (blob, named) = (&file.blob, by_name(&file.blob.name));
    let head = Head::decompressed(blob)?;
    if head.bytes.is_empty() {
        tfrecord::check_count(0, blob.records).map_err(|error| error.at(&blob.name))?;
        return Ok(empty(&head));
    }
    let looks_binary = head.bytes.iter().take(8).any(|&byte| byte < b'\t');
    let binary = options.format.or(match () {
        () if tfrecord::starts_here(&head.bytes) => Some(Format::Tfrecord),
        () if head.bytes.starts_with(b"PAR1\x15") => Some(Format::Parquet),
        () if head.bytes.starts_with(b"PAR1") && blob.name.ends_with(".parquet") => {
            Some(Format::Parquet)
        }
        () if blob.records.is_some() => Some(Format::Tfrecord),
        () => named
            .filter(|&named| named == Format::Tfrecord && (looks_binary || head.bytes.len() < 8)),
    });
    match binary {
        Some(Format::Tfrecord) => return Ok(head.layout(Kind::TfRecord, 0, "TFRecord".into())),
        Some(Format::Parquet) if head.wrapping.is_plain() => {
            let columns = parquet::Columns::open(blob, wanted).map_err(|e| e.at(&blob.name))?;
            let summary = format!("Parquet, {}", columns.describe(wanted));
            let unread = columns.unread.clone();
            return Ok(head.layout(Kind::Parquet(columns), 0, summary).leaving(&unread));
        }
        Some(Format::Parquet) => {
            return Err(Error::new(format!("{}: Parquet inside a compressed file", blob.name))
                .with_hint("decompress it first: Parquet compresses its own pages"));
        }
        _ => {}
    }
    let head = head.decoded(blob, options)?;
    if head.whole && head.bytes.trim_ascii().is_empty() {
        return Ok(empty(&head));
    }
    if wanted.speech && options.format.is_none() && librispeech::is_transcripts(&blob.name) {
        let slots = wanted.bind(&librispeech::FIELDS).map_err(|error| error.at(&blob.name))?;
        return Ok(head.layout(Kind::Transcripts(slots), 0, "LibriSpeech transcripts".into()));
    }
    let as_table = options.delimiter.is_some() || options.header.is_some();
    let format = options.format.unwrap_or_else(|| match named {
        _ if json::starts_here(&head, named, wanted) => json::format(&head, named, wanted),
        Some(format @ (Format::Tsv | Format::Csv)) => format,
        _ if as_table || !wanted.is_met_by(&["text"]) => Format::Tsv,
        _ if wanted.documents => Format::Text,
        _ => Format::Lines,
    });
    let text = || wanted.bind(&["text"]).map_err(|error| error.at(&blob.name));
    match format {
        Format::Jsonl => Ok(json::lines_layout(&head, wanted)),
        Format::Json => Ok(json::layout(&head, wanted)),
        Format::Text if wanted.documents => Ok(running_text(head, text()?, wanted)),
        Format::Text | Format::Lines => {
            Ok(head.layout(Kind::Lines(text()?), 0, "text, a record on each line".into()))
        }
        _ => table::layout(file, &head, format == Format::Csv, wanted, options),
    }
}

fn running_text(mut head: Head, slots: Vec<Option<usize>>, wanted: &Wanted) -> Layout {
    let keeps_returns = wanted.verbatim && (head.wrapping.lone_cr || head.bytes.contains(&b'\r'));
    head.wrapping.lone_cr &= !wanted.verbatim;
    let doubt = "carriage returns are kept, so the model will learn to write them; to leave them \
                 out, save the text with LF line ends";
    let layout = head.layout(Kind::Documents(slots), 0, "running text".into());
    Layout { doubt: keeps_returns.then(|| doubt.into()), ..layout }
}

fn empty(head: &Head) -> Layout {
    head.layout(Kind::Empty, 0, "empty".into())
}

/// The layouts of two files whose lines correspond.
pub(super) fn pair(
    files: [&Surveyed; 2],
    wanted: &Wanted,
    options: &Options,
) -> Result<[Layout; 2]> {
    let names = match &wanted.columns[..] {
        [first, second] => [first.as_str(), second.as_str()],
        _ => ["inputs", "targets"],
    };
    let [left, right] = files.map(|file| {
        let head = Head::decompressed(&file.blob)?.decoded(&file.blob, options)?;
        let slots = wanted.bind(&names).map_err(|error| error.at(&file.blob.name))?;
        let summary = format!("text, line for line beside {}", files[1].blob.name);
        Ok::<_, Error>(head.layout(Kind::Lines(slots), 0, summary))
    });
    Ok([left?, right?])
}
