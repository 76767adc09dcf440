# /// script
# requires-python = "==3.11.*"
# dependencies = [
#     "apache-beam==2.78.0",
#     "numpy==2.4.6",
#     "sentencepiece==0.2.1",
#     "seqio==0.0.20",
#     "tensorflow==2.22.0",
# ]
# ///
"""Registers a two-column TSV as the seqio task `tsv`, for seqio's `cache_tasks` to import.

`BENCH_TSV` names the file, and `BENCH_SPIECE` the SentencePiece model. Run as
`seqio_tsv_task.py CACHE_DIR`, it times seqio's reader on that cache.
"""

import os
import sys
from typing import Any

import numpy as np
import seqio
import tensorflow as tf
from reading import BATCH_SIZE, INPUTS, TARGETS, report


def parse(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Splits each line at its tab, as t5 does."""

    def fields(line: tf.Tensor) -> dict[str, tf.Tensor]:
        cells = tf.io.decode_csv(line, ["", ""], field_delim="\t", use_quote_delim=False)
        return {"inputs": cells[0], "targets": cells[1]}

    return dataset.map(fields, num_parallel_calls=tf.data.AUTOTUNE)


feature = seqio.Feature(seqio.SentencePieceVocabulary(os.environ["BENCH_SPIECE"], extra_ids=100))
seqio.TaskRegistry.add(
    "tsv",
    source=seqio.TextLineDataSource({"train": os.environ["BENCH_TSV"]}),
    preprocessors=[
        parse,
        seqio.preprocessors.tokenize,
        seqio.CacheDatasetPlaceholder(),
        seqio.preprocessors.append_eos_after_trim,
    ],
    output_features={"inputs": feature, "targets": feature},
)


def batches() -> Any:
    """Reads the cache shuffled and packed, as T5X does."""
    dataset = seqio.get_dataset(
        "tsv",
        {"inputs": INPUTS, "targets": TARGETS},
        seqio.EncDecFeatureConverter(pack=True),
        use_cached=True,
        shuffle=True,
        num_epochs=None,
        seed=0,
    )
    return dataset.batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()


def real_tokens(batch: dict[str, Any]) -> int:
    """Counts the positions that have a segment id."""
    return sum(int(np.count_nonzero(batch[f"{n}_segment_ids"])) for n in ("encoder", "decoder"))


if __name__ == "__main__":
    seqio.add_global_cache_dirs([sys.argv[1]])
    report(batches, real_tokens)
