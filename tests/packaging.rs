//! What is installed: help, completions and the Python package.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{Outcome, Sandbox};
use crate::toy;

#[test]
fn every_command_has_examples_and_is_completed() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("--version").stdout, format!("tpuft {}\n", env!("CARGO_PKG_VERSION")));
    let help = sandbox.run("--help").stdout;
    let listed = help.split_once("Commands:\n").unwrap().1.split_once("\n\n").unwrap().0;
    let names = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names.filter(|name| !["", "help"].contains(name)).collect();
    assert!(names.len() >= 14, "{names:?}");

    let scripts = ["bash", "zsh", "fish"].map(|shell| sandbox.run(&format!("completions {shell}")));
    for name in names {
        let help = sandbox.run(&format!("{name} --help")).stdout;
        let examples = help.split_once("Examples:\n").unwrap_or_else(|| panic!("none for {name}"));
        assert!(examples.1.contains(&format!("  tpuft {name}")), "{help}");
        assert!(scripts.iter().all(|script| script.stdout.contains(name)));
    }
    sandbox.write("tpuft.bash", &scripts[0].stdout);
    let complete = "source tpuft.bash; COMP_WORDS=(tpuft train --lora); COMP_CWORD=2; \
        _tpuft tpuft --lora train; echo $COMPREPLY";
    let mut bash = Command::new("bash");
    let completed = Outcome::of(bash.args(["-c", complete]).current_dir(sandbox.path("")));
    assert_eq!(completed.stdout, "--lora-rank\n");
}

/// Python, with the package laid out in `site` as its wheel lays it out.
fn python(sandbox: &Sandbox) -> Command {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    if !sandbox.path("site").exists() {
        for file in fs::read_dir(root.join("crates/python/tpuft")).unwrap().map(Result::unwrap) {
            if file.path().is_file() {
                let name = format!("site/tpuft/{}", file.file_name().display());
                sandbox.write(&name, fs::read(file.path()).unwrap());
            }
        }
        let library = Path::new(env!("CARGO_BIN_EXE_tpuft")).with_file_name("libtpuft_python.so");
        assert!(library.exists(), "`cargo build --workspace` makes {}", library.display());
        std::os::unix::fs::symlink(library, sandbox.path("site/tpuft/_native.abi3.so")).unwrap();
    }
    let mut command = Command::new(std::env::var_os("TPUFT_TEST_PYTHON").unwrap());
    command.current_dir(sandbox.path("")).env("PYTHONPATH", "site").env_remove("TPUFT_CACHE_DIR");
    command
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn python_gets_the_batches_that_the_trainer_gets() {
    let sandbox = toy::sandbox();
    let batches = sandbox.run("inspect --task toy --batches 0..20 --batch-size 4 --seed 3").stdout;
    sandbox.write("batches.jsonl", batches);
    sandbox.write("check.py", include_str!("packaging/infeed.py"));
    Outcome::of(python(&sandbox).arg("check.py")).expect(0);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn the_package_gives_the_command_and_finds_a_plugin_among_its_neighbours() {
    let sandbox = toy::sandbox();
    let run =
        |line: &str| Outcome::of(python(&sandbox).args(["-m", "tpuft"]).args(line.split(' ')));
    let inspect = "inspect --task toy --json";
    assert_eq!(run(inspect).expect(0).stdout, sandbox.run(inspect).stdout);
    run("train --steps").expect(2).says(&["--steps"]);
    run("inspect --task none").expect(1).says(&["hint:"]);

    let plugin = "site/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so";
    sandbox.write(plugin, "not a library");
    run("train --cached --device cpu").expect(1).says(&[plugin, "the Python environment"]);
}
