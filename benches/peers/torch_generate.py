# /// script
# requires-python = "==3.11.*"
# dependencies = ["sentencepiece==0.2.3", "torch==2.16.0", "transformers==5.27.1"]
# ///
"""Times transformers' greedy decoding on the CPU, in f32 with its key-value cache.

Run as `torch_generate.py MODEL PROMPTS NEW_TOKENS BATCHES`. The file's lines are one batch.
"""

import json
import sys
import time
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer


def main() -> None:
    """Prints the mean time of the batches after the first, and the new ids."""
    name, prompts = sys.argv[1], Path(sys.argv[2]).read_text().splitlines()
    new_tokens, batches = map(int, sys.argv[3:])
    has_encoder = AutoConfig.from_pretrained(name).is_encoder_decoder
    family = AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM
    model = family.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right" if has_encoder else "left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    settings = {"max_new_tokens": new_tokens, "pad_token_id": tokenizer.pad_token_id}
    ends = []
    for _ in range(1 + batches):
        batch = tokenizer(prompts, padding=True, return_tensors="pt")
        with torch.inference_mode():
            ids = model.generate(**batch, **settings, do_sample=False, num_beams=1)
        ends.append(time.perf_counter())
    end = tokenizer.eos_token_id
    new = ids[:, 1 if has_encoder else batch.input_ids.shape[1] :].tolist()
    written = [row[: row.index(end) + 1] if end in row else row for row in new]
    print(json.dumps({"seconds": (ends[-1] - ends[0]) / batches, "ids": written}))


if __name__ == "__main__":
    main()
