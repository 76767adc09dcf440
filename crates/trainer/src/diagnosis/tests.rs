use super::padding::Bucket;
use super::*;

/// A local zstd cache on one of two cores, in microseconds a batch.
fn recorded(wait: f64, [fetch, check, decompress, assemble]: [f64; 4]) -> Evidence {
    let [fetch, check, decompress, assemble] =
        [fetch, check, decompress, assemble].map(|t| t / 1e6);
    Evidence {
        wait,
        stages: Stages { fetch, check, decompress, assemble, transfer: None },
        setup: Setup { threads: 1, cores: 2, is_remote: false, is_compressed: true },
        ..Evidence::default()
    }
}

/// As the suite's `wait` section recorded them, with and without a cap on the bucket's bandwidth.
const THROTTLED: [f64; 4] = [18_938.0, 8.2, 3.1, 100.4];
const FED: [f64; 4] = [2.5, 2.1, 1.5, 88.9];
/// Made up, for the cases in which decoding takes longest.
const DECODING: [f64; 4] = [0.4, 0.5, 9.6, 6.1];

/// The matrix products of one row of t5-small, forward and backward, worked out on paper.
fn t5_small(inputs: Option<usize>, targets: usize) -> tpuft_pipeline::Result<f64> {
    let (i, t, d) = (inputs.unwrap() as f64, targets as f64, 512.0);
    let encoder = 12.0 * d * d * i + 2.0 * d * i * i;
    let decoder = 14.0 * d * d * t + 2.0 * d * d * i + 2.0 * d * t * (t + i);
    Ok(6.0 * (6.0 * (encoder + decoder) + 32128.0 * d * t))
}

/// BoolQ's train split, whose targets are two or three ids.
fn boolq(targets: usize) -> Padding {
    let bucket = Bucket { lengths: (Some(512), targets), rows: 2956, real: (1_512_938, 25_958) };
    Padding::count(&Fill { buckets: vec![bucket], is_packed: true }, t5_small).unwrap()
}

fn first(evidence: &Evidence) -> (Verdict, Stage, &'static str, Option<&'static str>, bool) {
    let Diagnosis { verdict, limit, findings, is_wasteful } = diagnose(evidence);
    (verdict, limit, findings[0].cause, findings[0].flag, is_wasteful)
}

#[test]
fn a_throttled_store_is_blamed_on_fetch() {
    let mut evidence = recorded(0.465, THROTTLED);
    evidence.setup.is_remote = true;
    evidence.padding = Some(boolq(32));
    let expected = (Verdict::InputBound, Stage::Fetch, "fetch", Some("--local-copy"), true);
    assert_eq!(first(&evidence), expected);
    assert_eq!(diagnose(&evidence).findings.len(), 1);
    evidence.setup.is_remote = false;
    assert_eq!(first(&evidence).3, Some("--cache-dir"));
}

#[test]
fn a_slow_step_is_blamed_on_the_step() {
    let mut evidence = Evidence { padding: Some(boolq(32)), ..recorded(0.0, FED) };
    assert_eq!(first(&evidence), (Verdict::AcceleratorBound, Stage::Step, "step", None, false));
    evidence.utilisation = Some(0.07);
    assert_eq!(first(&evidence).3, Some("--batch-size"));
    assert!(diagnose(&evidence).findings[0].to_string().contains("at 7% of the devices' peak"));
}

#[test]
fn long_targets_on_a_true_or_false_task_are_blamed_on_the_decoder() {
    let evidence = Evidence { padding: Some(boolq(512)), ..recorded(0.0, FED) };
    let flag = Some("--targets-length");
    assert_eq!(
        first(&evidence),
        (Verdict::AcceleratorBound, Stage::Step, "decoder-padding", flag, true)
    );
    let symptom = &diagnose(&evidence).findings[0].symptom;
    assert_eq!(
        symptom,
        "63% of the FLOPs go to padding: the targets fill 1.7% of rows up to 512 long"
    );
}

#[test]
fn a_starved_run_that_is_also_padded_hears_of_both() {
    let evidence = Evidence { padding: Some(boolq(512)), ..recorded(0.3, DECODING) };
    let causes: Vec<_> = diagnose(&evidence).findings.iter().map(|found| found.cause).collect();
    assert_eq!(causes, ["decompress", "decoder-padding"]);
}

#[test]
fn busy_workers_get_more_threads_until_the_cores_run_out() {
    let mut evidence = recorded(0.5, DECODING);
    evidence.setup.cores = 16;
    assert_eq!(diagnose(&evidence).findings[0].remedy, "pass --threads 3");
    evidence.setup.threads = 16;
    assert_eq!(first(&evidence).3, Some("--compression"));
    evidence.stages.assemble *= 2.0;
    assert_eq!(first(&evidence), (Verdict::InputBound, Stage::Assemble, "assemble", None, true));
}

#[test]
fn an_infeed_that_is_fast_alone_is_not_told_to_take_more_threads() {
    let evidence = Evidence { headroom: Some(1.92), ..recorded(0.113, [0.15, 0.85, 92.4, 311.0]) };
    assert_eq!(first(&evidence), (Verdict::InputBound, Stage::Assemble, "assemble", None, true));
    assert!(diagnose(&evidence).findings[0].remedy.ends_with("free the host's cores"));
}

#[test]
fn transfers_limit_only_when_they_outlast_all_the_workers_do() {
    let stages = Stages { transfer: Some(12e-6), ..recorded(0.0, DECODING).stages };
    assert_eq!(
        [1, 2].map(|threads| stages.limiting(threads)),
        [Stage::Decompress, Stage::Transfer]
    );
}

#[test]
fn the_wait_follows_from_the_two_rates() {
    assert_eq!([0.5, 1.0, 4.0].map(|batch| predicted_wait(1.0, batch)), [0.0, 0.0, 0.75]);
}

#[test]
fn buckets_count_as_often_as_they_occur() {
    let buckets = vec![
        Bucket { lengths: (Some(100), 10), rows: 3, real: (150, 30) },
        Bucket { lengths: (Some(200), 20), rows: 0, real: (0, 0) },
        Bucket { lengths: (Some(400), 10), rows: 1, real: (400, 5) },
    ];
    let fill = Fill { buckets, is_packed: false };
    // As in a transducer's joint network, the work is the product of the lengths.
    let padding = Padding::count(&fill, |i, t| Ok((i.unwrap() * t) as f64)).unwrap();
    let (encoder, decoder) = (padding.encoder.unwrap(), padding.decoder);
    assert_eq!((padding.step_flops, encoder.length, decoder.length), (1750.0, 400, 20));
    assert_eq!((encoder.fill, encoder.flops_share), (550.0 / 700.0, 1500.0 / 7000.0));
    assert_eq!((decoder.fill, decoder.flops_share), (35.0 / 40.0, 2000.0 / 7000.0));
    assert_eq!(waste(&padding).unwrap().flag, Some("--length-buckets"));
}

#[test]
fn text_without_inputs_has_no_encoder() {
    let buckets = vec![Bucket { lengths: (None, 8), rows: 2, real: (0, 12) }];
    let fill = Fill { buckets, is_packed: true };
    let padding = Padding::count(&fill, |_, targets| Ok(targets as f64)).unwrap();
    assert_eq!((padding.encoder.is_none(), padding.share()), (true, 0.25));
}
