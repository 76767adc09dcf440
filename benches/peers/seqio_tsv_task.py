"""Registers a two-column TSV as the seqio task `tsv`, for seqio's `cache_tasks` to import.

`BENCH_TSV` names the file, and `BENCH_SPIECE` the SentencePiece model.
"""

import os

import seqio
import tensorflow as tf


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
