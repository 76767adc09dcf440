//! Caches of clips.

use half::f16;

use super::*;
use crate::audio::FrontEnd;
use crate::audio::tests::{tone, wav};
use crate::cache::Summary;
use crate::schema::Values;

const WORDS: [&str; 4] = ["one", "", "null", "twenty three"];

/// Writes `count` clips of unlike lengths and loudness, and gives their manifest. The long names
/// make it several units.
fn manifest(site: &Site, count: usize) -> String {
    let line = |n: usize| {
        let name = format!("{n:0200}.wav");
        let sound = tone(16_000, 0.02 + 0.03 * (n % 7) as f32);
        let sound: Vec<_> = sound.iter().map(|sample| sample / (1 + n) as f32).collect();
        fs::write(site.folder.path().join(&name), wav(16_000, 1, &sound)).unwrap();
        format!("{name}\t9.9\t{}\n", WORDS[n % 4])
    };
    format!("PATH\tDURATION\tTRANSCRIPT\n{}", (0..count).map(line).collect::<String>())
}

fn request<'a>(site: &'a Site, task: &'a Task, dir: &str, threads: usize) -> Request<'a> {
    let (model, buckets) = (Model::Named("preset"), NonZeroUsize::new(3));
    Request { model, buckets, ..site.request(task, dir, threads) }
}

#[test]
fn every_clip_is_stored_once_in_the_first_bucket_that_holds_it() {
    let site = Site::new();
    let task = site.task("speech", "a.tsv", manifest(&site, 45).as_bytes());
    let small = Sizes { part: 30_000, ..TINY };
    let cache = build_with(&request(&site, &task, "a", 3), small, &Silent).unwrap().cache;
    let (split, tokenizer) = (&cache.splits()[0], cache.tokenizer().unwrap());
    assert_eq!(split.buckets(), [[8, 16], [16, 16], [24, 16]]);

    let mut extractor = FrontEnd::default().extractor().unwrap();
    let (mut seen, mut all, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    for (number, info) in split.blocks().iter().enumerate() {
        let block = split.reader().read(number).unwrap();
        for row in 0..block.rows() {
            assert_eq!(block.segments(row), row..row + 1);
            let n = block.index(row) as usize;
            let file = fs::read(site.folder.path().join(format!("{n:0200}.wav"))).unwrap();
            let frames = extractor.log_mel(file.into(), 99, &mut expected).unwrap();
            let halves: Vec<_> = expected.iter().map(|&value| f16::from_f32(value)).collect();
            assert!(block.feature(0).values(row..row + 1) == Values::F16(&halves));
            assert_eq!(info.bucket(), (frames - 1) / 8);
            let ids = block.feature(1).values(row..row + 1).to_ids().unwrap();
            assert_eq!(
                (ids.len(), tokenizer.decode(&ids)),
                (WORDS[n % 4].len(), WORDS[n % 4].into())
            );
            seen.push(n);
            all.extend_from_slice(&expected);
        }
    }
    seen.sort_unstable();
    assert_eq!(seen, (0..45).collect::<Vec<_>>());

    let (speech, frames) = (cache.speech().unwrap(), all.len() / 80);
    for bin in 0..80 {
        let values = || all.iter().skip(bin).step_by(80).map(|&value| f64::from(value));
        let mean = values().sum::<f64>() / frames as f64;
        let std =
            (values().map(|value| (value - mean).powi(2)).sum::<f64>() / frames as f64).sqrt();
        assert!((f64::from(speech.mean[bin]) - mean).abs() < 2e-3, "bin {bin}");
        assert!((f64::from(speech.std[bin]) - std.max(0.5)).abs() < 2e-3, "bin {bin}");
    }
    let summary = serde_json::to_value(Summary::of(&cache)).unwrap();
    assert_eq!(summary["splits"]["train"]["features"]["inputs"]["tokens"], frames);
    assert_eq!(summary["splits"]["train"]["audio"]["buckets"][0]["clips"], 14);

    // One job on one thread, held in memory, gives the same shards and statistics.
    let held = Sizes { job: 1 << 30, in_memory: 1 << 30, ..small };
    let other = build_with(&request(&site, &task, "b", 1), held, &Silent).unwrap().cache;
    assert!(shards(&other) == shards(&cache) && other.speech() == cache.speech());
}

#[test]
fn a_clip_that_cannot_be_used_is_named_by_its_line_or_counted() {
    let site = Site::new();
    let text = manifest(&site, 7);
    let clip = |n: usize| site.folder.path().join(format!("{n:0200}.wav"));
    let task = site.task("speech", "a.tsv", text.as_bytes());
    let mut request = request(&site, &task, "c", 2);
    let fails = |request: &Request, words: [&str; 2]| {
        let error = build(request, &Silent).unwrap_err().to_string();
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    };
    request.inputs_length = Some(Length::Exactly(20));
    fails(&request, ["a.tsv:8", "6.wav"]);
    request.targets_length = Some(Length::Exactly(11));
    fails(&request, ["a.tsv:5", "has 12 labels"]);
    fs::write(clip(1), "RIFF").unwrap();
    fails(&request, ["a.tsv:3", "1.wav"]);
    fs::remove_file(clip(0)).unwrap();
    fails(&request, ["a.tsv:2", "0.wav"]);

    request.skip_bad_records = true;
    let first = build(&request, &Silent).unwrap().cache;
    let split = &first.splits()[0];
    assert_eq!((split.examples(), split.skipped()), (3, 4));
    assert_eq!(split.buckets().last().unwrap(), &[20, 11]);

    // The manifest is as it was, and only the audio behind it differs.
    fs::copy(clip(2), clip(0)).unwrap();
    let steps = steps::planned(&site, &request);
    steps().tokenize(Share::ALL, None, &Silent).unwrap();
    steps().pack(Share::ALL, None, &Silent).unwrap();
    assert_eq!(steps().commit(&Silent).unwrap().cache.splits()[0].examples(), 4);
}
