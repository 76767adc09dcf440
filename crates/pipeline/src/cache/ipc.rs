//! Arrow's IPC file framing.
//!
//! The `arrow-ipc` writer is not used because it fixes the compressor's settings and writes a
//! validity bitmap for every array, and its reader because it builds and validates arrays that the
//! infeed has no use for. Its flatbuffer types describe the messages.

use arrow_buffer::Buffer;
use arrow_ipc::{self as fb, MessageHeader, MetadataVersion};
use arrow_schema::Schema;
use bytes::Bytes;
use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::CParameter;

use super::Compression;

const MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: [u8; 4] = [0xff; 4];
const ALIGNMENT: usize = 8;
/// In place of a compressed buffer's length: the bytes that follow are not compressed.
const STORED: i64 = -1;
/// The most that one buffer may unpack to.
const MAX_BUFFER: i64 = 1 << 30;

/// The arrays of a record batch, depth first.
#[derive(Default)]
pub(super) struct Batch<'a> {
    nodes: Vec<fb::FieldNode>,
    buffers: Vec<&'a [u8]>,
}

impl<'a> Batch<'a> {
    /// Adds an array of `length` items with no nulls.
    pub(super) fn array(&mut self, length: usize, buffers: &[&'a [u8]]) {
        self.nodes.push(fb::FieldNode::new(length as i64, 0));
        self.buffers.push(&[]);
        self.buffers.extend(buffers);
    }

    pub(super) fn buffer_count(&self) -> usize {
        self.buffers.len()
    }
}

/// An IPC file, built in memory.
pub(super) struct FileWriter {
    schema: Schema,
    file: Vec<u8>,
    batches: Vec<fb::Block>,
    compressor: Option<Compressor<'static>>,
    body: Vec<u8>,
    packed: Vec<u8>,
}

impl FileWriter {
    pub(super) fn new(schema: Schema, compression: Compression) -> Self {
        let mut file = MAGIC.to_vec();
        pad(&mut file);
        let mut builder = FlatBufferBuilder::new();
        let header = schema_table(&mut builder, &schema).as_union_value();
        write_message(&mut file, builder, MessageHeader::Schema, header, 0);
        let compressor = (compression == Compression::Zstd).then(compressor);
        Self { schema, file, batches: Vec::new(), compressor, body: Vec::new(), packed: Vec::new() }
    }

    /// The bytes written so far.
    pub(super) fn len(&self) -> usize {
        self.file.len()
    }

    /// Appends a record batch, and gives its bytes.
    pub(super) fn write(&mut self, rows: usize, batch: &Batch) -> &[u8] {
        self.body.clear();
        let spans: Vec<_> = batch.buffers.iter().map(|bytes| self.write_buffer(bytes)).collect();
        let mut builder = FlatBufferBuilder::new();
        let codec =
            fb::BodyCompressionArgs { codec: fb::CompressionType::ZSTD, ..Default::default() };
        let arguments = fb::RecordBatchArgs {
            length: rows as i64,
            nodes: Some(builder.create_vector(&batch.nodes)),
            buffers: Some(builder.create_vector(&spans)),
            compression: (self.compressor.as_ref())
                .map(|_| fb::BodyCompression::create(&mut builder, &codec)),
            variadicBufferCounts: None,
        };
        let header = fb::RecordBatch::create(&mut builder, &arguments).as_union_value();
        let (start, body) = (self.file.len(), self.body.len());
        write_message(&mut self.file, builder, MessageHeader::RecordBatch, header, body);
        let metadata = self.file.len() - start;
        self.batches.push(fb::Block::new(start as i64, metadata as i32, body as i64));
        self.file.extend_from_slice(&self.body);
        &self.file[start..]
    }

    fn write_buffer(&mut self, bytes: &[u8]) -> fb::Buffer {
        let start = self.body.len();
        match &mut self.compressor {
            Some(compressor) if !bytes.is_empty() => {
                self.packed.clear();
                self.packed.reserve(zstd::zstd_safe::compress_bound(bytes.len()));
                compressor.compress_to_buffer(bytes, &mut self.packed).expect("there is room");
                let (length, bytes) = if self.packed.len() < bytes.len() {
                    (bytes.len() as i64, &self.packed[..])
                } else {
                    (STORED, bytes)
                };
                self.body.extend(length.to_le_bytes());
                self.body.extend_from_slice(bytes);
            }
            _ => self.body.extend_from_slice(bytes),
        }
        let span = fb::Buffer::new(start as i64, (self.body.len() - start) as i64);
        pad(&mut self.body);
        span
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.file.extend(CONTINUATION);
        self.file.extend(0_i32.to_le_bytes());
        let mut builder = FlatBufferBuilder::new();
        let arguments = fb::FooterArgs {
            version: MetadataVersion::V5,
            schema: Some(schema_table(&mut builder, &self.schema)),
            dictionaries: Some(builder.create_vector::<fb::Block>(&[])),
            recordBatches: Some(builder.create_vector(&self.batches)),
            custom_metadata: None,
        };
        let footer = fb::Footer::create(&mut builder, &arguments);
        builder.finish(footer, None);
        self.file.extend_from_slice(builder.finished_data());
        self.file.extend((builder.finished_data().len() as i32).to_le_bytes());
        self.file.extend_from_slice(MAGIC);
        self.file
    }
}

/// Token ids gain most from entropy coding and little from matches, while each match slows the
/// decoder. Looking only for long and recent ones makes shards 5% larger than at zstd's default
/// level, about twice as quick to write and a third quicker to read.
fn compressor() -> Compressor<'static> {
    let mut compressor = Compressor::new(1).expect("the level is valid");
    for setting in [CParameter::MinMatch(7), CParameter::HashLog(9)] {
        compressor.set_parameter(setting).expect("the setting is valid");
    }
    compressor
}

fn schema_table<'a>(
    builder: &mut FlatBufferBuilder<'a>,
    schema: &Schema,
) -> WIPOffset<fb::Schema<'a>> {
    fb::convert::IpcSchemaEncoder::new().schema_to_fb_offset(builder, schema)
}

fn write_message(
    file: &mut Vec<u8>,
    mut builder: FlatBufferBuilder,
    header_type: MessageHeader,
    header: WIPOffset<UnionWIPOffset>,
    body: usize,
) {
    let arguments = fb::MessageArgs {
        version: MetadataVersion::V5,
        header_type,
        header: Some(header),
        bodyLength: body as i64,
        custom_metadata: None,
    };
    let message = fb::Message::create(&mut builder, &arguments);
    builder.finish(message, None);
    let metadata = builder.finished_data();
    file.extend(CONTINUATION);
    file.extend((metadata.len().next_multiple_of(ALIGNMENT) as i32).to_le_bytes());
    file.extend_from_slice(metadata);
    pad(file);
}

fn pad(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
}

/// A record batch whose buffers are unpacked on request. `None` always means damage.
pub(super) struct Message<'a> {
    batch: fb::RecordBatch<'a>,
    body: Bytes,
}

impl<'a> Message<'a> {
    pub(super) fn parse(bytes: &'a Bytes) -> Option<Self> {
        let (length, rest) = bytes.strip_prefix(&CONTINUATION)?.split_first_chunk()?;
        let (metadata, body) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let batch = fb::root_as_message(metadata).ok()?.header_as_record_batch()?;
        let known = batch.compression().is_none_or(|c| c.codec() == fb::CompressionType::ZSTD);
        known.then(|| Self { batch, body: bytes.slice_ref(body) })
    }

    /// The buffer at `position`, aligned for items of `size` bytes and a whole number of them
    /// long. It shares the message's memory unless it was compressed.
    pub(super) fn buffer(
        &self,
        position: usize,
        size: usize,
        decompressor: &mut Decompressor,
    ) -> Option<Buffer> {
        let span = self.batch.buffers()?.iter().nth(position)?;
        let start = usize::try_from(span.offset()).ok()?;
        let bytes = self.body.get(start..)?.get(..usize::try_from(span.length()).ok()?)?;
        let buffer = if self.batch.compression().is_none() || bytes.is_empty() {
            Buffer::from(self.body.slice_ref(bytes))
        } else {
            let (length, packed) = bytes.split_first_chunk()?;
            match i64::from_le_bytes(*length) {
                STORED => Buffer::from_slice_ref(packed),
                length @ 0..=MAX_BUFFER => {
                    let mut plain = Vec::with_capacity(length as usize);
                    let written = decompressor.decompress_to_buffer(packed, &mut plain).ok()?;
                    (written == length as usize).then(|| Buffer::from_vec(plain))?
                }
                _ => return None,
            }
        };
        let aligned = buffer.as_ptr().addr().is_multiple_of(size);
        (buffer.len().is_multiple_of(size))
            .then(|| if aligned { buffer } else { Buffer::from_slice_ref(buffer.as_slice()) })
    }
}
