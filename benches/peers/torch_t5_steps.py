# /// script
# requires-python = "==3.11.*"
# dependencies = ["sentencepiece==0.2.3", "torch==2.16.0", "transformers==5.27.1"]
# ///
"""Times training steps of transformers' T5 on PyTorch on the CPU, and prints the figures as JSON.

The steps are in f32, with dropout 0.1 and Adafactor. Tokenizing and padding are not timed.
"""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer, DataCollatorForSeq2Seq, T5ForConditionalGeneration
from transformers.optimization import Adafactor
from transformers.trainer_pt_utils import get_length_grouped_indices

Example = dict[str, list[int]]


def boolq(path: Path, tokenizer: Any, length: int) -> list[Example]:
    """Tokenizes BoolQ with T5's text."""
    with path.open(encoding="utf-8") as source:
        rows = [json.loads(line) for line in source]
    texts = [f"boolq passage: {row['passage']} question: {row['question']}" for row in rows]
    inputs = tokenizer(texts, truncation=True, max_length=length).input_ids
    targets = tokenizer([str(bool(row["label"])) for row in rows]).input_ids
    return [{"input_ids": x, "labels": y} for x, y in zip(inputs, targets, strict=True)]


def typical(examples: list[Example], size: int, count: int) -> list[list[Example]]:
    """Cuts an epoch into batches, and picks some whose padded lengths are spread like them all."""
    batches = [examples[at : at + size] for at in range(0, len(examples) - size + 1, size)]
    batches.sort(key=lambda batch: max(len(example["input_ids"]) for example in batch))
    return [batches[(2 * index + 1) * len(batches) // (2 * count)] for index in range(count)]


def main() -> None:
    """Runs the steps."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boolq", type=Path)
    parser.add_argument("--model", required=True)
    for name in ["--steps", "--batch-size", "--inputs-length", "--targets-length"]:
        parser.add_argument(name, type=int, required=True)
    args = parser.parse_args()

    torch.manual_seed(0)
    model = T5ForConditionalGeneration.from_pretrained(args.model, dropout_rate=0.1).train()
    optimizer = Adafactor(model.parameters(), lr=1e-3, relative_step=False)
    ready = time.time()

    def step(batch: Any) -> float:
        start = time.perf_counter()
        model(**batch, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - start

    size, words = args.batch_size, model.config.vocab_size
    inputs = torch.randint(2, words, (size, args.inputs_length))
    labels = torch.randint(2, words, (size, args.targets_length))
    full = {"input_ids": inputs, "attention_mask": torch.ones_like(inputs), "labels": labels}
    step(full)
    full_seconds = statistics.median(step(full) for _ in range(args.steps))
    figures = {"ready": ready, "steps_per_second": 1 / full_seconds}

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    examples, pad = (
        boolq(args.boolq, tokenizer, args.inputs_length),
        DataCollatorForSeq2Seq(tokenizer),
    )
    orders = {
        "shuffled": torch.randperm(len(examples)).tolist(),
        "grouped": get_length_grouped_indices([len(x["input_ids"]) for x in examples], size),
    }
    for name, order in orders.items():
        batches = typical([examples[index] for index in order], size, args.steps)
        figures[name] = size / statistics.mean(step(pad(batch)) for batch in batches)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
