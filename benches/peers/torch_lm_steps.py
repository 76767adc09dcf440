# /// script
# requires-python = "==3.11.*"
# dependencies = ["sentencepiece==0.2.3", "torch==2.16.0", "transformers==5.27.1"]
# ///
"""Times training steps of a language model of transformers' on PyTorch on the CPU.

Run as `torch_lm_steps.py MODEL ROWS LENGTH STEPS`. The steps are in f32, with fused AdamW and no
dropout.
"""

import json
import sys
import time

import torch
from transformers import AutoModelForCausalLM


def main() -> None:
    """Prints the mean of the steps after the first."""
    rows, length, steps = map(int, sys.argv[2:])
    rates = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)
    model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32, **rates).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    ids = torch.randint(model.config.vocab_size, (rows, length))
    ends = []
    for _ in range(1 + steps):
        model(input_ids=ids, labels=ids, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    print(json.dumps({"seconds": (ends[-1] - ends[0]) / steps}))


if __name__ == "__main__":
    main()
