//! `train` and `eval` on a toy task.

use std::fs;

use crate::support::Sandbox;
use crate::toy::{self, VALIDATION_EXAMPLES, losses, read_json_lines, saved_steps};

#[test]
fn a_model_learns_and_each_example_is_scored_once_at_any_batch_size() {
    let sandbox = toy::sandbox();
    let run = sandbox.json("train --cached --steps 200 --learning-rate 0.03 --eval-every 100");
    assert_eq!((&run["step"], &run["device"]), (&200.into(), &"1 x CPU".into()));
    assert_eq!(run["compilations"], 2, "one step and one evaluation, however often they run");

    let lines = read_json_lines(&sandbox, "runs/toy/metrics.jsonl");
    let accuracy: Vec<_> =
        lines.iter().filter_map(|line| line["validation/accuracy"].as_f64()).collect();
    assert!(
        matches!(accuracy[..], [before, _, after] if before < 0.1 && after > 0.9),
        "{accuracy:?}"
    );
    let first = lines.iter().find(|line| line["loss"].is_f64()).unwrap();
    assert_eq!((&first["step"], &first["learning_rate"]), (&1.into(), &0.03.into()));
    assert!(first["tokens_per_second"].as_f64().unwrap() > 0.0);
    assert!((0.0..=1.0).contains(&first["infeed_wait"].as_f64().unwrap()));

    let targets: Vec<_> = toy::lines(150..150 + VALIDATION_EXAMPLES)
        .lines()
        .map(|line| line.split_once('\t').unwrap().1.to_owned())
        .collect();
    for flags in
        ["--batch-size 1", "--batch-size 7", "--batch-size 64 --devices 4 --mesh data=2,model=2"]
    {
        let score = sandbox
            .json(&format!("eval --task toy --model runs/toy --predictions p.jsonl {flags}"));
        assert_eq!(score["examples"], VALIDATION_EXAMPLES);
        assert_eq!(score["metrics"]["accuracy"], accuracy[2]);
        let losses = [&score, &run["evaluations"][0]].map(|score| score["loss"].as_f64().unwrap());
        assert!((losses[0] - losses[1]).abs() < 1e-5, "{losses:?}");
        let predictions = read_json_lines(&sandbox, "p.jsonl");
        assert!(predictions.iter().enumerate().all(|(index, line)| line["index"] == index));
        assert_eq!(
            Vec::from_iter(predictions.iter().map(|line| &line["target"])),
            Vec::from_iter(&targets)
        );
        let right = predictions.iter().filter(|line| line["prediction"] == line["target"]).count();
        assert_eq!(right as f64 / targets.len() as f64, accuracy[2]);
    }
}

#[test]
fn a_run_is_one_epoch_and_its_config_repeats_it() {
    let sandbox = toy::sandbox();
    let rows = sandbox.json(toy::CACHE)["splits"]["train"]["rows"].as_u64().unwrap();
    // The sources are not needed any more.
    fs::remove_file(sandbox.path("train.tsv")).unwrap();
    let flags = "--tokens-per-batch 256 --schedule cosine --seed 9 --eval-every 0 --log-every 1";
    let first =
        sandbox.run(&format!("train --cached {flags}")).says(&["device: 1 x CPU", "8 rows each"]);
    assert!(first.stdout.contains(&format!("at step {}", rows.div_ceil(8))), "{}", first.stdout);

    sandbox.run("train --config runs/toy/config.toml --run-dir again");
    assert_eq!(losses(&sandbox, "again"), losses(&sandbox, "runs/toy"));
    sandbox.run("train --config runs/toy/config.toml --run-dir other --seed 10 --epochs 2");
    assert_eq!(saved_steps(&sandbox, "other"), [(2 * rows).div_ceil(8)]);
    assert_ne!(losses(&sandbox, "other")[0], losses(&sandbox, "runs/toy")[0]);
}

#[test]
fn one_short_example_is_enough_to_train_on() {
    let sandbox = Sandbox::new();
    sandbox.write("one.tsv", "red\ta\n");
    sandbox.run(
        "train --task text2text --data one.tsv --model $FIXTURES/t5/tiny --inputs-length 32 \
         --targets-length 16 --steps 3 --run-dir run",
    );
    assert_eq!(saved_steps(&sandbox, "run"), [3]);
}

#[test]
fn a_mixture_is_evaluated_task_by_task_with_one_program() {
    let sandbox = toy::sandbox();
    sandbox.run(&toy::CACHE.replace("--name toy", "--name twin"));
    sandbox.fails("train --cached", 2, &["toy", "twin", "--task"]);
    let run = sandbox.json("train --cached --task toy,twin --steps 2 --run-dir run");
    assert_eq!(run["compilations"], 2);
    let last = read_json_lines(&sandbox, "run/metrics.jsonl").pop().unwrap();
    assert!(last["twin/validation/loss"].is_f64(), "{last}");
    let scores = sandbox.json("eval --task toy,twin --model run");
    assert_eq!(scores["tasks"], run["evaluations"]);
}

#[test]
fn a_non_finite_step_is_named_and_never_saved() {
    let sandbox = toy::sandbox();
    let train = "train --cached --eval-every 0 --save-every 1 --keep 1";
    sandbox.run(&format!("{train} --steps 2"));
    sandbox.fails(&format!("{train} --steps 9 --learning-rate 1e38"), 1, &["step 3 is not finite"]);
    assert_eq!(saved_steps(&sandbox, "runs/toy"), [2]);
    assert_eq!(sandbox.json(&format!("{train} --steps 4"))["resumed_from"], 2);
    assert_eq!(Vec::from_iter(losses(&sandbox, "runs/toy").iter().map(|line| line.0)), [1, 2, 4]);
}

#[test]
fn predictions_go_through_a_link_and_unused_flags_are_named() {
    let sandbox = toy::sandbox();
    sandbox.write("real.jsonl", "");
    std::os::unix::fs::symlink("real.jsonl", sandbox.path("link.jsonl")).unwrap();
    sandbox.run("eval --predictions link.jsonl").says(&["weights: ", "t5/tiny"]);
    assert_eq!(read_json_lines(&sandbox, "real.jsonl").len(), VALIDATION_EXAMPLES);
    sandbox
        .run("train --cached --data new.tsv --steps 0 --threads 100000")
        .says(&["--data", "no effect"]);
}

#[test]
fn a_damaged_shard_is_named() {
    let sandbox = toy::sandbox();
    let location = sandbox.json(toy::CACHE)["location"].as_str().unwrap().to_owned();
    let files = fs::read_dir(sandbox.path(&location)).unwrap().map(|entry| entry.unwrap().path());
    let shard = files.filter(|path| path.to_str().unwrap().ends_with(".arrow")).min().unwrap();
    let mut bytes = fs::read(&shard).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&shard, bytes).unwrap();
    let name = shard.file_name().unwrap().to_str().unwrap();
    sandbox.fails("train --cached --eval-every 0", 1, &[name, "hint:"]);
}

#[test]
fn wrong_settings_are_refused_before_any_work() {
    let sandbox = toy::sandbox();
    sandbox.write("typo.toml", "batch_sise = 8\n");
    sandbox.write("type.toml", "steps = 'many'\n");
    toy::copy_model(&sandbox, "model");
    for (flags, words) in [
        ("--devices 4 --microbatches 3 --batch-size 30", &["30 rows", "--batch-size 24 or 36"][..]),
        ("--tokens-per-batch 31", &["31 tokens in rows of 32", "multiple of 32"]),
        ("--mesh data=2", &["2 places", "--devices"]),
        ("--devices 3 --mesh model=3", &["model=3", "shared.weight"]),
        ("--mesh rows=2", &["unknown axis `rows`"]),
        ("--dropout 1", &["--dropout cannot be 1"]),
        ("--learning-rate -1", &["--learning-rate cannot be -1"]),
        ("--learning-rate nan", &["--learning-rate cannot be NaN"]),
        ("--microbatches 0", &["--microbatches cannot be 0"]),
        ("--freeze encodr.*", &["encodr.*", "no parameter"]),
        ("--freeze *", &["nothing to train"]),
        ("--optimizer lion", &["adafactor, adamw, sgd"]),
        ("--config typo.toml", &["typo.toml", "batch_sise"]),
        ("--config type.toml", &["type.toml", "many", "--steps"]),
        ("--run-dir model", &["not a run folder", "config.json"]),
    ] {
        sandbox.fails(&format!("train --cached {flags}"), 2, words);
    }
    assert!(!sandbox.path("runs").exists());
    Sandbox::new().fails("train --cached", 1, &["tpuft cache-tasks"]);
    sandbox.fails("train --cached --plugin none.so", 1, &["none.so", "hint:"]);
}

#[test]
fn a_run_says_where_its_time_went_and_warns_once_of_padding() {
    let sandbox = toy::sandbox();
    let train = "train --cached --steps 20 --eval-every 0";
    let full = sandbox.run(&format!("{train} --trace trace.json"));
    assert!(!full.stderr.contains("padding"), "{}", full.stderr);
    assert!(full.stdout.contains("% waiting for batches"), "{}", full.stdout);

    let trace = fs::read(sandbox.path("trace.json")).unwrap();
    let events: Vec<serde_json::Value> = serde_json::from_slice(&trace).unwrap();
    let count =
        |name, phase| events.iter().filter(|e| e["name"] == name && e["ph"] == phase).count();
    assert_eq!([count("step", "B"), count("step", "E"), count("transfer", "E")], [20; 3]);
    assert_eq!([count("compile", "E"), count("save", "E")], [1; 2]);
    assert!(count("assemble", "E") >= 20);

    // One example fills little of a row of the same shape.
    sandbox.write("train.tsv", toy::lines(0..1));
    sandbox.run(toy::CACHE);
    let padded = sandbox.run(&format!("{train} --run-dir padded --json"));
    assert_eq!(padded.stderr.matches("of the FLOPs go to padding").count(), 1, "{}", padded.stderr);
    let seconds = &padded.json_lines()[0]["seconds"];
    assert!(
        ["starting", "stepping", "saving"].iter().all(|part| seconds[part].as_f64() > Some(0.0))
    );
}
