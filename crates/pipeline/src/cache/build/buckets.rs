//! Chooses the few shapes that clips are padded to. Each costs the trainer a compilation.

/// Buckets are added until less than this share of the frames is padding.
const PADDING: f64 = 0.2;

/// One more bucket must save this share of the frames.
const WORTHWHILE: f64 = 0.02;

/// The most buckets that are chosen unasked, and the clips that it takes to earn each.
const MOST: u64 = 8;
const CLIPS_PER_BUCKET: u64 = 256;

/// Lengths are multiples of this, which subsampling divides evenly.
const STEP: usize = 8;

/// What is known of the clips of all splits after the first pass.
pub(super) struct Clips<'a> {
    /// How many have each number of frames, up to the longest.
    pub histogram: &'a [u64],
    /// The longest transcript of those with each number of frames.
    pub labels: &'a [u32],
    /// The frames and the labels of the last bucket, where they were given.
    pub exactly: [Option<usize>; 2],
    /// How many buckets were asked for.
    pub count: Option<usize>,
}

/// The frames and the labels of each bucket. Both ascend.
pub(super) fn choose(clips: &Clips) -> Vec<Vec<usize>> {
    let frames = frames(clips);
    let labels =
        |frames: usize| clips.labels.iter().take(frames + 1).max().map_or(0, |&n| n as usize);
    let shape = |(number, &length): (usize, &usize)| {
        let rounded = labels(length).max(1).next_multiple_of(STEP);
        match clips.exactly[1] {
            Some(given) if number + 1 == frames.len() || rounded > given => vec![length, given],
            _ => vec![length, rounded],
        }
    };
    frames.iter().enumerate().map(shape).collect()
}

fn frames(clips: &Clips) -> Vec<usize> {
    let longest = clips.histogram.len().saturating_sub(1).max(1);
    let step = longest.div_ceil(512).next_multiple_of(STEP);
    let last = clips.exactly[0].unwrap_or(longest.next_multiple_of(step));
    // Each length that a bucket might have, with how many clips it would hold if it were the first.
    let (mut ends, mut seen, mut real) = (Vec::<(usize, u64)>::new(), 0, 0);
    for (length, &count) in clips.histogram.iter().enumerate().filter(|entry| *entry.1 > 0) {
        let end = length.max(1).next_multiple_of(step).min(last);
        (seen, real) = (seen + count, real + count * length as u64);
        ends.pop_if(|known| known.0 == end);
        ends.push((end, seen));
    }
    ends.pop_if(|known| known.0 == last);
    ends.push((last, seen));

    // For each end, the fewest padded frames of the clips up to it, and the buckets that give them.
    let mut best: Vec<_> = ends.iter().map(|&(end, held)| (end as u64 * held, vec![end])).collect();
    let most = clips.count.unwrap_or((seen / CLIPS_PER_BUCKET).min(MOST) as usize);
    for _ in 1..most.min(ends.len()) {
        let extend = |(n, &(end, held)): (usize, &(usize, u64))| {
            let cost = |m: &usize| best[*m].0 + (held - ends[*m].1) * end as u64;
            match (0..n).min_by_key(cost).filter(|m| cost(m) < best[n].0) {
                Some(m) => (cost(&m), [&best[m].1[..], &[end]].concat()),
                None => best[n].clone(),
            }
        };
        let more: Vec<_> = ends.iter().enumerate().map(extend).collect();
        let [now, next] = [&best, &more].map(|all| all[ends.len() - 1].0 as f64);
        let enough = now * (1.0 - PADDING) < real as f64 || next > now * (1.0 - WORTHWHILE);
        if enough && clips.count.is_none() {
            break;
        }
        best = more;
    }
    best.swap_remove(ends.len() - 1).1
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn clips(lengths: &[(usize, u64)], count: Option<usize>) -> Clips<'static> {
        let mut histogram = vec![0; lengths.iter().map(|entry| entry.0).max().unwrap() + 1];
        lengths.iter().for_each(|&(length, clips)| histogram[length] += clips);
        let labels: Vec<_> = (0..histogram.len() as u32).map(|frames| frames / 10).collect();
        Clips { histogram: histogram.leak(), labels: labels.leak(), exactly: [None; 2], count }
    }

    #[test]
    fn buckets_are_as_few_as_the_data_allows() {
        let even: Vec<_> = (100..=1600).map(|length| (length, 10)).collect();
        assert_eq!(choose(&clips(&even, None)).len(), 4);
        assert_eq!(choose(&clips(&[(90, 5000), (100, 5000)], None)), [[104, 16]]);
        assert_eq!(choose(&clips(&[(30, 5000), (200, 50)], None)), [[32, 8], [200, 24]]);
        assert_eq!(choose(&clips(&[(30, 5), (200, 1)], None)), [[200, 24]]);
        assert_eq!(choose(&clips(&[(30, 5), (200, 1)], Some(9))).len(), 2);
    }

    #[test]
    fn given_lengths_are_those_of_the_last_bucket() {
        let given =
            Clips { exactly: [Some(203), Some(21)], ..clips(&[(30, 9), (201, 9)], Some(2)) };
        assert_eq!(choose(&given), [[32, 8], [203, 21]]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_three_buckets_pad_less(lengths in prop::collection::vec((1..120_usize, 1..50_u64), 1..20)) {
            let padded = |buckets: &[usize]| -> u64 {
                let end = |length| *buckets.iter().find(|&&end| end >= length).unwrap() as u64;
                lengths.iter().map(|&(length, clips)| end(length) * clips).sum()
            };
            let chosen = frames(&clips(&lengths, Some(3)));
            let last = chosen[chosen.len() - 1];
            let ends = || (STEP..=last).step_by(STEP);
            let least = ends().flat_map(|a| ends().map(move |b| [a, b, last])).map(|b| padded(&b)).min();
            prop_assert!(chosen.len() <= 3 && Some(padded(&chosen)) == least);
        }
    }
}
