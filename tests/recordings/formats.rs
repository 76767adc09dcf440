//! Frames against librosa's, from files that libsndfile wrote and from real recordings.

use std::fs;
use std::path::PathBuf;

use tpuft_pipeline::Result;
use tpuft_pipeline::audio::{Extractor, FrontEnd};

use crate::corpora::reference;
use crate::support::{Sandbox, real_data};

fn log_mel(extractor: &mut Extractor, file: &[u8]) -> Result<Vec<f32>> {
    let mut out = Vec::new();
    extractor.log_mel(file.to_vec().into(), 3600, &mut out).map(|_| out)
}

/// Each file that the script names, with librosa's frames of it.
fn librosa(arguments: &[String]) -> Vec<(PathBuf, Vec<f32>)> {
    serde_json::from_value(reference("log_mel.py", arguments)).unwrap()
}

/// The largest difference within the first `bins` of every frame.
fn difference(ours: &[f32], theirs: &[f32], bins: usize) -> f32 {
    assert_eq!(ours.len(), theirs.len());
    let pairs = ours.iter().zip(theirs).enumerate().filter(|(at, _)| at % 80 < bins);
    pairs.map(|(_, (ours, theirs))| (ours - theirs).abs()).fold(0.0, f32::max)
}

#[test]
#[ignore = "needs TPUFT_TEST_DATA"]
fn real_recordings_have_librosas_frames() {
    let folders = ["LibriSpeech/**/*.flac", "fsdd/recordings/7_*_0.wav"];
    let patterns =
        folders.map(|pattern| real_data().join("speech").join(pattern).display().to_string());
    let (clips, mut extractor) = (librosa(&patterns), FrontEnd::default().extractor().unwrap());
    assert_eq!(clips.len(), 4 + 6);
    for (path, theirs) in clips {
        // The digits are at 8 kHz. librosa resamples with another filter, which ends sooner.
        let (bins, tolerance) =
            if path.extension().unwrap() == "flac" { (80, 2e-4) } else { (58, 0.1) };
        let worst =
            difference(&log_mel(&mut extractor, &fs::read(&path).unwrap()).unwrap(), &theirs, bins);
        assert!(worst < tolerance, "{}: off by {worst}", path.display());
    }
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn every_format_has_librosas_frames_and_damage_never_shortens_a_clip_unnoticed() {
    let sandbox = Sandbox::new();
    let clips = librosa(&["--write".into(), sandbox.path("").display().to_string()]);
    assert_eq!(clips.len(), 12);
    let mut extractor = FrontEnd::default().extractor().unwrap();
    for (path, theirs) in clips {
        let (whole, name) = (fs::read(&path).unwrap(), path.file_name().unwrap().to_str().unwrap());
        let ours = log_mel(&mut extractor, &whole).unwrap();
        let (bins, tolerance) = match name.split('-').next().unwrap() {
            "16000" => (80, 2e-3),
            "8000" => (58, 0.05),
            _ => (76, 0.05),
        };
        let worst = difference(&ours, &theirs, bins);
        assert!(worst < tolerance, "{name}: off by {worst}");

        let has_checksums = name.ends_with("flac") || name.ends_with("ogg");
        for at in (1..12).map(|step| whole.len() * step / 12).chain([50, whole.len() - 9]) {
            match log_mel(&mut extractor, &whole[..at]) {
                // An MP3 may be one of its own frames short.
                Ok(frames) => assert!(name.ends_with("mp3") && frames.len() + 8 * 80 >= ours.len()),
                Err(error) => assert!(error.hint().is_some()),
            }
            let mut flipped = whole.clone();
            flipped[at] ^= 0x40;
            match log_mel(&mut extractor, &flipped) {
                Ok(frames) if has_checksums => assert!(frames == ours, "{name} flipped at {at}"),
                Ok(frames) => assert!(frames.iter().all(|value| value.is_finite())),
                Err(error) => assert!(error.hint().is_some()),
            }
        }
    }
}
