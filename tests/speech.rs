//! Training and running a speech model, on a language in which each character is a pitch.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Outcome, Sandbox};
use crate::toy::{self, losses, read_json_lines, saved_steps, saved_tensors};

const PHRASES: [&str; 8] = ["n", "u", "nu", "ul", "l un", "nu l", "un ul", "null"];

const TRAIN: &str = "train --cached --model small --from-scratch --learning-rate 0.01 \
    --warmup-steps 10 --spec-augment 2x0.05,1x8 --log-every 1";

/// A WAV file at 8 kHz with a tenth of a second for each character, over a faint buzz. Each `take`
/// has a loudness of its own. Without a character it lasts 0.14 s.
fn spoken(text: &str, take: usize) -> Vec<u8> {
    let samples = (800 * text.len()).max(1120);
    let sample = |at: usize| {
        let pitch = b" nul".iter().position(|c| Some(c) == text.as_bytes().get(at / 800));
        let pitch = pitch.map_or(0, |index| index + 1);
        let swell = (at as f32 * std::f32::consts::PI / 800.0).sin().abs();
        let tone = (at as f32 * 0.13 * (pitch * pitch) as f32).sin() * swell;
        ((tone * (4e3 + 5e2 * take as f32)) as i16 + (at * at % 61) as i16).to_le_bytes()
    };
    let format = b"WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x80\x3e\0\0\x02\0\x10\0data";
    let [whole, size] = [36 + 2 * samples as u32, 2 * samples as u32].map(u32::to_le_bytes);
    [b"RIFF", &whole[..], format, &size]
        .concat()
        .into_iter()
        .chain((0..samples).flat_map(sample))
        .collect()
}

/// Has the cache `tones`, of two buckets, and in `small` a Conformer that compiles in seconds.
///
/// The clips include an empty transcript and the word `null`, and every `DURATION` is wrong.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    for (split, takes) in [("train", &[0, 1, 3, 4][..]), ("validation", &[2])] {
        let mut manifest = "PATH\tDURATION\tTRANSCRIPT\n".to_owned();
        for (number, text) in PHRASES.into_iter().chain([""]).enumerate() {
            for &take in takes {
                sandbox.write(&format!("{number}-{take}.wav"), spoken(text, take));
                manifest += &format!("{number}-{take}.wav\t99\t{text}\n");
            }
        }
        sandbox.write(&format!("{split}.tsv"), manifest);
    }
    sandbox.run(
        "cache-tasks --task speech --name tones --data train=train.tsv \
         --data validation=validation.tsv --length-buckets 2",
    );
    let front_end = json!({
        "sample_rate": 16000, "window": 400, "hop": 160, "fft": 512, "bins": 80, "floor": 1e-6,
    });
    // Its statistics are not the cache's, so `train` and `eval` must correct for them.
    let config = json!({
        "model_type": "conformer", "vocab_size": 6, "channels": 4, "layers": 1, "width": 24,
        "heads": 2, "kernel": 3, "prediction_width": 16, "joint_width": 24, "joint_frames": 16,
        "speech": {"front_end": front_end, "mean": vec![-9; 80], "std": vec![3; 80]},
    });
    sandbox.write("small/config.json", config.to_string());
    sandbox
}

/// One test, so that its parts share their compiled programs.
#[test]
fn a_model_learns_from_scratch_transcribes_and_survives_a_kill() {
    let sandbox = sandbox();
    let summary = sandbox.json(&format!("{TRAIN} --steps 600 --schedule cosine"));
    assert_eq!(summary["compilations"], 4, "a step and an evaluation for each bucket");
    let metrics = &summary["evaluations"][0]["metrics"];
    assert!(["wer", "cer"].iter().all(|name| metrics[name].as_f64().unwrap() < 0.3), "{metrics}");
    let scored = sandbox.json("eval --model runs/tones --predictions said.jsonl");
    assert_eq!(scored, summary["evaluations"][0]);
    let said = read_json_lines(&sandbox, "said.jsonl");
    let said: Vec<_> = said.iter().map(|line| line["prediction"].as_str().unwrap()).collect();

    transcribes_files_in_order_with_no_cache(&sandbox, &said);
    fs::rename(sandbox.path("moved"), sandbox.path("tpuft-cache")).unwrap();
    a_killed_run_ends_with_the_same_bits(&sandbox);
}

/// `said` is what `eval` made of the validation clips.
fn transcribes_files_in_order_with_no_cache(sandbox: &Sandbox, said: &[&str]) {
    fs::rename(sandbox.path("tpuft-cache"), sandbox.path("moved")).unwrap();
    // Nine files are more than a batch.
    let files: Vec<_> = (0..9).map(|number| format!("{number}-2.wav")).collect();
    let lines = sandbox.run(&format!("transcribe --model runs/tones {}", files.join(" "))).stdout;
    assert_eq!(lines, said.join("\n") + "\n");

    sandbox.write("long.wav", spoken(&"nu ".repeat(20), 2));
    sandbox.write("endless.wav", spoken(&"n".repeat(1650), 2));
    sandbox.write("text.wav", "not audio");
    let line =
        "transcribe --model runs/tones gone.wav long.wav 4-2.wav text.wav endless.wav 0-2.wav";
    let words = ["gone.wav", "text.wav", "endless.wav", "3 of 6 files"];
    let mut document = sandbox.fails(&format!("{line} --json"), 1, &words).json_lines();
    let Value::Array(entries) = document[0]["transcripts"].take() else { panic!("{document:?}") };
    assert_eq!(entries[2], json!({"file": "4-2.wav", "text": said[4]}));
    assert_eq!(entries[5], json!({"file": "0-2.wav", "text": said[0]}));
    let failed: Vec<_> = entries.iter().map(|entry| entry["error"].is_string()).collect();
    assert_eq!(failed, [true, false, false, true, true, false]);
    assert!(entries[4]["error"].as_str().unwrap().contains("163"), "{}", entries[4]);

    let one =
        sandbox.fails("transcribe --model runs/tones text.wav 0-2.wav", 1, &["text.wav", "hint:"]);
    assert_eq!(one.stdout, format!("\n{}\n", said[0]));
}

fn a_killed_run_ends_with_the_same_bits(sandbox: &Sandbox) {
    let line = format!("{TRAIN} --run-dir killed --eval-every 0 --save-every 7");
    let mut command = sandbox.command(&format!("{line} --steps 1000000"));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while saved_steps(sandbox, "killed").last().is_none_or(|&step| step < 7) {
        assert!(child.try_wait().unwrap().is_none(), "the run ended by itself");
        std::thread::sleep(Duration::from_millis(5));
    }
    child.kill().unwrap();
    child.wait().unwrap();

    let saved = *saved_steps(sandbox, "killed").last().unwrap();
    let end = saved + 20;
    assert_eq!(sandbox.json(&format!("{line} --steps {end}"))["resumed_from"], saved);
    sandbox.run(&format!("{TRAIN} --run-dir whole --eval-every 0 --steps {end}"));
    assert_eq!(losses(sandbox, "killed"), losses(sandbox, "whole"));
    assert!(saved_tensors(sandbox, "killed", end) == saved_tensors(sandbox, "whole", end));
}

/// A batch of 36 holds every clip, so that one step compiles.
#[test]
fn a_preset_takes_its_vocabulary_and_statistics_from_the_cache_and_learns() {
    let sandbox = sandbox();
    sandbox.run("train --cached --batch-size 36 --steps 12 --eval-every 0 --log-every 1");
    let losses = losses(&sandbox, "runs/tones");
    assert!(losses[11].1 < 0.7 * losses[0].1, "{losses:?}");

    let read = |file: &str| -> Value {
        serde_json::from_slice(&fs::read(sandbox.path(file)).unwrap()).unwrap()
    };
    let cache = sandbox.json("inspect")["location"].take();
    let manifest = read(&format!("{}/manifest.json", cache.as_str().unwrap()));
    let config = read("runs/tones/config.json");
    assert_eq!((&config["width"], &config["vocab_size"]), (&80.into(), &6.into()));
    assert_eq!(config["speech"], manifest["speech"]);
}

#[test]
fn a_model_of_the_wrong_kind_is_refused() {
    let sandbox = toy::sandbox();
    sandbox.fails("train --cached --model conformer-tiny", 2, &["reads audio", "--task speech"]);
    sandbox.fails("transcribe --model $FIXTURES/t5/tiny a.wav", 2, &["model of text"]);
    sandbox.fails("transcribe --model conformer-tiny a.wav", 2, &["has no weights"]);
}

#[test]
fn the_tiny_step_and_its_decoder_compile_for_a_tpu() {
    let sandbox = Sandbox::new();
    sandbox.run("plugin install tpu");
    let tiny = "compile --model conformer-tiny --inputs-length 16 --targets-length 8 --json";
    for flags in ["--target v5e-4 --batch-size 4", "--target v3-8 --batch-size 8 --program decode"]
    {
        let outcome = Outcome::of(&mut sandbox.command(&format!("{tiny} {flags}"))).expect(0);
        let fit = outcome.json_lines().remove(0);
        assert!(fit["fits"] == true && fit["peak_bytes"].as_u64() > Some(0), "{fit}");
    }
}
