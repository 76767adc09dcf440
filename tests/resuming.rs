//! Running the same `train` command again.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::toy::{self, losses, saved_steps, saved_tensors};

const TRAIN: &str = "train --cached --eval-every 0 --log-every 1 --learning-rate 0.01";

#[test]
fn a_run_in_parts_has_the_losses_and_weights_of_an_unbroken_one() {
    let sandbox = toy::sandbox();
    let epoch = sandbox.json(toy::CACHE)["splits"]["train"]["rows"].as_u64().unwrap().div_ceil(8);
    let end = 2 * epoch + 3;
    sandbox.run(&format!("{TRAIN} --steps {end} --run-dir whole"));
    for stop in [0, 2, epoch, epoch + 2, end] {
        sandbox.run(&format!("{TRAIN} --steps {stop} --run-dir parts --keep 2"));
    }
    assert_eq!(losses(&sandbox, "parts"), losses(&sandbox, "whole"));
    assert!(saved_tensors(&sandbox, "parts", end) == saved_tensors(&sandbox, "whole", end));
    assert_eq!(saved_steps(&sandbox, "parts"), [epoch + 2, end]);
    sandbox.run(&format!("{TRAIN} --steps {end} --run-dir parts")).says(&["already at step"]);
}

#[test]
fn a_resumed_run_keeps_the_settings_that_it_is_not_given() {
    let sandbox = toy::sandbox();
    let first = format!("{TRAIN} --schedule inverse-sqrt --warmup-steps 2 --save-every 1 --keep 0");
    sandbox.run(&format!("{first} --steps 7 --run-dir whole"));
    sandbox.run(&format!("{first} --steps 4 --run-dir parts"));
    sandbox.run("train --cached --steps 6 --run-dir parts");
    sandbox.run("train --config parts/config.toml --steps 7");
    assert_eq!(losses(&sandbox, "parts"), losses(&sandbox, "whole"));
    assert_eq!(saved_steps(&sandbox, "parts"), [1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn a_run_goes_on_within_rounding_on_another_mesh() {
    let sandbox = toy::sandbox();
    sandbox.run(&format!("{TRAIN} --steps 6 --run-dir whole"));
    sandbox.run(&format!("{TRAIN} --steps 2"));
    sandbox.run(&format!("{TRAIN} --steps 4 --devices 4 --mesh fsdp=2,model=2"));
    sandbox.run(&format!("{TRAIN} --steps 6"));
    let (parts, whole) = (losses(&sandbox, "runs/toy"), losses(&sandbox, "whole"));
    assert_eq!(parts.len(), 6);
    assert!(parts.iter().zip(&whole).all(|(a, b)| (a.1 - b.1).abs() < 1e-4), "{parts:?} {whole:?}");
}

#[test]
fn a_signal_saves_and_the_same_command_goes_on() {
    for signal in ["-TERM", "-INT"] {
        let sandbox = toy::sandbox();
        let mut command = sandbox.command(&format!("{TRAIN} --steps 1000000 --save-every 0"));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains("first step dispatched")));
        sandbox.fails(&format!("{TRAIN} --steps 2"), 1, &["another job is training"]);
        sandbox.fails("eval --model runs/toy", 1, &["no checkpoint yet"]);
        let kill = format!("kill {signal} {}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert!(lines.collect::<String>().contains("stopped by a signal"));
        assert_eq!(child.wait().unwrap().code(), Some(1));

        let [saved] = saved_steps(&sandbox, "runs/toy")[..] else { panic!("one checkpoint") };
        sandbox.run(&format!("{TRAIN} --steps {}", saved + 2));
        sandbox.run(&format!("{TRAIN} --steps {} --run-dir whole", saved + 2));
        assert_eq!(losses(&sandbox, "runs/toy"), losses(&sandbox, "whole"));
    }
}

#[test]
fn other_data_or_another_model_is_refused_with_the_way_to_start_from_the_weights() {
    let sandbox = toy::sandbox();
    toy::copy_model(&sandbox, "other");
    sandbox.run(&format!("{TRAIN} --steps 2"));
    let way = "--model runs/toy and a new --run-dir";
    for flags in ["--model other", "--batch-size 4", "--seed 1", "--optimizer sgd"] {
        sandbox.fails(
            &format!("{TRAIN} --steps 4 {flags}"),
            1,
            &[flags.split(' ').nth(1).unwrap(), way],
        );
    }
    sandbox.write("train.tsv", toy::lines(0..99));
    sandbox.run(toy::CACHE);
    sandbox.run(&format!("{TRAIN} --steps 3")).says(&["has been rebuilt"]);
    sandbox.run("cache-tasks --prune");
    sandbox.fails(&format!("{TRAIN} --steps 4 --model runs/toy"), 1, &["the cache toy", way]);
    assert_eq!(saved_steps(&sandbox, "runs/toy"), [2, 3]);

    sandbox.run(&format!("{TRAIN} --steps 0 --model runs/toy --run-dir next"));
    assert_eq!(sandbox.json("eval --model next"), sandbox.json("eval --model runs/toy"));
    let step = |step| sandbox.json(&format!("eval --model runs/toy/checkpoints/step-{step:08}"));
    assert_eq!(step(3), sandbox.json("eval --model runs/toy"));
    assert_ne!(step(2), step(3));
}
