use std::collections::BTreeSet;

use super::*;

const BINS: usize = 4;
const BUCKETS: [[usize; 2]; 3] = [[8, 2], [16, 3], [40, 3]];

/// So many clips in each bucket, numbered from 0. A clip's only label is its number plus one.
fn clips(sizes: [usize; 3]) -> Draft {
    let mut numbers = 0_u32..;
    let shard = |(size, [frames, _]): (usize, [usize; 2])| {
        let clip = |number: u32| {
            let values = vec![1.0; (frames - number as usize % 4) * BINS];
            vec![Stored::clip(number.into(), &values, &[number + 1])]
        };
        numbers.by_ref().take(size).map(clip).collect::<Vec<_>>()
    };
    let shards = sizes.into_iter().zip(BUCKETS).filter(|shard| shard.0 > 0).map(shard);
    // Stored longest first, since nothing says that shards are in the order of their buckets.
    Draft::speech(BINS, &BUCKETS, shards.collect::<Vec<_>>().into_iter().rev().collect())
}

fn plain(batch_size: usize) -> Options {
    Options { augment: SpecAugment::OFF, ..inline(batch_size) }
}

fn clip_numbers(batch: &Batch) -> Vec<usize> {
    rows(batch, "decoder_target_tokens").iter().map(|row| row[0] as usize - 1).collect()
}

fn frames(batch: &Batch) -> &[f32] {
    batch.feature("encoder_input_features").unwrap().floats()
}

#[test]
fn frames_are_normalised_and_padded_and_a_transcript_may_be_empty() {
    let stored =
        [Stored::clip(0, &[1.0, 2.0, 3.0, -6.0], &[5, 6]), Stored::clip(1, &[0.5, 0.0], &[])];
    let mut draft = Draft::speech(2, &[[3, 3]], vec![stored.map(|clip| vec![clip]).into()]);
    let speech = draft.speech.as_mut().unwrap();
    (speech.mean, speech.std) = (vec![1.0, -2.0], vec![0.5, 4.0]);
    let folder = Folder::new();
    let batch =
        Infeed::once(&folder.write("a", &draft), "train", 3).unwrap().next().unwrap().unwrap();
    let features = &batch.features()[0];
    assert_eq!((features.dtype(), features.dims()), (Dtype::F32, &[3, 3, 2][..]));
    let expected = [[0.0, 1.0, 4.0, -1.0, 0.0, 0.0], [-1.0, 0.5, 0.0, 0.0, 0.0, 0.0], [0.0; 6]];
    assert_eq!(frames(&batch), expected.concat());
    assert_eq!(rows(&batch, "encoder_segment_ids"), [[1, 1, 0], [1, 0, 0], [0; 3]]);
    assert_eq!(rows(&batch, "decoder_target_tokens"), [[5, 6, 0], [0; 3], [0; 3]]);
    assert_eq!(rows(&batch, "decoder_segment_ids"), [[1, 1, 0], [0; 3], [0; 3]]);
    assert_eq!((batch.encoder_tokens(), batch.decoder_tokens(), batch.examples().len()), (3, 2, 2));
}

#[test]
fn every_clip_has_its_turn_each_epoch_and_small_buckets_join_others() {
    for (sizes, used) in [
        ([41, 23, 16], &[0, 1, 2][..]),
        ([3, 40, 37], &[1, 2]),
        ([50, 29, 1], &[0, 1, 2]),
        ([66, 13, 1], &[0, 2]),
        ([40, 0, 0], &[0]),
        ([2, 2, 0], &[1]),
    ] {
        let folder = Folder::new();
        let dataset = folder.dataset(&clips(sizes));
        let (total, epochs) = (sizes.iter().sum::<usize>(), 12);
        let all = batches(&dataset, plain(8), epochs * total / 8);
        assert!(
            all.iter().map(Batch::bucket).collect::<BTreeSet<_>>().iter().eq(used),
            "{sizes:?}"
        );
        assert_eq!(Infeed::train(&dataset, "train", plain(8)).unwrap().buckets(), used);
        let mut turns = vec![0_usize; total];
        for (step, batch) in all.iter().enumerate() {
            let [frames, labels] = BUCKETS[batch.bucket()];
            assert_eq!(
                dataset.buckets()[batch.bucket()],
                Lengths { inputs: Some(frames), targets: labels }
            );
            assert_eq!(batch.features()[0].dims(), [8, frames, BINS]);
            clip_numbers(batch).into_iter().for_each(|number| turns[number] += 1);
            if ((step + 1) * 8).is_multiple_of(total) {
                // At an epoch's end, a bucket is at most about a batch early or late.
                let off = turns.iter().map(|turns| turns.abs_diff((step + 1) * 8 / total));
                assert!(off.clone().max() <= Some(1), "{sizes:?}: {turns:?}");
                assert!(off.sum::<usize>() <= 8 * (used.len() - 1) * 2, "{sizes:?}: {turns:?}");
            }
        }
    }
}

#[test]
fn a_few_long_clips_lengthen_only_a_batch_of_others() {
    let folder = Folder::new();
    let dataset = folder.dataset(&clips([0, 60, 4]));
    let all = batches(&dataset, plain(8), 80);
    let long: Vec<_> = all.iter().filter(|batch| batch.bucket() == 2).collect();
    assert_eq!(long.len(), 10, "one in each epoch");
    for batch in long {
        assert!(BTreeSet::from_iter(clip_numbers(batch)).into_iter().eq(56..64));
    }
}

#[test]
fn hosts_threads_and_seeks_agree_on_buckets_and_masks() {
    let folder = Folder::new();
    let dataset = folder.dataset(&clips([30, 13, 9]));
    check_all_ways_agree(&dataset, 6, 12);
    // Checkpoints depend on these values. If they change, so must `ORDER_VERSION`.
    let late = batches(&dataset, Options { seed: 3, first_step: 1_000_000, ..inline(4) }, 6);
    let hidden = |batch| frames(batch).iter().filter(|&&value| value == 0.0).count();
    let found: Vec<_> =
        late.iter().map(|batch| (batch.bucket(), clip_numbers(batch)[0], hidden(batch))).collect();
    assert_eq!(
        found,
        [(0, 16, 71), (2, 44, 516), (0, 19, 94), (0, 18, 57), (1, 42, 188), (0, 27, 76)]
    );
}

#[test]
fn masks_are_fresh_each_step_and_change_nothing_else() {
    let folder = Folder::new();
    let dataset = folder.dataset(&clips([0, 0, 1]));
    let augment = "2x0.2,1x2".parse().unwrap();
    let masked = batches(&dataset, Options { augment, ..inline(2) }, 10);
    let bits = |clip: &[f32]| clip.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
    let clips = masked.iter().flat_map(|batch| frames(batch).chunks(40 * BINS)).map(bits);
    assert_eq!(clips.collect::<BTreeSet<_>>().len(), 20);
    for (masked, whole) in masked.iter().zip(batches(&dataset, plain(2), 10)) {
        assert!(frames(&whole).iter().all(|&value| value == 1.0));
        assert!(frames(masked).iter().all(|&value| value == 0.0 || value == 1.0));
        assert_eq!(masked.features()[1..], whole.features()[1..]);
    }
}

#[test]
fn reused_memory_keeps_nothing_of_other_buckets() {
    let folder = Folder::new();
    let dataset = folder.dataset(&clips([9, 9, 9]));
    let kept = batches(&dataset, inline(2), 30);
    let dropped = Infeed::train(&dataset, "train", inline(2)).unwrap();
    assert!(dropped.zip(kept).all(|(reused, fresh)| reused.unwrap() == fresh));
}

#[test]
fn one_pass_takes_the_buckets_in_turn_without_masks() {
    let folder = Folder::new();
    let cache = folder.write("a", &clips([5, 0, 8]));
    let all: Vec<_> = Infeed::once(&cache, "train", 4).unwrap().map(Result::unwrap).collect();
    let shape = |batch: &Batch| (batch.bucket(), batch.rows(), batch.examples().len());
    assert_eq!(
        all.iter().map(shape).collect::<Vec<_>>(),
        [(0, 4, 4), (0, 4, 1), (2, 4, 4), (2, 4, 4)]
    );
    assert!(all.iter().flat_map(Batch::examples).map(|example| example.index).eq(0..13));
    let sum = |batch| frames(batch).iter().sum::<f32>() as usize;
    assert!(all.iter().all(|batch| sum(batch) == batch.encoder_tokens() * BINS));
}

#[test]
fn speech_that_cannot_be_fed_is_refused() {
    let folder = Folder::new();
    let caches = vec![folder.write("a", &clips([2, 0, 0])), folder.write("b", &clips([2, 0, 0]))];
    let error = Dataset::mix(&Mixture::of(&["a", "b"]), caches).unwrap_err();
    assert!(error.to_string().contains("cannot mix a and b"), "{error}");
    let crossed = Draft { buckets: vec![vec![8, 3], vec![40, 2]], ..clips([2, 0, 0]) };
    let error = Dataset::new(folder.write("crossed", &crossed)).unwrap_err();
    assert!(error.to_string().contains("out of order"), "{error}");
    let error = Dataset::new(folder.write("bare", &Draft { speech: None, ..clips([2, 0, 0]) }));
    assert!(error.unwrap_err().to_string().contains("other than text or speech"));
}
