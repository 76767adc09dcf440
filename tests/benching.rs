//! `tpuft bench` and `tpuft report`. No test depends on how fast anything is, beyond this: no infeed
//! makes a batch in a microsecond, and none takes a second for a toy's.

use std::fs;

use serde_json::{Value, json};

use crate::recordings::tone;
use crate::support::Sandbox;
use crate::toy;

const BRIEF: &str = "bench --seconds 0.01";

fn page(sandbox: &Sandbox, file: &str) -> String {
    let html = fs::read_to_string(sandbox.path(file)).unwrap();
    for foreign in ["<script", "<img", "<link", "http", "NaN", "inf,", "inf'"] {
        assert!(!html.replace("http-equiv", "").contains(foreign), "{foreign} in {html}");
    }
    html
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[test]
fn a_given_step_time_opens_no_device_and_gets_a_verdict() {
    let sandbox = toy::sandbox();
    let bench = |time: &str| {
        sandbox.json(&format!("{BRIEF} --task toy --plugin none.so --threads 1 --step-time {time}"))
    };
    let slow = bench("100s");
    assert_eq!(slow["step"], json!({"seconds": 100.0, "source": "given", "device": null}));
    assert_eq!(
        (&slow["verdict"], &slow["infeed_wait"]),
        (&json!("accelerator-bound"), &json!(0.0))
    );
    let infeed = &slow["infeed"];
    let tokens = number(&infeed["tokens_per_second"]) * number(&infeed["batch_seconds"]);
    assert!((128.0..=8.0 * 48.0).contains(&tokens), "{tokens} tokens in 8 rows of (32, 16)");
    assert!(number(&infeed["first_batch_seconds"]) > 0.0);

    let fast = bench("1us");
    assert_eq!(fast["verdict"], "input-bound");
    assert!(number(&fast["headroom"]) < 1.0 && number(&fast["infeed_wait"]) > 0.05);
    assert_eq!(fast["findings"][0]["cause"], fast["limiting_stage"]);
}

#[test]
fn long_targets_on_a_true_or_false_task_are_named_as_the_cause() {
    let sandbox = Sandbox::new();
    let sample = format!("{BRIEF} --task boolq --sample --model $FIXTURES/t5/tiny --step-time 1s");
    let padded = sandbox.json(&format!("{sample} --inputs-length 512 --targets-length 512"));
    let finding = &padded["findings"][0];
    assert_eq!([&finding["cause"], &finding["flag"]], ["decoder-padding", "--targets-length"]);
    assert!(number(&padded["padding"]) > 0.5);
    assert!(number(&padded["flops"]["decoder"]["fill"]) < 0.1);

    let mended = sandbox.json(&format!("{sample} --inputs-length 512 --targets-length auto"));
    assert_eq!(mended["findings"][0]["cause"], "step");
    assert!(number(&mended["flops"]["step_flops"]) < number(&padded["flops"]["step_flops"]) / 2.0);
}

#[test]
fn a_language_model_has_no_encoder_to_pad() {
    let sandbox = Sandbox::new();
    sandbox.write("text.txt", toy::lines(0..300));
    let flags = "--task lm --data text.txt --model $FIXTURES/gpt2/tiny --targets-length 32";
    let report = sandbox.json(&format!("{BRIEF} {flags} --step-time 1s --report bench.html"));
    assert!(report["flops"]["encoder"].is_null() && number(&report["padding"]) < 0.05);
    assert!(!page(&sandbox, "bench.html").contains("encoder"));

    // A frozen matrix has no gradient of its own, which saves about a third of the work.
    let adapted = sandbox.json(&format!("{BRIEF} {flags} --only infeed --lora-rank 1"));
    let flops = |report: &Value| number(&report["flops"]["step_flops"]);
    assert!((0.6..0.85).contains(&(flops(&adapted) / flops(&report))));
}

#[test]
fn padded_frames_are_counted_bucket_by_bucket() {
    let sandbox = Sandbox::new();
    sandbox.write("short.wav", tone(6000));
    sandbox.write("long.wav", tone(60_000));
    let clips = "short.wav\t0.375\tseventy\nlong.wav\t3.75\tseventy\n".repeat(8);
    sandbox.write("clips.tsv", format!("PATH\tDURATION\tTRANSCRIPT\n{clips}"));
    let bench = |buckets: u32| {
        let flags = "--task speech --data clips.tsv --batch-size 4 --threads 1 --step-time 9s";
        sandbox.json(&format!("{BRIEF} {flags} --length-buckets {buckets}"))
    };
    let (one, two) = (bench(1), bench(2));
    let finding = &one["findings"][0];
    assert_eq!([&finding["cause"], &finding["flag"]], ["encoder-padding", "--length-buckets"]);
    assert!(number(&one["padding"]) > 0.4 && number(&two["padding"]) < 0.25, "{one} {two}");
}

#[test]
fn the_real_step_is_timed_alone_and_fed_and_leaves_no_run() {
    let sandbox = toy::sandbox();
    let both = sandbox.json(&format!("{BRIEF} --report bench.html"));
    assert_eq!([&both["step"]["source"], &both["step"]["device"]], ["measured", "1 x CPU"]);
    let together = &both["together"];
    assert!(number(&together["steps"]) >= 3.0);
    assert!(number(&together["p50_seconds"]) <= number(&together["p99_seconds"]));
    assert!(number(&both["infeed"]["stages"]["transfer"]) > 0.0);
    assert_eq!(both["flops"]["utilisation"], Value::Null);
    let html = page(&sandbox, "bench.html");
    for title in ["v6e-8 at peak", "Wait over time", "transfer", "Lengths of the targets in toy"] {
        assert!(html.contains(title), "no {title}");
    }

    let step = sandbox.json(&format!("{BRIEF} --only step"));
    assert!(step["infeed"].is_null() && step["verdict"].is_null());
    assert!(number(&step["step"]["seconds"]) > 0.0);
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn a_pod_is_estimated_and_one_host_feeds_its_share() {
    let sandbox = toy::sandbox();
    let report = sandbox.json(&format!("{BRIEF} --target v5e-16 --threads 1 --dropout 0"));
    assert_eq!([&report["step"]["source"], &report["step"]["device"]], ["estimated", "v5e-16"]);
    assert_eq!([&report["batch_size"], &report["infeed"]["rows"]], [128, 32]);
    let achieved = number(&report["flops"]["step_flops"]) / number(&report["step"]["seconds"]);
    let utilisation = number(&report["flops"]["utilisation"]);
    assert!((utilisation * 16.0 * 197e12 / achieved - 1.0).abs() < 1e-9 && utilisation < 1.0);
}

#[test]
fn the_comparison_builds_copies_and_leaves_the_cache_alone() {
    let sandbox = toy::sandbox();
    let built = sandbox.json(toy::CACHE);
    let flags = toy::CACHE.replace("cache-tasks", BRIEF);
    let report = sandbox.json(&format!("{flags} --only infeed --compare"));
    assert!(report["step"].is_null() && report["verdict"].is_null());
    let rows = report["comparisons"].as_array().unwrap();
    let ways: Vec<_> = rows.iter().map(|row| row["ways"][1].as_str().unwrap()).collect();
    assert_eq!(ways, ["cached", "packed", "zstd", "zstd", "mapped"]);
    let train = &built["splits"]["train"];
    let gain = number(&rows[1]["values"][1]) / number(&rows[1]["values"][0]);
    assert!((gain - number(&train["examples"]) / number(&train["rows"])).abs() < 1e-9);
    assert_eq!(sandbox.json(toy::CACHE), built);
    sandbox.fails(&format!("{BRIEF} --task toy --compare"), 2, &["--compare", "flags"]);
}

#[test]
fn wrong_calls_are_refused_before_anything_is_measured() {
    let sandbox = toy::sandbox();
    sandbox.fails("bench --step-time 5", 2, &["5ms"]);
    sandbox.fails("bench --seconds 0", 2, &["above 0"]);
    sandbox.fails("bench --step-time 5ms --target v6e-8", 2, &["cannot be used with"]);
    sandbox.fails("bench --target v9-8", 2, &["not a TPU slice"]);
    sandbox.fails("bench --seconds 3600 --report train.tsv/page.html", 1, &["train.tsv"]);
    sandbox.fails("bench --task other", 1, &["no cache named other"]);
}

#[test]
fn names_in_a_page_stay_text() {
    let sandbox = toy::sandbox();
    let flags = toy::CACHE.replace("cache-tasks", BRIEF).replace("toy", "'<img src=x>'");
    let said = sandbox.run(&format!("{flags} --step-time 1s --report bench.html")).stdout;
    assert!(said.contains("step      given      1 s\n"), "{said}");
    assert!(page(&sandbox, "bench.html").contains("<h1>tpuft bench: &lt;img src=x&gt;</h1>"));
}

#[test]
fn a_run_is_drawn_while_its_log_is_still_being_written() {
    let sandbox = Sandbox::new();
    sandbox.fails("report run", 1, &["metrics.jsonl: no such file", "--run-dir"]);
    let train =
        |step: u32| json!({"step": step, "loss": 9.0 / f64::from(step), "infeed_wait": 0.0});
    let mut log: String = (1..=900).map(|step| format!("{}\n", train(step))).collect();
    log += "{\"step\":900,\"split\":\"validation\",\"validation/recall/<script>\":0.25}\n";
    log += "{\"step\":901,\"loss\":null}\n{\"step\":902,\"lo";
    sandbox.write("run/metrics.jsonl", &log);
    sandbox.write("run/config.toml", "task = \"<img>\"\n");

    assert_eq!(sandbox.json("report run"), json!({"report": "run/report.html", "step": 901}));
    let html = page(&sandbox, "run/report.html");
    for text in ["<dd>0.01</dd>", "recall/&lt;script&gt;", "loss at step 901", "&lt;img&gt;"] {
        assert!(html.contains(text), "no {text} in {html}");
    }
    sandbox.write("run/metrics.jsonl", log + "\n");
    sandbox.fails("report run --out other.html", 1, &["metrics.jsonl:903"]);
}
