use serde_json::Value;

use super::*;
use crate::cache::Compression;
use crate::schema::{Element, Noise, Objective};

#[test]
fn batches_match_seqios_feature_converters() {
    let cases: Value =
        serde_json::from_slice(&std::fs::read(fixture("infeed/seqio.json")).unwrap()).unwrap();
    let ids = |value: &Value| serde_json::from_value::<Vec<u32>>(value.clone()).unwrap();
    for case in ["encoder_decoder", "language_model"].map(|name| &cases[name]) {
        let lengths = case["lengths"].as_object().unwrap();
        let features: Vec<_> =
            lengths.iter().map(|(k, v)| (&**k, v.as_u64().unwrap() as usize)).collect();
        let example = |example: &Value| Stored {
            ids: features.iter().map(|(name, _)| ids(&example[name])).collect(),
            ..Stored::default()
        };
        let row = |row: &Value| row.as_array().unwrap().iter().map(example).collect();
        let packed: Vec<_> = case["rows"].as_array().unwrap().iter().map(row).collect();
        for (element, compression) in [
            (Element::U8, Compression::Zstd),
            (Element::U16, Compression::None),
            (Element::U32, Compression::Zstd),
        ] {
            let mut draft = Draft { compression, ..draft(&features, vec![packed.clone()]) };
            draft.features.iter_mut().for_each(|feature| feature.element = element);
            let folder = Folder::new();
            let mut infeed =
                Infeed::once(&folder.write("a", &draft), "train", packed.len()).unwrap();
            let batch = infeed.next().unwrap().unwrap();
            let expected = case["batch"].as_object().unwrap();
            assert_eq!(batch.features().len(), expected.len());
            for (name, expected) in expected {
                assert_eq!(&serde_json::json!(rows(&batch, name)), expected, "{name}");
            }
        }
    }
}

#[test]
fn masks_come_from_segments_and_gpt2_starts_from_its_eos() {
    let row = vec![stored(0, &[&[0, 5, 0]]), Stored { loss_start: 1, ..stored(1, &[&[6, 9]]) }];
    let mut draft = Draft::new(&[("targets", 7)], vec![vec![row]]);
    let json = r#"{"version": "1.0", "added_tokens": [], "model":
        {"type": "WordLevel", "unk_token": "!", "vocab": {"!": 0, "<|endoftext|>": 9}}}"#;
    draft.tokenizer = ("tokenizer.json", json.into());
    let folder = Folder::new();
    let batch = &batches(&folder.dataset(&draft), inline(1), 1)[0];
    assert_eq!((batch.tokens(), batch.feature("encoder_input_tokens")), (5, None));
    assert_eq!(rows(batch, "decoder_input_tokens"), [[9, 0, 5, 9, 6, 0, 0]]);
    assert_eq!(rows(batch, "decoder_segment_ids"), [[1, 1, 1, 2, 2, 0, 0]]);
    assert_eq!(rows(batch, "decoder_loss_weights"), [[1, 1, 1, 0, 1, 0, 0]]);
}

#[test]
fn reused_memory_keeps_nothing_of_earlier_batches() {
    let sizes = [6, 1, 3, 2, 5];
    let packed = sizes.map(|size| vec![stored(0, &[&vec![9; size], &vec![8; size]])]);
    let folder = Folder::new();
    let dataset = folder.dataset(&draft(&[("inputs", 6), ("targets", 6)], vec![packed.into()]));
    let kept = batches(&dataset, inline(2), 20);
    let dropped = Infeed::train(&dataset, "train", inline(2)).unwrap();
    assert!(dropped.zip(kept).all(|(reused, fresh)| reused.unwrap() == fresh));
}

#[test]
fn one_pass_gives_every_example_once_at_any_batch_size() {
    let mut draft = numbered(0, &[10, 10, 1]);
    let references = vec!["yes".to_owned(), "aye".to_owned()];
    let extra =
        Stored { references: references.clone(), group: Some(3), ..stored(21, &[&[21], &[]]) };
    draft.shards[2][0].push(extra);
    let folder = Folder::new();
    let cache = folder.write("a", &draft);
    for batch_size in [1, 7, 8, 64] {
        let all: Vec<_> =
            Infeed::once(&cache, "train", batch_size).unwrap().map(Result::unwrap).collect();
        assert_eq!(all.len(), 21usize.div_ceil(batch_size));
        assert!(all.iter().all(|batch| batch.rows() == batch_size));
        assert_eq!(all.iter().map(Batch::tokens).sum::<usize>(), 21 * 4 + 1);
        assert!(all.iter().flat_map(Batch::examples).map(|example| example.index).eq(0..22));
        let (row, last) = (20 % batch_size, all.last().unwrap());
        let example =
            Example { row, segment: 2, index: 21, references: references.clone(), group: Some(3) };
        assert_eq!(last.examples().last(), Some(&example));
        let segments = rows(last, "encoder_segment_ids");
        assert_eq!(segments[row], [1, 1, 2, 0]);
        assert!(segments[row + 1..].iter().all(|row| row == &[0; 4]));
    }
}

fn raw_text(objective: Objective, length: usize, rows: u32) -> Draft {
    let row = |row: u32| {
        let ids: Vec<u32> = (0..length as u32).map(|at| 3 + (row + at) % 250).collect();
        vec![stored(row.into(), &[&ids[..10]]), stored(row.into(), &[&ids[10..]])]
    };
    Draft { objective, ..draft(&[("targets", length)], vec![(0..rows).map(row).collect()]) }
}

fn spans(inputs_length: usize, targets_length: usize) -> Objective {
    Objective::SpanCorruption { noise: Noise::default(), inputs_length, targets_length }
}

#[test]
fn span_masks_are_fresh_each_epoch_and_the_same_on_every_host() {
    let folder = Folder::new();
    let dataset = folder.dataset(&raw_text(spans(512, 114), 568, 1));
    assert_eq!(dataset.lengths(), Lengths { inputs: Some(512), targets: 114 });
    let all = batches(&dataset, inline(2), 3);
    assert!(all.iter().all(|batch| batch.tokens() == 2 * (512 + 114)));
    let masks: Vec<_> = all.iter().flat_map(|batch| rows(batch, "decoder_target_tokens")).collect();
    assert_eq!(masks.iter().collect::<std::collections::BTreeSet<_>>().len(), 6);
    // Checkpoints depend on these values. If they change, so must `ORDER_VERSION`.
    assert_eq!(masks[5][..12], [355, 4, 5, 6, 354, 32, 33, 34, 35, 36, 37, 38]);
    assert_eq!(rows(&all[0], "encoder_segment_ids")[0], [1; 512]);
    check_all_ways_agree(&dataset, 4, 3);
}

#[test]
fn one_pass_over_raw_text_does_not_depend_on_the_batch_size() {
    let prefix = Objective::PrefixLm { inputs_length: 40, targets_length: 30 };
    for objective in [spans(64, 16), prefix] {
        let folder = Folder::new();
        let cache = folder.write("a", &raw_text(objective, 50, 6));
        let pass = |batch_size| -> Vec<_> {
            let infeed = Infeed::once(&cache, "train", batch_size).unwrap().map(Result::unwrap);
            infeed.flat_map(|batch| rows(&batch, "encoder_input_tokens")).collect()
        };
        assert_eq!(pass(1), pass(3));
    }
}

#[test]
fn impossible_requests_are_refused() {
    let folder = Folder::new();
    let refusal = |dataset: &Dataset, split, options| {
        Infeed::train(dataset, split, options).unwrap_err().to_string()
    };
    let long = Dataset::new(folder.write("long", &raw_text(spans(4096, 1024), 4000, 1))).unwrap();
    assert!(
        refusal(&long, "train", inline(1)).contains("200 sentinels, and its tokenizer has 100")
    );
    assert!(Dataset::new(folder.write("tight", &raw_text(spans(16, 16), 50, 1))).is_err());

    let dataset =
        folder.dataset(&Draft::new(&[("inputs", 4096), ("targets", 2)], numbered(0, &[2]).shards));
    assert!(refusal(&dataset, "test", inline(1)).contains("no split test"));
    assert!(refusal(&dataset, "train", inline(0)).contains("0 rows"));
    assert!(refusal(&dataset, "train", inline(1 << 20)).contains("MiB"));
    assert!(refusal(&dataset, "train", Options { rows: 4..9, ..inline(8) }).contains("4..9"));
    assert!(
        refusal(&dataset, "train", Options { first_step: u64::MAX, ..inline(8) }).contains("far")
    );
}

#[test]
fn a_damaged_block_fails_the_first_batch_that_needs_it_and_ends_the_infeed() {
    let folder = Folder::new();
    let dataset = folder.dataset(&numbered(0, &[400, 4]));
    let first_use = numbers(&dataset, inline(2), 202).iter().position(|&row| row >= 400).unwrap();
    let block = dataset.caches()[0].split("train").unwrap().fetch(100).unwrap().to_vec();
    let shard = dataset.caches()[0].location().join("train-00001.arrow");
    let mut bytes = shard.read().unwrap().to_vec();
    let start = bytes.windows(block.len()).position(|window| window == block).unwrap();
    bytes[start + block.len() / 2] ^= 1;
    shard.put(&bytes).unwrap();

    let cache = Cache::open(&[folder.0.path().into()], "only").unwrap();
    for threads in [0, 1, 3] {
        let options = Options { threads, ..Options::new(2) };
        let infeed =
            Infeed::train(&Dataset::new(cache.clone()).unwrap(), "train", options).unwrap();
        let mut results: Vec<_> = infeed.collect();
        let error = results.pop().unwrap().unwrap_err().to_string();
        assert!(
            error.contains("train-00001.arrow: block 0") && error.contains("checksum"),
            "{error}"
        );
        assert_eq!(results.len(), first_use / 2);
    }
}

#[test]
fn batches_outlive_an_infeed_that_is_dropped_at_any_point() {
    let folder = Folder::new();
    let dataset = folder.dataset(&numbered(0, &[300]));
    let expected = batches(&dataset, inline(4), 70);
    for steps in [0, 1, 33, 70] {
        let options = Options { threads: 4, io_threads: 4, ..Options::new(4) };
        assert_eq!(batches(&dataset, options, steps), expected[..steps]);
    }
}

#[test]
fn the_meter_counts_each_block_and_batch_whether_mapped_or_copied() {
    let folder = Folder::new();
    let dataset =
        folder.dataset(&Draft { compression: Compression::None, ..numbered(0, &[24, 16]) });
    let blocks = dataset.caches()[0].split("train").unwrap().blocks();
    let stored: usize = blocks.iter().map(|block| block.bytes()).sum();
    for map in [true, false] {
        let mut infeed = Infeed::train(&dataset, "train", Options { map, ..inline(8) }).unwrap();
        let meter = infeed.meter();
        let epoch: Vec<_> = infeed.by_ref().take(5).map(Result::unwrap).collect();
        assert_eq!(epoch, batches(&dataset, inline(8), 5));
        assert_eq!((epoch[0].encoder_tokens(), epoch[0].decoder_tokens()), (16, 16));
        let first = meter.read();
        assert_eq!((first.batches, first.blocks, first.bytes), (5, 10, stored as u64));
        let times = [first.fetch, first.stalled, first.check, first.decompress, first.assemble];
        assert!(times.iter().all(|time| !time.is_zero()), "{first:?}");
        infeed.next();
        assert_eq!(meter.read().since(&first).batches, 1);
    }
}

#[test]
fn segments_of_every_length_are_marked_up_to_a_rows_end() {
    const LENGTH: usize = 37;
    let cuts: Vec<_> = (1..LENGTH).flat_map(|a| [[a, 1], [a, LENGTH - a]]).collect();
    let row =
        |cut: &[usize; 2]| cut.map(|size| stored(0, &[&vec![9; size], &vec![8; size]])).into();
    let draft =
        draft(&[("inputs", LENGTH), ("targets", LENGTH)], vec![cuts.iter().map(row).collect()]);
    let folder = Folder::new();
    let mut infeed = Infeed::once(&folder.write("a", &draft), "train", cuts.len()).unwrap();
    let batch = infeed.next().unwrap().unwrap();
    for side in ["encoder", "decoder"] {
        let [ids, positions] =
            ["segment_ids", "positions"].map(|name| rows(&batch, &format!("{side}_{name}")));
        for ((cut, ids), positions) in cuts.iter().zip(ids).zip(positions) {
            let real =
                (1..).zip(cut).flat_map(|(id, &size)| (0..size as i32).map(move |at| (id, at)));
            let expected = real.chain(std::iter::repeat((0, 0))).take(LENGTH);
            assert!(ids.into_iter().zip(positions).eq(expected), "{side} {cut:?}");
        }
    }
}
