//! The store against the ways in which buckets, and `object_store`, surprise.

use std::io::Write;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tpuft_pipeline::progress::Recorder;
use tpuft_pipeline::store::{self, Location, Permission};
use tpuft_pipeline::{Error, Result};

use super::Bucket;

const MIB: usize = 1 << 20;
/// The shortest patience: three tries, and a second of silence is a stall.
const IMPATIENT: &[(&str, &str)] = &[("TPUFT_RETRY_SECONDS", "1")];

fn root(bucket: &Bucket, scheme: &str) -> Location {
    Location::parse(&format!("{scheme}://{}", bucket.name)).unwrap()
}

fn warnings() -> Arc<Recorder> {
    let recorder = Arc::new(Recorder::default());
    store::report_to(recorder.clone());
    recorder
}

/// Bytes in which no part is like another, since the period is prime.
fn pattern(length: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..4093_u32).map(|at| (at * at % 251) as u8).collect();
    let mut bytes = period.repeat(length / period.len() + 1);
    bytes.truncate(length);
    bytes
}

fn rule(bucket: &Bucket, rule: Value) {
    bucket.set(json!({"rules": [rule]}));
}

fn count(bucket: &Bucket, field: &str, value: impl Into<Value>) -> usize {
    let value = value.into();
    bucket.requests().iter().filter(|request| request[field] == value).count()
}

fn names(folder: &Location) -> Vec<String> {
    folder.list().unwrap().into_iter().map(|entry| entry.name).collect()
}

#[track_caller]
fn fails<T>(result: Result<T>, words: &[&str]) {
    let error = result.err().expect("it succeeded");
    let text = format!("{error}\n{}", error.hint().unwrap_or_default());
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn buckets_behave_as_the_disk_does() {
    let Some(bucket) = Bucket::enter(&[]) else { return };
    let disk = tempfile::tempdir().unwrap();
    for top in [Location::from(disk.path()), root(&bucket, "gs"), root(&bucket, "s3")] {
        let (folder, odd) = (top.join("a"), "é +%2F#?&=.bin");
        let object = folder.join(odd);
        assert_eq!(Location::parse(&object.to_string()).unwrap(), object);
        assert_eq!(object.parent(), folder);
        assert_eq!(object.try_read().unwrap(), None);
        assert!(object.create(b"first").unwrap() && !object.create(b"first").unwrap());
        assert_eq!(object.open().unwrap().map(1..4).unwrap(), "irs");
        assert_eq!(object.open_sized(5).unwrap().read(2..2).unwrap(), "");
        fails(object.open_sized(9).and_then(|o| o.read(7..8)), &["expected 9 bytes", "has 5"]);
        fails(folder.join("no").open_sized(9).and_then(|o| o.read(7..8)), &["no such file"]);
        folder.join("deep/er/empty").put(b"").unwrap();
        assert_eq!(folder.join("deep/er/empty").read().unwrap(), "");
        top.join("ab").put(b"neighbour").unwrap();
        let kinds = folder.list().unwrap().into_iter().map(|entry| (entry.name, entry.is_folder));
        assert_eq!(Vec::from_iter(kinds), [("deep".into(), true), (odd.to_owned(), false)]);
        folder.check(Permission::ALL).unwrap();
        folder.delete().and_then(|()| folder.delete()).unwrap();
        assert_eq!(names(&top), ["ab"]);
        top.join("ab").delete().unwrap();
    }
    assert_eq!(bucket.keys(""), [""; 0]);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn small_reads_take_one_request_and_large_ones_are_bounded() {
    let Some(bucket) = Bucket::enter(&[]) else { return };
    let (top, large) = (root(&bucket, "gs"), pattern(17 * MIB));
    bucket.put("small", "0123456789");
    bucket.put("large", &large);
    assert_eq!(top.join("small").read().unwrap(), "0123456789");
    assert_eq!(top.join("small").open_sized(10).unwrap().read(3..5).unwrap(), "34");
    assert_eq!(bucket.requests().len(), 2);
    rule(&bucket, json!({"effect": "reset", "skip": 1, "count": 1}));
    assert!(top.join("large").read().unwrap() == large);
    let sizes: Vec<_> = bucket.requests().iter().map(|r| r["bytes"].as_u64().unwrap()).collect();
    assert!(sizes.len() == 4 && sizes.iter().all(|&size| size <= 8 << 20), "{sizes:?}");
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn one_create_wins_even_when_its_answer_is_lost() {
    let Some(bucket) = Bucket::enter(&[]) else { return };
    for scheme in ["gs", "s3"] {
        let top = root(&bucket, scheme).join(scheme);
        bucket.set(json!({"rules": [{"effect": "lost", "operation": "create", "rate": 0.4}]}));
        for race in 0..3 {
            let (object, start) = (&top.join(&race.to_string()), &Barrier::new(8));
            let winners: Vec<u8> = std::thread::scope(|scope| {
                let run = |racer| {
                    start.wait();
                    object.create(&[racer]).unwrap().then_some(racer)
                };
                let racers: Vec<_> = (0..8).map(|racer| scope.spawn(move || run(racer))).collect();
                racers.into_iter().filter_map(|racer| racer.join().unwrap()).collect()
            });
            assert_eq!(object.read().unwrap(), winners);
        }
        rule(&bucket, json!({"effect": "lost", "count": 1}));
        assert!(top.join("alone").create(b"ours").unwrap());
        assert_eq!(count(&bucket, "status", 412), 1);
    }
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn passing_failures_are_retried_aloud() {
    let Some(bucket) = Bucket::enter(&[]) else { return };
    let (object, warnings) = (root(&bucket, "gs").join("data"), warnings());
    bucket.put("data", "content");
    rule(&bucket, json!({"effect": "429", "count": 2}));
    assert_eq!(object.read().unwrap(), "content");
    assert_eq!(bucket.requests().len(), 3);
    let expected = format!("warning: cannot get {object}: HTTP 429 SlowDown; retrying in");
    assert!(warnings.text().starts_with(&expected), "{}", warnings.text());

    // Longer than object_store would try by itself, and no sooner than the server asks.
    rule(&bucket, json!({"effect": "503", "count": 1, "retry_after": 3}));
    let start = Instant::now();
    assert_eq!(object.read().unwrap(), "content");
    assert!(start.elapsed() >= Duration::from_secs(3));

    object.put(b"one").and_then(|()| object.put(b"two")).unwrap();
    assert_eq!(bucket.get("data").unwrap(), b"two");
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn lasting_failures_and_stalls_end_in_an_error() {
    let Some(bucket) = Bucket::enter(IMPATIENT) else { return };
    let object = root(&bucket, "gs").join("data");
    rule(&bucket, json!({"effect": "429"}));
    fails(object.try_read(), &["cannot get gs://", "/data in", "HTTP 429", "TPUFT_RETRY_SECONDS"]);
    assert!((3..=5).contains(&bucket.requests().len()));
    rule(&bucket, json!({"effect": "stall"}));
    fails(object.try_read(), &["in 3 tries", "no answer for 1 s"]);

    // An upload is silent for longer than a read may be, and that is no stall.
    bucket.set(json!({"bandwidth": MIB}));
    object.put(&pattern(2 * MIB)).unwrap();
    assert_eq!(bucket.requests().len(), 1);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn flipped_bits_are_noticed_and_read_again() {
    let Some(bucket) = Bucket::enter(&[]) else { return };
    let (bytes, warnings) = (pattern(1000), warnings());
    bucket.put("data", &bytes);
    for scheme in ["gs", "s3"] {
        let object = root(&bucket, scheme).join("data");
        rule(&bucket, json!({"effect": "flip", "count": 2}));
        assert_eq!(object.read().unwrap(), bytes);
        rule(&bucket, json!({"effect": "flip"}));
        fails(object.read(), &["failed their checksum"]);

        rule(&bucket, json!({"effect": "flip", "skip": 1, "count": 1}));
        let copy = object.open().unwrap().into_local().unwrap();
        rule(&bucket, json!({"effect": "flip"}));
        assert_eq!(copy.read(0..1000).unwrap(), bytes);

        let block = || {
            let is_right =
                |got| (got == bytes[10..90]).then_some(()).ok_or(Error::new("bad block"));
            object.open_sized(1000)?.map_verified(10..90, is_right)
        };
        fails(block(), &["bad block"]);
        rule(&bucket, json!({"effect": "flip", "count": 2}));
        block().unwrap();
        assert_eq!(bucket.requests().len(), 3);
    }
    assert!(warnings.text().contains("arrived damaged; retrying"), "{}", warnings.text());
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn an_object_that_changes_is_never_read_as_a_mix() {
    let Some(bucket) = Bucket::enter(&[]) else { return };
    for scheme in ["gs", "s3"] {
        bucket.put("data", "aaaa");
        let object = root(&bucket, scheme).join("data").open().unwrap();
        bucket.put("data", "aaaa");
        assert_eq!(object.read(0..2).unwrap(), "aa");
        for other in ["bbbb", "b", ""] {
            bucket.put("data", other);
            fails(object.read(2..4), &["/data", "was changed"]);
        }
        object.location().delete().unwrap();
        fails(object.read(2..4), &["was deleted"]);
    }
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn listings_are_whole_across_pages_and_resets() {
    let Some(bucket) = Bucket::enter(&[]) else { return };
    let expected: Vec<_> = (0..7).map(|number| format!("part-{number}")).collect();
    expected.iter().for_each(|name| bucket.put(&format!("data/{name}"), "x"));
    bucket.put("data/", "");
    bucket.set(json!({"page": 3, "rules": [{"effect": "reset", "skip": 1, "count": 2}]}));
    assert_eq!(names(&root(&bucket, "gs").join("data")), expected);
    assert_eq!(bucket.requests().len(), 5);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn a_denial_or_a_missing_bucket_is_never_taken_for_an_absence() {
    let Some(bucket) = Bucket::enter(&[]) else { return };
    let folder = root(&bucket, "gs").join("run");
    let object = folder.join("file");
    type Call<'a> = &'a dyn Fn() -> Result<()>;
    let calls: [(&str, Call); 4] = [
        ("list", &|| folder.list().map(drop)),
        ("get", &|| object.try_open().map(drop)),
        ("create", &|| object.create(b"").map(drop)),
        ("delete", &|| object.delete()),
    ];
    for (operation, call) in calls {
        let words =
            [format!("cannot {operation} {folder}"), format!("storage.objects.{operation}")];
        rule(&bucket, json!({"effect": "403", "operation": operation}));
        fails(call(), &[&words[0], &words[1]]);
        fails(folder.check(Permission::ALL), &[&words[0], &words[1]]);
        assert_eq!(count(&bucket, "status", 403), 2);
        rule(&bucket, json!({"effect": "401"}));
        fails(call(), &["HTTP 401", "gcloud auth"]);
    }
    assert_eq!(bucket.keys(""), [""; 0]);
    for scheme in ["gs", "s3"] {
        let lost = Location::parse(&format!("{scheme}://no-such-bucket/file")).unwrap();
        for result in [lost.try_open().map(drop), lost.list().map(drop), lost.delete()] {
            fails(result, &[&format!("there is no bucket {scheme}://no-such-bucket")]);
        }
    }
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn a_multipart_upload_ends_whole_or_leaves_nothing() {
    let Some(bucket) = Bucket::enter(&[]) else { return };
    let (top, bytes) = (root(&bucket, "gs"), pattern(17 * MIB));
    let pieces = || bytes.chunks(3 * MIB).map(Ok);
    let rules = [("503", "part"), ("reset", "complete"), ("lost", "complete")]
        .map(|(effect, operation)| json!({"effect": effect, "operation": operation, "count": 1}));
    bucket.set(json!({"rules": rules}));
    top.join("whole").put_all(pieces()).unwrap();
    assert_eq!(count(&bucket, "operation", "part"), 3);
    assert!(bucket.get("whole").unwrap() == bytes);
    root(&bucket, "s3").join("whole").put(&bytes[1..]).unwrap();
    assert!(bucket.get("whole").unwrap() == bytes[1..]);

    fails(top.join("cut").put_all(pieces().chain([Err(Error::new("no more"))])), &["no more"]);
    rule(&bucket, json!({"effect": "403", "operation": "complete"}));
    fails(top.join("denied").put(&bytes), &["cannot create", "storage.objects.create"]);
    assert_eq!((bucket.keys(""), bucket.open_uploads()), (vec!["whole".into()], vec![]));

    // What lies there already is not taken for the upload that the bucket has forgotten.
    rule(&bucket, json!({"effect": "404", "operation": "complete"}));
    fails(top.join("whole").put(&bytes[..bytes.len() - 1]), &["was cancelled"]);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn an_object_stored_with_gzip_encoding_reads_as_its_content() {
    let Some(bucket) = Bucket::enter(&[]) else { return };
    let (bytes, mut encoder) = (pattern(100_000), GzEncoder::new(Vec::new(), Default::default()));
    encoder.write_all(&bytes).unwrap();
    bucket.put_with("data.tsv", "content-encoding: gzip\r\n", &encoder.finish().unwrap());
    for scheme in ["gs", "s3"] {
        rule(&bucket, json!({"effect": "flip", "skip": 1, "count": 1}));
        let object = root(&bucket, scheme).join("data.tsv");
        assert_eq!(object.open().unwrap().read(70_000..70_009).unwrap(), bytes[70_000..70_009]);
        assert!(object.read().unwrap() == bytes);
    }
}
