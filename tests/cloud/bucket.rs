//! A bucket of a test's own, on the server in `server/`.
//!
//! One server serves all tests, in an empty network namespace. Whatever uses it has to enter that
//! namespace, and can then reach nothing else. Tests that make a [`Bucket`] are
//! `#[ignore = "needs TPUFT_TEST_PYTHON"]`.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use serde_json::{Value, json};

use crate::support::{Outcome, Sandbox};

/// Tells a test that [`Bucket::enter`] started where the server is.
const INSIDE: &str = "TPUFT_TEST_SERVER";

/// What the server printed when it started. It ends with this process, when its input closes.
fn server() -> &'static Value {
    static SERVER: OnceLock<(Value, Option<Child>)> = OnceLock::new();
    let start = || {
        if let Ok(line) = env::var(INSIDE) {
            return (serde_json::from_str(&line).unwrap(), None);
        }
        let python = env::var_os("TPUFT_TEST_PYTHON").expect("TPUFT_TEST_PYTHON must have moto");
        let mut command = Command::new("unshare");
        command.arg("-rn").arg(python).args(["-m", "tests.cloud.server"]);
        command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        (serde_json::from_str(&line).expect("the bucket server did not start"), Some(child))
    };
    &SERVER.get_or_init(start).0
}

/// A request that meets no faults. Gives the body, unless the status is 404.
fn ask(method: &str, path: &str, headers: &str, body: &[u8]) -> Option<Vec<u8>> {
    let mut socket = UnixStream::connect(server()["socket"].as_str().unwrap()).unwrap();
    let (path, length) = (path.replace('%', "%25").replace(' ', "%20"), body.len());
    write!(socket, "{method} /{path} HTTP/1.0\r\ncontent-length: {length}\r\n{headers}\r\n")
        .unwrap();
    socket.write_all(body).unwrap();
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).unwrap();
    let head = answer.windows(4).position(|window| window == b"\r\n\r\n").expect("no answer");
    let body = answer.split_off(head + 4);
    match &answer[9..12] {
        [b'2', ..] => Some(body),
        b"404" => None,
        _ => panic!("{method} {path}: {}", String::from_utf8_lossy(&[answer, body].concat())),
    }
}

pub(crate) struct Bucket {
    pub name: String,
}

impl Bucket {
    pub(crate) fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let bucket = Self { name: format!("test-{}.{number}", process::id()) };
        bucket.set(json!({}));
        bucket
    }

    /// For a test that calls the libraries itself: runs the calling test again, in the server's
    /// namespace and with `variables`. Gives a bucket there, and `None` here once that has passed.
    pub(crate) fn enter(variables: &[(&str, &str)]) -> Option<Self> {
        if env::var_os(INSIDE).is_some() {
            return Some(Self::new());
        }
        let mut command = Self::program(env::current_exe().unwrap());
        command.args(["--include-ignored", "--exact", thread::current().name().unwrap()]);
        command.env(INSIDE, server().to_string()).envs(variables.iter().copied());
        let Outcome { stdout, stderr, .. } = Outcome::of(&mut command);
        assert!(stdout.contains("test result: ok. 1 passed"), "{stdout}{stderr}");
        None
    }

    /// Prepares any program to run in the server's namespace, with `gs://` and `s3://` pointing
    /// there. The process that is spawned becomes the program, so signals reach it.
    pub(crate) fn program(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--user", "--net", "--preserve-credentials", "--target"]);
        command.arg(server()["pid"].to_string()).arg(program).stdin(Stdio::null());
        let is_cloud = |name: &str| {
            ["GOOGLE_", "GCE_", "AWS_", "CLOUDSDK_"].iter().any(|prefix| name.starts_with(prefix))
        };
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_cloud)) {
            command.env_remove(name);
        }
        for (name, value) in server()["variables"].as_object().unwrap() {
            command.env(name, value.as_str().unwrap());
        }
        command
    }

    /// The server's `HOST:PORT` in its namespace.
    pub(crate) fn address() -> &'static str {
        server()["variables"]["STORAGE_EMULATOR_HOST"]
            .as_str()
            .unwrap()
            .trim_start_matches("http://")
    }

    /// As [`Sandbox::command`], where `$BUCKET` stands for this bucket's name.
    pub(crate) fn command(&self, sandbox: &Sandbox, line: &str) -> Command {
        let plain = sandbox.command(&line.replace("$BUCKET", &self.name));
        let mut command = Self::program(plain.get_program());
        command.args(plain.get_args()).current_dir(sandbox.path(""));
        for (name, value) in plain.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    #[track_caller]
    pub(crate) fn run(&self, sandbox: &Sandbox, line: &str) -> Outcome {
        Outcome::of(&mut self.command(sandbox, line)).expect(0)
    }

    #[track_caller]
    pub(crate) fn json(&self, sandbox: &Sandbox, line: &str) -> Value {
        serde_json::from_str(&self.run(sandbox, &format!("{line} --json")).stdout).unwrap()
    }

    #[track_caller]
    pub(crate) fn fails(&self, sandbox: &Sandbox, line: &str, status: i32, words: &[&str]) {
        Outcome::of(&mut self.command(sandbox, line)).expect(status).says(words);
    }

    /// Replaces the `Conditions` of `server/faults.py`, and forgets the requests so far.
    pub(crate) fn set(&self, conditions: Value) {
        ask("PUT", &format!("_control/{}", self.name), "", conditions.to_string().as_bytes());
    }

    /// Each has `operation`, `key`, `effect`, `status`, `bytes` and `authorization`.
    pub(crate) fn requests(&self) -> Vec<Value> {
        serde_json::from_slice(&ask("GET", &format!("_control/{}", self.name), "", b"").unwrap())
            .unwrap()
    }

    /// Waits until the requests so far satisfy `condition`.
    #[track_caller]
    pub(crate) fn wait_for(&self, condition: impl Fn(&[Value]) -> bool) {
        let start = Instant::now();
        while !condition(&self.requests()) {
            assert!(start.elapsed() < Duration::from_secs(600), "only {:#?}", self.requests());
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub(crate) fn put(&self, key: &str, bytes: impl AsRef<[u8]>) {
        self.put_with(key, "", bytes.as_ref());
    }

    /// `headers` are whole lines.
    pub(crate) fn put_with(&self, key: &str, headers: &str, bytes: &[u8]) {
        ask("PUT", &format!("{}/{key}", self.name), headers, bytes).unwrap();
    }

    /// Copies a file, or a folder with all that it holds.
    pub(crate) fn upload(&self, path: &Path, key: &str) {
        let Ok(entries) = fs::read_dir(path) else { return self.put(key, fs::read(path).unwrap()) };
        for entry in entries.map(Result::unwrap) {
            self.upload(&entry.path(), &format!("{key}/{}", entry.file_name().display()));
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<Vec<u8>> {
        ask("GET", &format!("{}/{key}", self.name), "", b"")
    }

    /// Copies what lies below `folder` to the same names in the sandbox.
    pub(crate) fn download(&self, folder: &str, sandbox: &Sandbox) {
        let _ = fs::remove_dir_all(sandbox.path(folder));
        for key in self.keys(&format!("{folder}/")) {
            sandbox.write(&key, self.get(&key).unwrap());
        }
    }

    /// The keys that start with `prefix`, in order.
    pub(crate) fn keys(&self, prefix: &str) -> Vec<String> {
        self.listed(&format!("list-type=2&max-keys=100000&prefix={prefix}"))
    }

    /// The keys of multipart uploads that were neither completed nor cancelled.
    pub(crate) fn open_uploads(&self) -> Vec<String> {
        self.listed("uploads")
    }

    fn listed(&self, query: &str) -> Vec<String> {
        let xml =
            String::from_utf8(ask("GET", &format!("{}?{query}", self.name), "", b"").unwrap());
        let key = |rest: &str| rest.split_once('<').unwrap().0.to_owned();
        xml.unwrap().split("<Key>").skip(1).map(key).collect()
    }
}
