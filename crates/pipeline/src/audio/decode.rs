//! A file's bytes to one channel of samples, through `symphonia`.
//!
//! A player skips what it cannot decode. Here any loss that a format lets us see is an error, since
//! the transcript would no longer match.

use std::io::{Cursor, ErrorKind};
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use symphonia::core::codecs::audio::AudioDecoderOptions;
use symphonia::core::errors::Error as Fault;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::{FormatOptions, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource};
use symphonia::core::meta::MetadataOptions;

use crate::{Error, Result};

/// A rate outside these comes from a damaged header.
pub(super) const RATES: RangeInclusive<u32> = 1_000..=768_000;

/// A program that writes WAV to a pipe cannot know the length, and claims about 2 GiB.
const PLACEHOLDER_SAMPLES: u64 = 1 << 26;

/// Encoders disagree on whether an MP3's length counts the frame that states it.
const MP3_FRAME_SAMPLES: u64 = 1152;

/// Full scale is 1, but some floating-point files keep the range of 16-bit or 24-bit integers.
const LOUDEST: f32 = 1e7;

const CONVERT: &str = "convert it to WAV, FLAC, MP3 or Ogg Vorbis";
const AGAIN: &str = "copy or download the file again";

/// What a file held.
pub(super) struct Sound {
    pub rate: u32,
    pub samples: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Container {
    Wav,
    Flac,
    Mp3,
    Ogg,
}

/// Goes by the first bytes alone. Left to search, `symphonia` finds MP3 frames in most anything.
fn container(file: &[u8]) -> Result<Container> {
    let at = |offset: usize, magic: &[u8]| file.get(offset..).is_some_and(|b| b.starts_with(magic));
    // Some taggers leave zeros where an MP3's tag was.
    let sound = &file[file.iter().position(|&byte| byte != 0).unwrap_or(0)..];
    let (what, hint) = match () {
        () if file.is_empty() => ("empty", AGAIN),
        () if at(0, b"RIFF") && at(8, b"WAVE") => return Ok(Container::Wav),
        () if at(0, b"fLaC") => return Ok(Container::Flac),
        () if at(0, b"OggS") && at(28, b"OpusHead") => ("Opus, which tpuft does not read", CONVERT),
        () if at(0, b"OggS") => return Ok(Container::Ogg),
        () if at(4, b"ftyp") => ("MP4 or M4A, which tpuft does not read", CONVERT),
        () if at(0, b"ID3") || matches!(sound, [0xff, 0xe0..=0xff, ..]) => {
            return Ok(Container::Mp3);
        }
        () if at(0, b"\x1a\x45\xdf\xa3") => ("WebM, which tpuft does not read", CONVERT),
        () if at(0, b"RF64") => ("RF64, which tpuft does not read", CONVERT),
        () if at(0, b"NIST_1A") => ("NIST SPHERE, which tpuft does not read", CONVERT),
        () if at(0, b"version https://git-lfs") => {
            ("a Git LFS pointer, not the audio", "run `git lfs pull` in its repository")
        }
        () => ("not WAV, FLAC, MP3 or Ogg", CONVERT),
    };
    Err(Error::new(format!("the audio file is {what}")).with_hint(hint))
}

fn is_end(fault: &Fault) -> bool {
    matches!(fault, Fault::IoError(error) if error.kind() == ErrorKind::UnexpectedEof)
}

fn damaged(how: impl std::fmt::Display) -> Error {
    Error::new(format!("the audio is damaged: {how}")).with_hint(AGAIN)
}

fn explain(fault: Fault) -> Error {
    match fault {
        _ if is_end(&fault) => Error::new("the audio is cut short").with_hint(AGAIN),
        Fault::Unsupported(what) => {
            Error::new(format!("the audio is damaged, or in an unsupported encoding: {what}"))
                .with_hint(CONVERT)
        }
        Fault::ResetRequired => {
            Error::new("the audio is several recordings joined end to end").with_hint(CONVERT)
        }
        other => damaged(other),
    }
}

/// Replaces `out` with the mean of the channels. What lies past `seconds` is counted and not kept.
pub(super) fn decode(file: Bytes, seconds: f64, out: &mut Vec<f32>) -> Result<Sound> {
    let container = container(&file)?;
    out.clear();
    let sound = catch_unwind(AssertUnwindSafe(|| read(file, container, seconds, out)))
        .unwrap_or_else(|_| Err(damaged("the decoder gave up")))?;
    if sound.samples == 0 {
        return Err(Error::new("the audio has no samples").with_hint("record or copy it again"));
    }
    // A fold, unlike `all`, is vectorised.
    if !out.iter().fold(true, |sane, sample| sane & (sample.abs() <= LOUDEST)) {
        return Err(damaged("a sample is out of all range, or not a number"));
    }
    Ok(sound)
}

fn read(file: Bytes, container: Container, seconds: f64, out: &mut Vec<f32>) -> Result<Sound> {
    // If it can seek in an MP3 that states no length, `symphonia` guesses one and cuts there.
    let source: Box<dyn MediaSource> = match container {
        Container::Mp3 => Box::new(ReadOnlySource::new(Cursor::new(file))),
        Container::Wav => Box::new(Cursor::new(without_wrong_total(file))),
        _ => Box::new(Cursor::new(file)),
    };
    let stream = MediaSourceStream::new(source, Default::default());
    let mut format = symphonia::default::get_probe()
        .probe(&Hint::new(), stream, FormatOptions::default(), MetadataOptions::default())
        .map_err(explain)?;
    let track = format.default_track(TrackType::Audio);
    let codec = track.and_then(|track| track.codec_params.as_ref()?.audio());
    let (track, codec) = track.zip(codec).ok_or_else(|| damaged("it has no audio track"))?;
    let rate = codec.sample_rate.unwrap_or(0);
    if !RATES.contains(&rate) {
        return Err(damaged(format_args!("it claims {rate} samples a second")));
    }
    let mut decoder = symphonia::default::get_codecs()
        .make_audio_decoder(codec, &AudioDecoderOptions::default())
        .map_err(explain)?;
    let is_placeholder = |count: &u64| container == Container::Wav && *count >= PLACEHOLDER_SAMPLES;
    let (id, promised) = (track.id, track.num_frames.filter(|count| !is_placeholder(count)));
    // An Ogg stream that was cut from a broadcast counts from the broadcast's start.
    let promised = promised.map(|count| count.saturating_sub(track.start_ts.get().max(0) as u64));

    let most = (seconds * f64::from(rate)).ceil() as usize;
    let (mut samples, mut channels) = (0, Vec::new());
    loop {
        let packet = match format.next_packet() {
            Ok(Some(packet)) if packet.track_id != id => continue,
            Ok(Some(packet)) => packet,
            Ok(None) => break,
            // The count tells how much is missing, and a WAV without one ends just so.
            Err(fault) if is_end(&fault) && (promised.is_some() || container == Container::Wav) => {
                break;
            }
            Err(fault) => return Err(explain(fault)),
        };
        let block = decoder.decode(&packet).map_err(explain)?;
        if block.spec().rate() != rate {
            return Err(explain(Fault::ResetRequired));
        }
        if samples <= most {
            block.copy_to_vecs_planar::<f32>(&mut channels);
            mix(&channels, out);
        }
        samples += block.frames();
    }
    let slack = if container == Container::Mp3 { MP3_FRAME_SAMPLES } else { 0 };
    match promised {
        Some(promised) if samples as u64 + slack < promised => Err(Error::new(format!(
            "the audio is cut short or damaged: {samples} of its {promised} samples can be read"
        ))
        .with_hint(AGAIN)),
        _ => Ok(Sound { rate, samples }),
    }
}

/// Many programs get a WAV's total length wrong. That of its samples is the one that matters.
fn without_wrong_total(wav: Bytes) -> Bytes {
    match wav[4..8] == (wav.len() as u32).wrapping_sub(8).to_le_bytes() {
        true => wav,
        false => [&wav[..4], &u32::MAX.to_le_bytes(), &wav[8..]].concat().into(),
    }
}

/// Appends the mean of the channels.
fn mix(channels: &[Vec<f32>], out: &mut Vec<f32>) {
    let Some((first, others)) = channels.split_first() else { return };
    let start = out.len();
    out.extend_from_slice(first);
    for channel in others {
        out[start..].iter_mut().zip(channel).for_each(|(sum, sample)| *sum += sample);
    }
    if !others.is_empty() {
        out[start..].iter_mut().for_each(|sum| *sum /= channels.len() as f32);
    }
}
