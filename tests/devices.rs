//! Plugins, device choice and `doctor`.

use std::fs;

use serde_json::Value;

use crate::support::{Outcome, Sandbox};

fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
}

#[test]
fn doctor_runs_a_program_on_every_device_quietly_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    let installed = sandbox.json("plugin install tpu");
    assert!(installed["path"].as_str().unwrap().ends_with("libtpu.so"), "{installed}");
    sandbox.run("plugin install cpu");
    let outcome = sandbox.run("doctor --device cpu --devices 4 --json");
    assert_eq!(outcome.stderr, "device: 4 x CPU (chosen by --device cpu)\n");
    let report = &outcome.json_lines()[0];
    assert!(check(report, "devices")["detail"].as_str().unwrap().starts_with("4 x CPU ran"));
    for name in ["cpu plugin", "tpu plugin", "home folder", "cache folder", "run folder"] {
        assert_eq!(check(report, name)["status"], "ok", "{report}");
    }
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 0);
}

#[test]
fn a_given_plugin_says_what_it_drives_and_logs_when_asked() {
    let sandbox = Sandbox::new();
    let plugin = sandbox.run("plugin install cpu").stdout;
    let mut command =
        sandbox.command(&format!("doctor --device auto --devices 2 --plugin '{}'", plugin.trim()));
    let outcome =
        Outcome::of(command.env("TPUFT_PLUGIN_LOGS", "1").env_remove("TF_CPP_MIN_LOG_LEVEL"));
    outcome.expect(0).says(&["2 x CPU (chosen by --plugin)", ".cc:"]);
}

#[test]
fn doctor_reports_every_failure_with_its_fix() {
    let sandbox = Sandbox::new();
    sandbox.write("broken.so", "not a library");
    sandbox.write("runs", "a file");
    let mut command = sandbox.command("doctor --device gpu --plugin broken.so --json");
    let outcome = Outcome::of(command.env("TPU_LIBRARY_PATH", "gone.so")).expect(1);
    let report = &outcome.json_lines()[0];
    for (name, detail, fix) in [
        ("devices", "cannot load the plugin broken.so", "--device cpu"),
        ("tpu plugin", "gone.so", "TPU_LIBRARY_PATH"),
        ("run folder", "runs", "is a folder"),
    ] {
        let check = check(report, name);
        assert_eq!(check["status"], "failed");
        assert!(check["detail"].as_str().unwrap().contains(detail), "{check}");
        assert!(check["fix"].as_str().unwrap().contains(fix), "{check}");
    }
    assert_eq!(check(report, "cache folder")["status"], "ok");
}

#[test]
fn an_install_that_cannot_fetch_says_why() {
    let sandbox = Sandbox::new();
    let install = |variable, value| {
        let mut command = sandbox.command("plugin install cpu");
        Outcome::of(command.env("TPUFT_HOME", "home").env(variable, value)).expect(1)
    };
    install("PATH", "").says(&["cannot run python3", "--plugin"]);
    install("PIP_NO_INDEX", "1").says(&["pip cannot fetch xla-cpu-pjrt==0.0.1", "--plugin"]);
}

#[test]
fn a_plugin_in_the_active_python_environment_comes_first() {
    let sandbox = Sandbox::new();
    sandbox.write("env/lib/python3.12/site-packages/libtpu/libtpu.so", "not a library");
    sandbox.write("empty.mlir", "");
    let mut command = sandbox.command("estimate empty.mlir");
    let outcome = Outcome::of(command.env("VIRTUAL_ENV", "env").env_remove("TPU_LIBRARY_PATH"));
    outcome.expect(1).says(&["python3.12/site-packages/libtpu/libtpu.so (from the Python"]);
}
