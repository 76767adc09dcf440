"""The sections of the suite, in the order of the page.

A section's docstring is its heading and its method, as the page shows them. It has `NEEDS`, the
corpora that it cannot do without; `run`, which measures and returns figures to store; and `show`,
which lays those out. With `IN_BUCKET` it runs beside the test bucket.
"""

from sections import (
    boolq,
    bucket,
    build,
    decoding,
    digits,
    fits,
    gpt2_step,
    infeed,
    iterator,
    learning,
    packing,
    prose,
    saving,
    scale,
    shakespeare,
    speech,
    t5_step,
    tokenizing,
    tpu_step,
    wait,
)

_ORDER = [
    *(tokenizing, prose, build, packing, speech, scale),
    *(infeed, iterator, bucket, wait, saving),
    *(t5_step, gpt2_step, decoding, tpu_step, fits),
    *(boolq, learning, shakespeare, digits),
]
SECTIONS = {module.__name__.split(".")[1].replace("_", "-"): module for module in _ORDER}
