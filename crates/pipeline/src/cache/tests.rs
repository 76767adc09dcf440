//! The format: what is written is read back, and damage is named.

use std::fs;
use std::path::PathBuf;
use std::slice;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::testing::{Draft, Example, Row, read_rows};
use super::*;
use crate::Result;
use crate::schema::{Element, Feature, Values};
use crate::store::Location;

fn rows() -> impl Strategy<Value = Vec<Row>> {
    let ids = prop::collection::vec(prop::collection::vec(0..256_u32, 0..40), 2);
    let references = prop::collection::vec(".{0,6}", 0..3);
    let example = (any::<(u64, u32, u64)>(), ids, references, prop::option::of(0..9_u64)).prop_map(
        |((index, loss_start, offset), ids, references, group)| Example {
            index,
            ids,
            loss_start,
            offset,
            references,
            group,
        },
    );
    prop::collection::vec(prop::collection::vec(example, 1..4), 0..10)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn rows_come_back_as_written(
        shards in prop::collection::vec(rows(), 1..3),
        element in prop::sample::select(&[Element::U8, Element::U16, Element::U32]),
        compression in prop::sample::select(&[Compression::Zstd, Compression::None]),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let mut draft = Draft::new(&[("inputs", 120), ("targets", 120)], shards);
        (draft.features[0].element, draft.compression) = (element, compression);
        let cache = draft.write(&folder.path().into(), "c");
        prop_assert_eq!(read_rows(cache.split("train").unwrap()).unwrap(), draft.shards.concat());
    }
}

/// A written cache whose files a test may spoil.
struct Written(TempDir);

impl Written {
    fn draft() -> Draft {
        let row = |index| {
            vec![Example { index, ids: vec![vec![7; 9], vec![8, 1]], ..Example::default() }]
        };
        Draft::new(&[("inputs", 16), ("targets", 4)], vec![(0..10).map(row).collect()])
    }

    fn new(draft: &Draft) -> Self {
        let folder = tempfile::tempdir().unwrap();
        draft.write(&folder.path().into(), "c");
        Self(folder)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join("c/test-c").join(name)
    }

    fn edit_manifest(&self, edit: impl FnOnce(&mut Value)) {
        let path = self.file("manifest.json");
        let mut manifest = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        edit(&mut manifest);
        fs::write(path, manifest.to_string()).unwrap();
    }

    fn open(&self) -> Result<Cache> {
        Cache::open(&[self.0.path().into()], "c")
    }

    fn read(&self) -> Result<Vec<Row>> {
        read_rows(self.open()?.split("train")?)
    }

    #[track_caller]
    fn fails(&self, words: &str) {
        let error = self.read().unwrap_err();
        assert!(error.to_string().contains(words) && error.hint().is_some(), "{error}");
    }
}

const SHARD: &str = "train-00000.arrow";

#[test]
fn a_flipped_bit_in_any_byte_of_a_block_names_the_block() {
    let written = Written::new(&Written::draft());
    let split = written.open().unwrap().split("train").unwrap().clone();
    let (whole, mut reader) = (split.fetch(1).unwrap(), split.reader());
    for at in 0..whole.len() {
        let mut bytes = whole.to_vec();
        bytes[at] ^= 1 << (at % 8);
        let error = reader.decode(1, &bytes.into()).unwrap_err().to_string();
        assert!(error.contains("train-00000.arrow: block 1, at byte "), "{error}");
    }
}

#[test]
fn a_short_or_missing_shard_is_named() {
    let written = Written::new(&Written::draft());
    fs::File::options().write(true).open(written.file(SHARD)).unwrap().set_len(900).unwrap();
    written.fails("train-00000.arrow: the shard has 900 bytes");
    fs::remove_file(written.file(SHARD)).unwrap();
    written.fails("train-00000.arrow: the shard is missing");
}

#[test]
fn a_manifest_that_lies_is_an_error_and_never_a_panic() {
    let lies = [
        ("/splits/0/shards/0/blocks/0/0", json!(5), "block 0"),
        ("/splits/0/shards/0/blocks/0/1", json!(u32::MAX), "contradicts itself"),
        ("/splits/0/shards/0/file", json!("../elsewhere"), "contradicts itself"),
        ("/splits/0/shards/0/bucket", json!(1), "contradicts itself"),
        ("/splits/0/buckets/0/0", json!(8), "not what the manifest describes"),
        ("/splits/0/columns/inputs", json!(u64::MAX), "not what the manifest describes"),
        ("/splits/0/columns/index", json!(3), "not what the manifest describes"),
        ("/features/0/element", json!("u32"), "not what the manifest describes"),
        ("/features/0/length", json!(0), "features are not valid"),
        ("/features/0/shape", json!([u64::MAX, 2]), "features are not valid"),
        ("/features", json!("none"), "cannot read the manifest"),
    ];
    for (pointer, value, words) in lies {
        let written = Written::new(&Written::draft());
        written.edit_manifest(|manifest| *manifest.pointer_mut(pointer).unwrap() = value);
        written.fails(words);
    }
}

#[test]
fn a_newer_version_is_refused_by_its_number_whatever_its_shape() {
    let written = Written::new(&Written::draft());
    written.edit_manifest(|manifest| manifest["format_version"] = json!(2));
    written.fails("format version 2");
    written.edit_manifest(|manifest| *manifest = json!({"format_version": 7}));
    written.fails("format version 7");
}

#[test]
fn unknown_columns_and_keys_are_ignored() {
    let draft = Written::draft();
    let written = Written::new(&draft);
    // With its feature gone, `inputs` is an unknown column ahead of one that is read.
    written.edit_manifest(|manifest| {
        for list in ["/features", "/splits/0/statistics", "/splits/0/buckets/0"] {
            manifest.pointer_mut(list).unwrap().as_array_mut().unwrap().remove(0);
        }
        manifest["splits"][0]["later"] = json!({"a": 1});
    });
    let rows = written.read().unwrap();
    assert_eq!((rows.len(), &rows[9][0].ids), (10, &vec![vec![8, 1]]));
}

#[test]
fn an_uncompressed_block_is_not_copied() {
    let written = Written::new(&Draft { compression: Compression::None, ..Written::draft() });
    let split = written.open().unwrap().split("train").unwrap().clone();
    let bytes = split.fetch(2).unwrap();
    let block = split.reader().decode(2, &bytes).unwrap();
    let Values::U16(ids) = block.feature(0).values(block.segments(1)) else { panic!() };
    assert!(ids == [7; 9] && bytes.as_ptr_range().contains(&ids.as_ptr().cast()));
}

/// Two frames of three half-precision values, and a transcript.
fn speech() -> Draft {
    let frames = (1..=6).map(|n| half::f16::from_f32(n as f32 / 2.0).to_bits().into()).collect();
    let example = Example {
        index: 5,
        ids: vec![frames, vec![9, 8]],
        loss_start: 1,
        offset: 70,
        references: vec!["né".into(), "b".into()],
        group: Some(3),
    };
    let mut draft = Draft::new(&[("audio", 4), ("targets", 4)], vec![vec![vec![example; 2]; 5]]);
    draft.features[0] = Feature { shape: vec![3], ..Feature::new("audio", Element::F16, 4) };
    draft
}

#[test]
fn float_frames_fit_the_format() {
    let cache = Written::new(&speech());
    let block = cache.open().unwrap().split("train").unwrap().reader().read(0).unwrap();
    assert_eq!(block.feature(0).offsets()[..3], [0, 2, 4]);
    let frames = [0.5, 1.0, 1.5, 2.0, 2.5, 3.0].map(half::f16::from_f32);
    assert_eq!(block.feature(0).values(1..2), Values::F16(&frames));
}

#[test]
fn shards_of_speech_keep_their_buckets_and_bad_statistics_are_refused() {
    let clip = |frames: usize| vec![vec![Example::clip(0, &vec![0.5; 2 * frames], &[3])]];
    let written = Written::new(&Draft::speech(2, &[[4, 2], [8, 2]], vec![clip(5), clip(4)]));
    let split = written.open().unwrap().split("train").unwrap().clone();
    assert_eq!(split.blocks().iter().map(BlockInfo::bucket).collect::<Vec<_>>(), [1, 0]);
    written.edit_manifest(|manifest| manifest["speech"]["std"][1] = json!(0.0));
    written.fails("statistics of speech");
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn pyarrow_reads_every_kind_of_column() {
    const SCRIPT: &str = "
import json, sys, pyarrow.ipc
table = pyarrow.ipc.open_file(sys.argv[1]).read_all()
table.validate(full=True)
print(json.dumps(table.to_pylist(), default=float))";
    let python = std::env::var_os("TPUFT_TEST_PYTHON").expect("TPUFT_TEST_PYTHON must be set");
    let frames = json!([[0.5, 1.0, 1.5], [2.0, 2.5, 3.0]]);
    let row = json!({
        "index": [5, 5], "audio": [frames, frames], "targets": [[9, 8], [9, 8]],
        "loss_start": [1, 1], "offset": [70, 70], "references": [["né", "b"], ["né", "b"]],
        "group": [3, 3],
    });
    for compression in [Compression::Zstd, Compression::None] {
        let written = Written::new(&Draft { compression, ..speech() });
        let mut command = std::process::Command::new(&python);
        let output = command.args(["-c", SCRIPT]).arg(written.file(SHARD)).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap(), json!(vec![&row; 5]));
    }
}

#[test]
fn the_highest_pointer_counts_and_a_pinned_build_ignores_it() {
    let written = Written::new(&Written::draft());
    let dir = Location::from(written.0.path());
    for number in 2..=11 {
        current::select(&dir.join("c"), &format!("build-{number}"), "test").unwrap();
    }
    written.fails("build-11/manifest.json: no such file");
    assert!(Cache::open_pinned(slice::from_ref(&dir), "c", "test-c").is_ok());
    let error = Cache::open(slice::from_ref(&dir), "d").unwrap_err().to_string();
    assert!(error.contains("no cache named d") && error.ends_with("which holds c"), "{error}");
}

/// The fixture is never made again: it stands for the caches that users already have.
#[test]
fn a_cache_of_format_version_1_opens() {
    let dir = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/cache-v1");
    let cache = Cache::open(&[dir.clone().into()], "colours").unwrap();
    let tokenizer = cache.tokenizer().unwrap();
    for split in cache.splits() {
        let mut examples = read_rows(split).unwrap().concat();
        examples.sort_by_key(|example| example.index);
        let line = |example: &Example| {
            let [inputs, targets] = [0, 1].map(|n| tokenizer.decode(&example.ids[n]));
            let kept = if split.name() == "train" { &[] } else { slice::from_ref(&targets) };
            assert_eq!(example.references, kept);
            format!("{inputs}\t{targets}\n")
        };
        let source = fs::read_to_string(dir.join(format!("{}.tsv", split.name()))).unwrap();
        assert_eq!(examples.iter().map(line).collect::<String>(), source);
    }
    assert_eq!(cache.splits().len(), 2);
}
