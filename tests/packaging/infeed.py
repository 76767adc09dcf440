"""Checks the package against `batches.jsonl`, which `tpuft inspect` wrote for the cache `toy`."""

import json
import os
import unittest
from pathlib import Path

import numpy as np
import tpuft

EXPECTED = [json.loads(line) for line in Path("batches.jsonl").read_text().splitlines()]


def lists(batch, step):
    return {"step": step, **{name: array.tolist() for name, array in batch.items()}}


def infeed(**options):
    return tpuft.Infeed("toy", **{"batch_size": 4, "seed": 3, **options})


class Batches(unittest.TestCase):
    def test_batches_outlive_the_infeed_and_are_the_callers_own(self):
        for threads in [None, 0, 3]:
            kept = [batch for _, batch in zip(EXPECTED, infeed(threads=threads), strict=False)]
            self.assertEqual([lists(batch, step) for step, batch in enumerate(kept)], EXPECTED)
            self.assertTrue(
                all(a.dtype == np.int32 and a.flags.writeable for a in kept[0].values())
            )

    def test_seeking(self):
        feed = infeed(step=17, cache_dir=Path("tpuft-cache"))
        self.assertEqual(lists(next(feed), 17), EXPECTED[17])
        self.assertEqual(feed.step, 18)
        feed.seek(2)
        self.assertEqual(lists(next(feed), 2), EXPECTED[2])

    def test_the_shares_of_hosts_join(self):
        shares = [next(infeed(host=(index, 2))) for index in range(2)]
        joined = {name: np.concatenate([share[name] for share in shares]) for name in shares[0]}
        self.assertEqual(lists(joined, 0), EXPECTED[0])

    def test_once_gives_every_example(self):
        batches = tpuft.once("toy", batch_size=7)
        self.assertEqual(sum(batch["decoder_segment_ids"].max(1).sum() for batch in batches), 45)

    def test_mistakes_are_errors_with_hints(self):
        for wrong in [{"split": "test"}, {"batch_size": 0}, {"step": -1}, {"host": (0, 3)}]:
            with self.assertRaisesRegex(tpuft.Error, "hint: "):
                infeed(**wrong)

    def test_a_forked_child_is_refused_and_does_not_hang(self):
        feed = infeed()
        if (child := os.fork()) == 0:
            try:
                next(feed)
            except tpuft.Error as error:
                del feed
                os._exit(0 if "num_workers=0" in str(error) else 1)
            os._exit(1)
        self.assertEqual(os.waitpid(child, 0)[1], 0)


unittest.main()
