//! Whose name requests go out in, and the warning about regions. The test server stands in for
//! GCS and for the metadata server.

use std::process::Command;
use std::sync::Arc;

use serde_json::json;
use tpuft_pipeline::progress::Recorder;
use tpuft_pipeline::store::{self, Location, Permission};

use super::Bucket;
use crate::support::{Outcome, Sandbox};

const READ: &str = "tasks text2text --preview --data gs://$BUCKET/qa.tsv";

const MAKE_KEY: &str = "
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import rsa
key = rsa.generate_private_key(65537, 2048)
print(key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption()).decode())";

fn service_account() -> String {
    let python = std::env::var_os("TPUFT_TEST_PYTHON").unwrap();
    let key = Outcome::of(Bucket::program(python).args(["-c", MAKE_KEY])).expect(0).stdout;
    let account = json!({
        "type": "service_account",
        "private_key": key,
        "private_key_id": "1",
        "client_email": "trainer@example.com",
    });
    account.to_string()
}

/// `line` as on a machine with no emulator and no metadata server, and the sandbox for a home.
fn on_a_laptop(bucket: &Bucket, sandbox: &Sandbox, line: &str) -> Command {
    let mut command = bucket.command(sandbox, line);
    command.env_remove("STORAGE_EMULATOR_HOST").env("GOOGLE_BASE_URL", Bucket::address());
    command.env("HOME", sandbox.path("")).env("NO_GCE_CHECK", "true");
    command
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn credentials_are_found_in_googles_order_and_never_sent_to_an_emulator() {
    let (bucket, sandbox) = (Bucket::new(), Sandbox::new());
    bucket.put("qa.tsv", "the river\tis long\n");
    let sent = |variables: &[&[(&str, &str)]]| {
        bucket.set(json!({}));
        let mut command = on_a_laptop(&bucket, &sandbox, READ);
        let outcome = Outcome::of(command.envs(variables.concat())).expect(0);
        let mut sent =
            bucket.requests().into_iter().map(|request| request["authorization"].clone());
        let first = sent.next().unwrap();
        assert!(sent.all(|other| other == first));
        assert_eq!(outcome.stderr.contains("as a public bucket"), first == "");
        first.as_str().unwrap().to_owned()
    };
    let machine = &["GCE_METADATA_HOST", "GCE_METADATA_IP"].map(|name| (name, Bucket::address()));
    let key = &[("GOOGLE_APPLICATION_CREDENTIALS", "key.json")];
    let emulator = &[("STORAGE_EMULATOR_HOST", Bucket::address())];
    let (account, signed) = (service_account(), "Bearer eyJ");
    sandbox.write("key.json", &account);

    assert_eq!(sent(&[]), "");
    assert_eq!(sent(&[machine]), "Bearer machine");
    assert!(sent(&[machine, key]).starts_with(signed));
    sandbox.write(".config/gcloud/application_default_credentials.json", &account);
    assert!(sent(&[machine]).starts_with(signed));
    assert_eq!(sent(&[machine, &[("GOOGLE_BEARER_TOKEN", "given")]]), "Bearer given");
    assert_eq!(sent(&[machine, key, emulator]), "Bearer emulator");

    sandbox.write("key.json", "{}");
    let mut broken = on_a_laptop(&bucket, &sandbox, READ);
    Outcome::of(broken.envs(*key)).expect(1).says(&["cannot use the credentials", "gcloud auth"]);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn a_write_without_credentials_goes_to_the_bucket_and_says_how_to_log_in() {
    let (bucket, sandbox) = (Bucket::new(), Sandbox::new());
    sandbox.write("qa.tsv", "the river\tis long\n");
    bucket.set(json!({"rules": [{"effect": "401", "operation": "create"}]}));
    let build = "cache-tasks --task text2text --data qa.tsv --model $FIXTURES/t5/tiny \
        --cache-dir gs://$BUCKET/caches";
    let words =
        ["cannot create gs://", "storage.objects.create", "found no credentials: run `gcloud"];
    Outcome::of(&mut on_a_laptop(&bucket, &sandbox, build)).expect(1).says(&words);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn a_bucket_in_another_region_is_warned_of_once() {
    if Bucket::enter(&[("GCE_METADATA_HOST", Bucket::address())]).is_none() {
        return;
    }
    let warnings = Arc::new(Recorder::default());
    store::report_to(warnings.clone());
    for location in ["US-CENTRAL2", "US", "EUROPE-WEST4", "NAM4"] {
        let bucket = Bucket::new();
        bucket.set(json!({"location": location}));
        let folder = Location::parse(&format!("gs://{}/caches", bucket.name)).unwrap();
        folder.check(Permission::READ).and_then(|()| folder.check(&[])).unwrap();
    }
    let text = warnings.text();
    let [europe, pair] = text.lines().collect::<Vec<_>>()[..] else { panic!("{text}") };
    assert!(europe.contains("region us-central2, but gs://") && europe.contains("in europe-west4"));
    assert!(pair.contains("is in nam4"), "{pair}");
}
