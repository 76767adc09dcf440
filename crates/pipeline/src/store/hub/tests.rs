//! The client against a scripted server on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use super::*;
use crate::progress::{Recorder, Silent};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const BODY: &str = "hello world\n";
/// From `git hash-object` and `sha256sum`.
const GIT_ID: &str = "3b18e512dba79e4c8300dd08aeb37f8e728b8dad";
const SHA256: &str = "a948904f2f0f479b8f8197694b30184b0d2ed1c1cd2a1ec0fb85d299a192a447";
/// A reply that never comes.
const STALL: &str = "";

/// Gives its replies in order, one per connection, and then stops listening.
struct Server {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
    home: tempfile::TempDir,
}

impl Server {
    fn new(replies: Vec<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for reply in replies {
                let (mut stream, _) = listener.accept().unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                log.lock().unwrap().push(request.join("\n").to_lowercase());
                let _ = stream.write_all(reply.as_bytes());
                stalled.extend((reply == STALL).then_some(stream));
            }
        });
        Self { url, requests, home: tempfile::tempdir().unwrap() }
    }

    fn hub(&self, variables: &[(&str, &str)]) -> Hub {
        let own = [("HF_ENDPOINT", &*self.url), ("HF_HOME", self.home.path().to_str().unwrap())];
        let mut hub = Hub::from_variables(|name| {
            own.iter().chain(variables).find(|pair| pair.0 == name).map(|pair| pair.1.into())
        });
        hub.client.pause = Duration::from_millis(1);
        hub
    }

    fn fetch(&self, variables: &[(&str, &str)]) -> Result<String> {
        let file = self.hub(variables).dataset_file("a/b", "main", "x/y z.txt", &Silent)?;
        Ok(String::from_utf8(file.read()?.to_vec()).unwrap())
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn reply(status: u16, headers: &str, length: usize, body: &str) -> String {
    let headers: String = headers.lines().map(|line| format!("{line}\r\n")).collect();
    let common = format!("connection: close\r\ncontent-length: {length}");
    format!("HTTP/1.1 {status} X\r\n{headers}{common}\r\n\r\n{body}")
}

fn tagged(status: u16, tag: &str, length: usize, body: &str) -> String {
    reply(status, &format!("etag: \"{tag}\"\nx-repo-commit: {COMMIT}"), length, body)
}

fn whole() -> String {
    tagged(200, GIT_ID, BODY.len(), BODY)
}

fn status(code: u16) -> String {
    reply(code, "", 0, "")
}

#[test]
fn a_file_lands_in_the_shared_layout_and_is_not_asked_for_again() {
    let server = Server::new(vec![whole()]);
    assert_eq!(server.fetch(&[]).unwrap(), BODY);
    assert_eq!(server.fetch(&[]).unwrap(), BODY);
    assert_eq!(server.fetch(&[("HF_HUB_OFFLINE", "1")]).unwrap(), BODY);
    assert!(server.requests()[0].starts_with("get /datasets/a/b/resolve/main/x/y%20z.txt "));
    let root = server.home.path().join("hub/datasets--a--b");
    assert_eq!(std::fs::read_to_string(root.join("refs/main")).unwrap(), COMMIT);
    let link = root.join(format!("snapshots/{COMMIT}/x/y z.txt")).read_link().unwrap();
    assert_eq!(link, Path::new("../../../blobs").join(GIT_ID));
}

#[test]
fn a_plain_file_server_will_do() {
    let server = Server::new(vec![reply(200, "", BODY.len(), BODY), status(501)]);
    assert_eq!(server.fetch(&[]).unwrap(), BODY);
    assert_eq!(server.fetch(&[("HF_HUB_OFFLINE", "1")]).unwrap(), BODY);
}

#[test]
fn a_mirror_may_name_the_commit_and_hash_only_in_answer_to_head() {
    let [wrong, right] = ["hello wOrld\n", BODY].map(|body| reply(200, "", 12, body));
    let head = tagged(200, GIT_ID, 12, "");
    let server = Server::new(vec![wrong, head.clone(), right, head]);
    assert_eq!(server.fetch(&[]).unwrap(), BODY);
    assert!(server.requests()[1].starts_with("head "));
    let reference = server.home.path().join("hub/datasets--a--b/refs/main");
    assert_eq!(std::fs::read_to_string(reference).unwrap(), COMMIT);
}

#[test]
fn the_token_stays_with_the_hub() {
    let other = Server::new(vec![tagged(200, &"f".repeat(64), BODY.len(), BODY)]);
    let away = format!(
        "location: {}/blob\nx-linked-etag: \"{SHA256}\"\nx-repo-commit: {COMMIT}",
        other.url
    );
    let server = Server::new(vec![reply(307, "location: /moved", 0, ""), reply(302, &away, 0, "")]);
    assert_eq!(server.fetch(&[("HF_TOKEN", "sesame")]).unwrap(), BODY);
    assert!(server.requests().iter().all(|request| request.contains("bearer sesame")));
    assert!(!other.requests()[0].contains("sesame"));
    assert!(!format!("{:?}", server.hub(&[("HF_TOKEN", "sesame")])).contains("sesame"));
}

#[test]
fn passing_faults_are_retried_a_bounded_number_of_times() {
    let server = Server::new(vec![status(429), status(503), STALL.into(), whole()]);
    assert_eq!(server.fetch(&[("HF_HUB_DOWNLOAD_TIMEOUT", "1")]).unwrap(), BODY);

    let server = Server::new(vec![status(429); 4]);
    let error = server.fetch(&[]).unwrap_err().to_string();
    assert!(error.contains("429") && error.contains("4 tries"), "{error}");
}

#[test]
fn a_broken_download_resumes_unless_the_file_changed() {
    let server =
        Server::new(vec![tagged(200, SHA256, 12, "hello"), tagged(206, SHA256, 7, &BODY[5..])]);
    assert_eq!(server.fetch(&[]).unwrap(), BODY);
    assert!(server.requests()[1].contains("range: bytes=5-"));

    let replies = vec![tagged(200, "v1", 12, "HELLO"), tagged(206, "v2", 7, &BODY[5..]), whole()];
    assert_eq!(Server::new(replies).fetch(&[]).unwrap(), BODY);
    let ignores_ranges = vec![tagged(200, GIT_ID, 12, "hello"), whole()];
    assert_eq!(Server::new(ignores_ranges).fetch(&[]).unwrap(), BODY);
}

#[test]
fn wrong_bytes_are_never_kept() {
    let short =
        reply(200, &format!("x-linked-size: 13\nx-repo-commit: {COMMIT}"), BODY.len(), BODY);
    let wrong = |tag| tagged(200, tag, 12, "hello wOrld\n");
    for (reply, words) in [(wrong(GIT_ID), "hash"), (wrong(SHA256), "hash"), (short, "13 bytes")] {
        let server = Server::new(vec![reply; 4]);
        let error = server.fetch(&[]).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        let blobs = server.home.path().join("hub/datasets--a--b/blobs");
        assert_eq!(blobs.read_dir().unwrap().count(), 0);
    }
}

#[test]
fn refusals_say_what_to_do() {
    let error = Server::new(vec![status(401)]).fetch(&[]).unwrap_err();
    assert!(error.hint().unwrap().contains("HF_TOKEN"));
    let error = Server::new(vec![status(404)]).fetch(&[]).unwrap_err();
    assert!(error.to_string().contains("no x/y z.txt in the data set a/b"), "{error}");
    let error = Server::new(vec![reply(302, "location: again", 0, ""); 9]).fetch(&[]).unwrap_err();
    assert!(error.to_string().contains("redirected"), "{error}");
    let server = Server::new(vec![]);
    let error = server.fetch(&[("HF_HUB_OFFLINE", "TRUE")]).unwrap_err();
    assert!(error.to_string().contains("HF_HUB_OFFLINE"), "{error}");
    assert!(server.hub(&[]).dataset_file("a/b", "main", "../x", &Silent).unwrap_err().is_usage());
}

#[test]
fn a_listing_pins_the_commit_and_serves_offline() {
    let info =
        format!(r#"{{"sha":"{COMMIT}","siblings":[{{"rfilename":"b"}},{{"rfilename":"a"}}]}}"#);
    let server = Server::new(vec![reply(200, "", info.len(), &info), whole()]);
    for variables in [&[][..], &[("HF_HUB_OFFLINE", "1")]] {
        let files = server.hub(variables).dataset_files("a/b", "main", &Silent).unwrap();
        assert_eq!(files, ["a", "b"]);
    }
    server.fetch(&[]).unwrap();
    assert!(server.requests()[1].contains(COMMIT));
}

#[test]
fn missing_alternatives_are_remembered_and_unknown_ones_are_warned_of() {
    let server = Server::new(vec![status(404), whole()]);
    let sink = Arc::new(Recorder::default());
    let offline = [("HF_HUB_OFFLINE", "1")];
    let first_of = |variables, files| {
        let model = ModelFiles::locate_on(server.hub(variables), "a/b", sink.clone()).unwrap();
        model.first_of(files).unwrap().unwrap().0
    };
    assert_eq!(first_of(&[], &["one", "two"]), "two");
    assert_eq!(first_of(&offline, &["one", "two"]), "two");
    assert_eq!(sink.text(), "");
    assert_eq!(first_of(&offline, &["zero", "two"]), "two");
    assert!(sink.text().starts_with("warning: zero of a/b"), "{}", sink.text());

    let typo = ModelFiles::locate_on(server.hub(&offline), "runs/bolq", sink.clone()).unwrap();
    assert!(typo.get("one").unwrap_err().to_string().starts_with("runs/bolq is not a folder"));
}

#[test]
fn tensorflow_checkpoints_are_refused_with_their_hub_id() {
    let server = Server::new(vec![]);
    let hint = |spec: &str| {
        let error = ModelFiles::locate_on(server.hub(&[]), spec, Arc::new(Silent)).unwrap_err();
        assert!(error.to_string().contains("TensorFlow"), "{error}");
        error.hint().unwrap().to_owned()
    };
    for (folder, id) in [
        ("small", "google-t5/t5-small"),
        ("11B/model.ckpt-1000000", "google-t5/t5-11b"),
        ("t5.1.1.xl/", "google/t5-v1_1-xl"),
        ("t5.1.1.lm100k.base", "google/t5-base-lm-adapt"),
        ("mt5/large", "google/mt5-large"),
        ("t5x/flan_t5_small/checkpoint_1198000", "google/flan-t5-small"),
        ("cbqa/small_ssm_nq", "google/t5-small-ssm-nq"),
    ] {
        let spec = format!("gs://t5-data/pretrained_models/{folder}");
        assert_eq!(hint(&spec), format!("pass --model {id}"));
    }
    let folder = Location::from(server.home.path()).join("124M");
    folder.join("model.ckpt.index").put(b"").unwrap();
    assert_eq!(hint(&folder.to_string()), "pass --model openai-community/gpt2");
}
