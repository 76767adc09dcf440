//! A scratch folder to run the binary in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

/// The folder of committed fixtures.
pub(crate) fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures")
}

/// The folder of real data. Tests that call this are `#[ignore]`d, and `scripts/test` runs them
/// when `TPUFT_TEST_DATA` is set.
pub(crate) fn real_data() -> PathBuf {
    std::env::var_os("TPUFT_TEST_DATA").expect("TPUFT_TEST_DATA must name the real data").into()
}

/// An empty working folder, deleted when the test ends.
pub(crate) struct Sandbox(tempfile::TempDir);

/// What a finished command left behind.
pub(crate) struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Prepares `tpuft LINE`. Words split at spaces, except within single quotes; `$FIXTURES` and
    /// `$DATA` stand for [`fixtures`] and [`real_data`].
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tpuft"));
        command
            .current_dir(self.0.path())
            .env_remove("TPUFT_CACHE_DIR")
            .env("TPUFT_DEVICE", "cpu")
            .stdin(Stdio::null());
        for (index, part) in line.split('\'').enumerate() {
            let words = if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() };
            command.args(words.into_iter().map(expand));
        }
        command
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub(crate) fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line)).expect(0)
    }

    /// Runs a command with `--json`, and gives its document.
    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json")).stdout).unwrap()
    }

    /// Runs a command that must exit with `status` and say each of `words` on stderr.
    #[track_caller]
    pub(crate) fn fails(&self, line: &str, status: i32, words: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(line)).expect(status).says(words)
    }
}

fn expand(word: &str) -> String {
    let word = word.replace("$FIXTURES", fixtures().to_str().unwrap());
    if word.contains("$DATA") { word.replace("$DATA", real_data().to_str().unwrap()) } else { word }
}

impl Outcome {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        Self { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub(crate) fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "stderr:\n{}", self.stderr);
        self
    }

    /// Checks that stderr holds each of `words`.
    #[track_caller]
    pub(crate) fn says(self, words: &[&str]) -> Self {
        for word in words {
            assert!(self.stderr.contains(word), "no `{word}` in stderr:\n{}", self.stderr);
        }
        self
    }

    /// Stdout as a JSON document per line.
    pub(crate) fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
