use super::*;
use crate::infeed::blend::Blend;

fn weighted(folder: &Folder, weights: &[f64], caches: &[Cache]) -> Result<Dataset> {
    let member = |(cache, weight): (&Cache, &f64)| {
        format!("[[member]]\ntask = '{}'\nweight = {weight}\n", cache.name())
    };
    let path = folder.0.path().join("mix.toml");
    std::fs::write(&path, caches.iter().zip(weights).map(member).collect::<String>()).unwrap();
    Dataset::mix(&Mixture::select(&[path.to_str().unwrap()])?, caches.to_vec())
}

/// Caches whose rows are numbered from 0, 1000 and 2000.
fn three(folder: &Folder) -> Vec<Cache> {
    let sizes = [("a", 0, 200), ("b", 1000, 31), ("c", 2000, 2)];
    sizes.map(|(name, first, size)| folder.write(name, &numbered(first, &[size]))).into()
}

#[test]
fn a_lane_counts_each_members_draws_and_keeps_to_the_rates() {
    let rates = [0.5, 0.001, 0.2, 0.099, 0.2];
    let blend = Blend::new(&rates, 3);
    for lane in [0, 5, 63] {
        let mut counts = [0; 5];
        for draw in 0..5000 {
            let (member, earlier) = blend.pick(lane, draw);
            assert_eq!(earlier, counts[member]);
            counts[member] += 1;
            assert!((counts[member] as f64 - rates[member] * (draw + 1) as f64).abs() < 3.0);
        }
    }
}

#[test]
fn every_batch_has_the_weights_and_every_row_its_turn() {
    let folder = Folder::new();
    let dataset = weighted(&folder, &[1.0, 2.0, 1.0], &three(&folder)).unwrap();
    assert_eq!((dataset.name(), dataset.rows_per_epoch("train").unwrap()), ("mix", 233));
    let stream = numbers(&dataset, inline(16), 250);
    assert!(stream.chunks(16).all(|batch| batch.iter().filter(|&&row| row < 1000).count() == 4));
    for (rows, turns) in [(0..200, 4..=6), (1000..1031, 62..=67), (2000..2002, 490..=510)] {
        for row in rows {
            let count = stream.iter().filter(|&&other| other == row).count();
            assert!(turns.contains(&count), "row {row} came {count} times");
        }
    }
    // Checkpoints depend on these values. If they change, so must `ORDER_VERSION`.
    assert_eq!(
        stream[1600..1612],
        [1000, 2001, 1017, 44, 1011, 76, 1014, 1029, 1016, 54, 1027, 2001]
    );
    check_all_ways_agree(&dataset, 12, 20);
}

#[test]
fn weights_count_examples_however_they_are_packed() {
    let folder = Folder::new();
    let mut pairs = numbered(1000, &[10]);
    pairs.features[0].length = 9;
    pairs.features[1].length = 4;
    pairs.shards[0].iter_mut().for_each(|row| row.push(row[0].clone()));
    let caches = [folder.write("single", &numbered(0, &[10])), folder.write("pairs", &pairs)];
    let dataset = weighted(&folder, &[1.0, 1.0], &caches).unwrap();
    assert_eq!(dataset.lengths(), Lengths { inputs: Some(9), targets: 4 });
    let paired = numbers(&dataset, inline(6), 50).into_iter().filter(|&row| row >= 1000).count();
    assert!((99..=101).contains(&paired), "{paired} of 300 rows");
}

#[test]
fn the_fingerprint_follows_members_and_rates() {
    let folder = Folder::new();
    let caches = three(&folder);
    let of = |weights: &[f64], caches| {
        weighted(&folder, weights, caches).unwrap().fingerprint().to_owned()
    };
    assert_eq!(of(&[2.0], &caches[..1]), caches[0].fingerprint());
    assert_eq!(of(&[1.0, 2.0], &caches[..2]), of(&[1.0, 2.0], &caches[..2]));
    assert_ne!(of(&[1.0, 2.0], &caches[..2]), of(&[1.0, 3.0], &caches[..2]));
    assert_ne!(of(&[1.0, 2.0], &caches[..2]), of(&[1.0, 2.0], &caches[1..]));
}

#[test]
fn members_that_do_not_go_together_are_refused() {
    let folder = Folder::new();
    let first = folder.write("first", &numbered(0, &[2]));
    let refusal =
        |other| weighted(&folder, &[1.0; 2], &[first.clone(), other]).unwrap_err().to_string();
    let other = Draft { tokenizer: ("spiece.model", vec![1]), ..numbered(0, &[2]) };
    assert!(
        refusal(folder.write("other", &other)).contains("first and other: they were made with")
    );
    let text = draft(&[("targets", 4)], vec![vec![vec![stored(0, &[&[5, 1]])]]]);
    assert!(refusal(folder.write("text", &text)).contains("only one of them has inputs"));
    assert!(refusal(first.clone()).contains("first twice"));
}
