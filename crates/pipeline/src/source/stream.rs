//! A file as a stream of decompressed bytes, and text as UTF-8 with `\n` in its line ends.

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, Bytes};
use encoding_rs::{Decoder, DecoderResult, Encoding};

use super::Blob;
use crate::{Error, Result};

/// Text compresses about 4 to 1, and repetitive logs 50 to 1.
const MAX_RATIO: u64 = 200;

/// What any file may expand to, whatever its size.
const FREE_BYTES: u64 = 256 << 20;

/// Refuses a decompression bomb.
pub(super) fn check_expansion(stored: u64, expanded: u64) -> Result<()> {
    if expanded <= stored.saturating_mul(MAX_RATIO).saturating_add(FREE_BYTES) {
        return Ok(());
    }
    Err(Error::new(format!(
        "{stored} bytes decompress to {expanded}, past the limit of {} MiB plus {MAX_RATIO} times \
         the compressed size",
        FREE_BYTES >> 20
    ))
    .with_hint("if the data really is that repetitive, store it uncompressed"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        }
    }
}

/// What lies between a file's bytes and its records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Wrapping {
    pub compression: Option<Compression>,
    /// `None` for UTF-8 and for binary formats.
    pub encoding: Option<&'static Encoding>,
    /// Lines end in a lone carriage return, as Excel for Mac can still save them.
    pub lone_cr: bool,
}

impl Wrapping {
    /// Whether offsets in the stream are offsets in the file.
    pub(super) fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

pub(super) struct Stream {
    reader: Box<dyn Read + Send>,
    wrapping: Wrapping,
    consumed: Arc<AtomicU64>,
    produced: u64,
}

impl Stream {
    pub(super) fn open(blob: &Blob, wrapping: Wrapping) -> Result<Self> {
        let consumed = Arc::new(AtomicU64::new(0));
        let raw = Raw::new(blob.clone(), 0, consumed.clone());
        let mut reader: Box<dyn Read + Send> = match wrapping.compression {
            None => Box::new(raw),
            Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(raw)),
            Some(Compression::Zstd) => Box::new(
                zstd::Decoder::with_buffer(raw)
                    .map_err(|error| Error::new("cannot start zstd").with_cause(error))?,
            ),
        };
        if let Some(encoding) = wrapping.encoding {
            let decoder = Some(encoding.new_decoder_with_bom_removal());
            reader = Box::new(Transcoder { inner: reader, decoder, ready: Bytes::new() });
        }
        if wrapping.lone_cr {
            reader = Box::new(LineEnds { inner: reader, after_cr: false });
        }
        Ok(Self { reader, wrapping, consumed, produced: 0 })
    }

    /// How much of the file has been read.
    pub(super) fn consumed(&self) -> u64 {
        self.consumed.load(Ordering::Relaxed)
    }

    /// Appends until `buffer` holds `length` bytes, and says whether the stream ended first. After
    /// a failure, `buffer` holds what came before it.
    pub(super) fn fill(&mut self, buffer: &mut Vec<u8>, length: usize) -> Result<bool> {
        let start = buffer.len();
        let missing = length.saturating_sub(start);
        buffer.reserve(missing);
        let result = self.reader.by_ref().take(missing as u64).read_to_end(buffer);
        self.produced += (buffer.len() - start) as u64;
        check_expansion(self.consumed(), self.produced)?;
        result.map(|read| read < missing).map_err(|error| self.explain(error))
    }

    fn explain(&self, error: io::Error) -> Error {
        error.downcast::<Error>().unwrap_or_else(|error| {
            let codec = self.wrapping.compression.map_or("input", Compression::name);
            let cut = error.kind() == io::ErrorKind::UnexpectedEof;
            let (fault, offset) = (if cut { "cut short" } else { "damaged" }, self.consumed());
            Error::new(format!("the {codec} stream is {fault} near offset {offset} of the file"))
                .with_cause(error)
                .with_hint("copy, download or compress the file again")
        })
    }
}

/// Reads a file from some offset to its end.
pub(super) struct Raw {
    blob: Blob,
    position: u64,
    ready: Bytes,
    consumed: Arc<AtomicU64>,
}

impl Raw {
    pub(super) fn new(blob: Blob, position: u64, consumed: Arc<AtomicU64>) -> Self {
        Self { blob, position, ready: Bytes::new(), consumed }
    }
}

impl BufRead for Raw {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.ready.is_empty() && self.position < self.blob.size {
            self.ready = self.blob.read_from(self.position).map_err(io::Error::other)?;
            self.position += self.ready.len() as u64;
        }
        Ok(&self.ready)
    }

    fn consume(&mut self, amount: usize) {
        self.ready.advance(amount);
        self.consumed.fetch_add(amount as u64, Ordering::Relaxed);
    }
}

impl Read for Raw {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(out)?;
        self.consume(amount);
        Ok(amount)
    }
}

/// Turns CR and CRLF into LF.
struct LineEnds {
    inner: Box<dyn Read + Send>,
    after_cr: bool,
}

impl Read for LineEnds {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let (length, mut kept) = (self.inner.read(out)?, 0);
            for at in 0..length {
                let byte = out[at];
                let after_cr = std::mem::replace(&mut self.after_cr, byte == b'\r');
                if !(after_cr && byte == b'\n') {
                    out[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || length == 0 {
                return Ok(kept);
            }
        }
    }
}

/// Turns another encoding into UTF-8. What cannot be decoded becomes a byte that UTF-8 forbids, so
/// that it is reported later as a bad record, with its line.
struct Transcoder {
    inner: Box<dyn Read + Send>,
    /// `None` once the input has ended.
    decoder: Option<Decoder>,
    ready: Bytes,
}

impl Read for Transcoder {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let (true, Some(decoder)) = (self.ready.is_empty(), &mut self.decoder) {
            let mut input = [0; 16 << 10];
            let length = self.inner.read(&mut input)?;
            let (mut rest, last) = (&input[..length], length == 0);
            let (mut text, mut piece) = (Vec::with_capacity(2 * length), [0; 16 << 10]);
            loop {
                let (result, read, written) =
                    decoder.decode_to_utf8_without_replacement(rest, &mut piece, last);
                rest = &rest[read..];
                text.extend_from_slice(&piece[..written]);
                match result {
                    DecoderResult::InputEmpty => break,
                    DecoderResult::OutputFull => {}
                    DecoderResult::Malformed(..) => text.push(0xff),
                }
            }
            self.ready = text.into();
            if last {
                self.decoder = None;
            }
        }
        let amount = self.ready.as_ref().read(out)?;
        self.ready.advance(amount);
        Ok(amount)
    }
}
