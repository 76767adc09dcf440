use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::infeed::order::{Lanes, Order};

/// The block and row of some slots, each found by a seek of its own.
fn seek(blocks: &[u32], batch_size: u64, seed: u64, slots: Range<u64>) -> Vec<(usize, u32)> {
    let lanes = Lanes::of(batch_size);
    let mut order = Order::new(blocks.to_vec(), lanes, lanes.window(1), seed);
    let find = |slot: u64| {
        let draw = slot / batch_size * lanes.slots + slot % lanes.slots;
        let window = order.window(slot % batch_size / lanes.slots, draw);
        let (block, row) = window.rows[(draw - window.draws.start) as usize];
        (window.blocks[block as usize], row)
    };
    slots.map(find).collect()
}

fn planner(split: &Split, options: &Options) -> Shuffled {
    let fetcher =
        Fetcher { split: split.clone(), meter: Meter::default(), map: true, copies: None };
    Shuffled::new(&[fetcher.into()], &[1.0], options)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_epoch_is_a_permutation(
        blocks in prop_oneof![
            proptest::collection::vec(1..4u32, 1..4),
            proptest::collection::vec(1..9u32, 1..100),
            proptest::collection::vec(1..3u32, 300..400),
        ],
        batch_size in prop_oneof![1..20u64, (1..12u64).prop_map(|n| 16 * n)],
        seed: u64,
        epoch in prop_oneof![0..4u64, 0..1u64 << 40],
    ) {
        let all = blocks.iter().enumerate().flat_map(|(b, &rows)| (0..rows).map(move |r| (b, r)));
        let all: Vec<_> = all.collect();
        let rows = all.len() as u64;
        let mut seen = seek(&blocks, batch_size, seed, epoch * rows..(epoch + 1) * rows);
        seen.sort_unstable();
        prop_assert_eq!(seen, all);
    }
}

/// Checkpoints depend on these values. If they change, so must `ORDER_VERSION`.
#[test]
fn the_order_of_version_1() {
    let folder = Folder::new();
    let dataset = folder.dataset(&numbered(0, &[700, 601, 2]));
    let first = |batch_size, seed, first_step| {
        numbers(&dataset, Options { seed, first_step, ..inline(batch_size) }, 8)[..8].to_vec()
    };
    assert_eq!(ORDER_VERSION, 1);
    let found = [first(1, 0, 0), first(8, 0, 0), first(24, 7, 54), first(128, 1 << 63, 1 << 40)];
    assert_eq!(
        found,
        [
            [400, 635, 632, 258, 1037, 361, 487, 420],
            [808, 489, 1141, 204, 140, 167, 353, 778],
            [1290, 517, 519, 178, 703, 701, 1204, 954],
            [612, 614, 1234, 718, 576, 1148, 414, 311]
        ]
    );
}

#[test]
fn hosts_threads_and_seeks_agree() {
    for (shards, batch_size) in
        [(&[10, 10, 1][..], 4), (&[1], 8), (&[3], 64), (&[90, 41], 24), (&[50], 7)]
    {
        let folder = Folder::new();
        check_all_ways_agree(&folder.dataset(&numbered(0, shards)), batch_size, 18);
    }
}

#[test]
fn each_epoch_and_seed_has_an_order_of_its_own() {
    // The first has one block, and fewer rows than lanes.
    for (size, rows_per_block) in [(12, 12), (500, 4)] {
        let folder = Folder::new();
        let dataset = folder.dataset(&Draft { rows_per_block, ..numbered(0, &[size]) });
        let mut orders = BTreeSet::new();
        for seed in 0..2 {
            let stream = numbers(&dataset, Options { seed, ..inline(16) }, size / 4);
            for epoch in stream.chunks(size) {
                assert_eq!(epoch.iter().collect::<BTreeSet<_>>().len(), size);
                orders.insert(epoch.to_vec());
            }
        }
        assert_eq!(orders.len(), 8);
    }
}

#[test]
fn sorted_blocks_are_mixed_from_the_first_step() {
    let blocks = [64; 2000];
    for batch_size in [1, 8, 256] {
        let early = seek(&blocks, batch_size, 0, 0..600).iter().filter(|(b, _)| *b < 1000).count();
        assert!((200..400).contains(&early), "{early} of 600 at batch size {batch_size}");
    }
}

#[test]
fn each_of_eight_hosts_reads_under_a_quarter_of_the_bytes() {
    let folder = Folder::new();
    let dataset = folder.dataset(&numbered(0, &[4000; 4]));
    let split = dataset.caches()[0].split("train").unwrap();
    let total: usize = split.blocks().iter().map(|block| block.bytes()).sum();
    for batch_size in [8, 256] {
        for rows in (0..8).map(|host| host * batch_size / 8..(host + 1) * batch_size / 8) {
            let options = Options { rows, ..inline(batch_size) };
            let mut planner = planner(split, &options);
            // Every block that a worker or an I/O thread fetches passes through here.
            let mut bytes = 0;
            for _ in 0..16_000usize.div_ceil(batch_size) {
                let mut wanted = Wanted::default();
                planner.plan(&mut wanted).unwrap();
                let blocks = wanted.now.iter().chain(&wanted.next);
                bytes += blocks.map(|block| block.upgrade().unwrap().bytes()).sum::<usize>();
            }
            assert!((total / 9..total / 6).contains(&bytes), "{bytes} of {total}");
        }
    }
}

#[test]
fn only_a_few_windows_are_held_at_once() {
    let folder = Folder::new();
    let dataset = folder.dataset(&numbered(0, &[8000]));
    let split = dataset.caches()[0].split("train").unwrap();
    let mut planner = planner(split, &inline(8));
    let mut wanted = Wanted::default();
    for _ in 0..2500 {
        planner.plan(&mut wanted).unwrap();
    }
    let held = wanted.now.iter().chain(&wanted.next).filter(|block| block.strong_count() > 0);
    assert!(wanted.next.len() > 4000 && held.count() <= 2 * 64);
}
