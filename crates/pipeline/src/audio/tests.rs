//! Comparisons with librosa, and the compressed formats, are in `tests/recordings`.

use std::f32::consts::TAU;

use super::*;
use crate::random::Random;

/// A 16-bit WAV file of interleaved samples.
pub(crate) fn wav(rate: u32, channels: u16, samples: &[f32]) -> Vec<u8> {
    let data: Vec<u8> =
        samples.iter().flat_map(|s| ((s * 32767.0).round() as i16).to_le_bytes()).collect();
    let (size, block) = (data.len() as u32, 2 * channels);
    let parts: [&[u8]; 11] = [
        b"RIFF",
        &(36 + size).to_le_bytes(),
        b"WAVEfmt \x10\0\0\0\x01\0",
        &channels.to_le_bytes(),
        &rate.to_le_bytes(),
        &(rate * u32::from(block)).to_le_bytes(),
        &block.to_le_bytes(),
        b"\x10\0",
        b"data",
        &size.to_le_bytes(),
        &data,
    ];
    parts.concat()
}

/// A swelling 1 kHz tone, the same sound at any rate.
pub(crate) fn tone(rate: u32, seconds: f32) -> Vec<f32> {
    let times = (0..(rate as f32 * seconds).round() as usize).map(|at| at as f32 / rate as f32);
    times
        .map(|time| 0.25 * (1.0 - (TAU * time / seconds).cos()) * (TAU * 1e3 * time).sin())
        .collect()
}

fn log_mel(file: &[u8], max_frames: usize) -> Result<Vec<f32>> {
    let (mut extractor, mut out) = (FrontEnd::default().extractor()?, vec![7.0]);
    let frames = extractor.log_mel(file.to_vec().into(), max_frames, &mut out)?;
    assert_eq!(frames * 80, out.len());
    Ok(out)
}

#[test]
fn the_logarithm_is_the_librarys() {
    for value in std::iter::successors(Some(1e-10_f32), |v| Some(v * 1.01)).take(8000) {
        let expected = f64::from(value).ln();
        assert!((f64::from(mel::ln(value)) - expected).abs() < 2e-7 * expected.abs().max(1.0));
    }
}

#[test]
fn a_sound_has_the_same_frames_at_any_rate_and_in_any_number_of_channels() {
    let expected = log_mel(&wav(16_000, 1, &tone(16_000, 0.2)), 21).unwrap();
    // One extractor for all, which must keep nothing of the clip before.
    let (mut extractor, mut out) = (FrontEnd::default().extractor().unwrap(), Vec::new());
    for (rate, channels) in [(8_000, 1), (11_025, 2), (44_100, 2), (48_000, 6), (8_000, 3)] {
        let spread = |sample: f32| {
            (0..channels).map(move |at| match (at, channels) {
                (0, 2..) => 1.5 * sample,
                (1, _) => 0.5 * sample,
                _ => sample,
            })
        };
        let samples: Vec<_> = tone(rate, 0.2).into_iter().flat_map(spread).collect();
        extractor.log_mel(wav(rate, channels, &samples).into(), 21, &mut out).unwrap();
        assert_eq!(out.len(), expected.len());
        let worst = out.iter().zip(&expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        assert!(worst < 0.1, "{rate} Hz, {channels} channels: off by {worst}");
    }
}

#[test]
fn one_sample_makes_a_frame_and_silence_is_finite() {
    for rate in [8_000, 16_000, 44_100] {
        let frame = log_mel(&wav(rate, 1, &[0.0]), 1).unwrap();
        assert!(frame.iter().all(|value| (value - 1e-6_f32.ln()).abs() < 1e-5));
    }
}

#[test]
fn a_long_clip_is_refused_with_its_length() {
    let file = wav(8_000, 1, &tone(8_000, 0.5));
    assert_eq!(log_mel(&file, 51).unwrap().len(), 51 * 80);
    for limit in [0, 5, 50] {
        let error = log_mel(&file, limit).unwrap_err().to_string();
        assert!(error.contains("0.50 s long, or 51 frames"), "{error}");
    }
}

#[test]
fn a_wav_from_a_pipe_or_with_a_wrong_total_is_read_whole() {
    let whole = wav(16_000, 1, &tone(16_000, 0.1));
    for (riff, data) in [(u32::MAX, u32::MAX), (0x7fff_f024, 0x7fff_f000), (3200, 3200)] {
        let mut file = whole.clone();
        file[4..8].copy_from_slice(&riff.to_le_bytes());
        file[40..44].copy_from_slice(&data.to_le_bytes());
        assert_eq!(log_mel(&file, 99).unwrap(), log_mel(&whole, 99).unwrap());
    }
}

#[test]
fn every_cut_is_an_error_and_no_damage_gives_a_frame_that_is_not_finite() {
    let whole = wav(16_000, 2, &tone(16_000, 0.005));
    let (mut extractor, mut out) = (FrontEnd::default().extractor().unwrap(), Vec::new());
    for length in 0..whole.len() {
        let error = extractor.log_mel(whole[..length].to_vec().into(), 9, &mut out).unwrap_err();
        assert!(error.hint().is_some(), "{length}: {error}");
    }
    let mut random = Random::new(1);
    for _ in 0..300 {
        let mut file = whole.clone();
        // Planning for an odd rate is slow in a debug build, so the rate's bytes stay.
        let at = random.below(40);
        file[if at < 24 { at } else { at + 4 }] = random.next() as u8;
        if extractor.log_mel(file.into(), 9, &mut out).is_ok() {
            assert!(out.iter().all(|value| value.is_finite()));
        }
    }
}

#[test]
fn other_files_are_named_for_what_they_are() {
    let opus = [&b"OggS"[..], &[0; 24], b"OpusHead"].concat();
    for (file, what) in [
        (&b""[..], "empty"),
        (b"\0\0\0\x20ftypM4A ", "M4A"),
        (&opus, "Opus"),
        (b"NIST_1A\n   1024\n", "SPHERE"),
        (b"<!doctype html>", "not WAV"),
        (&wav(16_000, 1, &[]), "no samples"),
        (&wav(7, 1, &[0.0]), "7 samples a second"),
    ] {
        let error = log_mel(file, 9).unwrap_err().to_string();
        assert!(error.contains(what), "{error}");
    }
    assert!(FrontEnd { hop: 0, ..FrontEnd::default() }.extractor().is_err());
}
