//! `compile`, with the real libtpu and no TPU.

use serde_json::Value;

use crate::support::{Outcome, Sandbox};

const TINY: &str = "--model $FIXTURES/t5/tiny --inputs-length 32 --targets-length 16";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("plugin install tpu");
    sandbox
}

fn every_program_compiles(target: &str, devices: usize, flags: &str) {
    let sandbox = sandbox();
    for program in ["train", "eval", "decode"] {
        let fit =
            sandbox.json(&format!("compile --target {target} --program {program} {TINY} {flags}"));
        assert_eq!((&fit["target"], &fit["devices"]), (&target.into(), &devices.into()));
        assert_eq!(fit["fits"], true);
        let number =
            |field: &str| fit[field].as_f64().unwrap_or_else(|| panic!("{field} in {fit}"));
        assert!(0.0 < number("peak_bytes") && number("peak_bytes") < number("hbm_bytes"));
        assert!(
            ["flops", "estimated_cycles", "estimated_step_seconds"]
                .map(number)
                .iter()
                .all(|&n| n > 0.0)
        );
    }
}

#[test]
fn v3() {
    every_program_compiles("v3-8", 8, "");
}

#[test]
fn v4() {
    every_program_compiles("v4-8", 4, "--microbatches 2 --optimizer adamw");
}

/// This is the topology `v5e:2x2`.
#[test]
fn v5e() {
    every_program_compiles("v5e-4", 4, "");
}

#[test]
fn v6e() {
    every_program_compiles("v6e-8", 8, "--remat loop --optimizer sgd");
}

#[test]
fn several_hosts() {
    every_program_compiles("v5e-16", 16, "--mesh data=4,fsdp=2,model=2 --optimizer sgd");
}

#[test]
fn a_step_that_is_too_large_does_not_fit_and_gets_advice() {
    let line = "compile --target v5e-1 --model $FIXTURES/t5/tiny --inputs-length 8192 \
                --targets-length 16 --batch-size 64 --optimizer sgd --dropout 0 --json";
    let outcome = Outcome::of(&mut sandbox().command(line)).expect(1);
    let fit: Value = outcome
        .says(&["does not fit", "hint: try --microbatches 2", "--remat"])
        .json_lines()
        .remove(0);
    assert_eq!(fit["fits"], false);
    assert!(fit["peak_bytes"].as_u64() > fit["hbm_bytes"].as_u64(), "{fit}");
}

#[test]
fn a_wrong_target_or_layout_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.fails(&format!("compile --target v9-8 {TINY}"), 2, &["v9-8", "hint:"]);
    sandbox.fails(
        &format!("compile --target v5e-8 {TINY} --mesh fsdp=4"),
        2,
        &["4 places", "8 devices"],
    );
    sandbox.fails(&format!("compile --target v5e-8 {TINY} --batch-size 12"), 2, &["8 or 16"]);
}
