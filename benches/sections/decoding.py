"""Greedy decoding on the CPU.

Batches of 8 prompts, with up to 64 new tokens each, in f32, beside transformers 5.27 on PyTorch
2.16. Each side is timed over three batches. Loading and compiling are left out, and for
transformers a first batch too.
"""

from suite.bench import GPT2, T5, Bench, Figures
from suite.measure import measure
from suite.peers import peer
from suite.sheet import Sheet, at_least

NEEDS: list[str] = []
PROMPTS = [
    "The harbour was quiet that morning, and the boats that had gone out before dawn",
    "When the committee met again in the spring, nobody could remember why",
    "She opened the letter at the kitchen table and read that",
    "A bridge of this length must be able to carry",
    "The first thing that a new baker learns about flour is",
    "After three days of rain the river had risen so far that",
    "Most of the books in the library had been given by a man who",
    "To find the shortest way through the mountains, the surveyors",
]
PREFIXES = {GPT2: "", T5: "translate English to German: "}


def run(bench: Bench) -> Figures:
    """Measures."""
    return {model: decode(bench, model, prefix) for model, prefix in PREFIXES.items()}


def decode(bench: Bench, model: str, prefix: str) -> Figures:
    """Times one model."""
    file, batches = bench.scratch / "prompts.txt", bench.size(3, 1)
    flags = [f"--model={model}", f"--prompts={file}", "--max-new-tokens=64", "--temperature=0"]
    batch = "".join(f"{prefix}{prompt}\n" for prompt in PROMPTS)
    file.write_text(batch * batches)
    ours = bench.tpuft("generate", *flags, "--batch-size=8", "--device=cpu").json()
    file.write_text(batch)
    theirs = measure([*peer("torch_generate"), model, file, "64", str(batches)]).json()
    written = [output["ids"] for output in ours["outputs"]]
    return {
        "tpuft": sum(map(len, written)) / ours["seconds"],
        "torch": sum(map(len, theirs["ids"])) / theirs["seconds"],
        "same": sum(a == b for a, b in zip(written, theirs["ids"], strict=False)),
    }


def show(figures: Figures, sheet: Sheet) -> None:
    """Lays out the figures."""
    rows = []
    for model in PREFIXES:
        name, (ours, theirs) = model.split("/")[1], (figures[model][k] for k in ("tpuft", "torch"))
        same = f"{figures[model]['same']} of {len(PROMPTS)}"
        rows.append([name, ours, theirs, same, *at_least(ours / theirs, 1)])
        sheet.headline("Greedy decoding", f"transformers, {name}", ours / theirs)
    sheet.table(["Tokens a second", "tpuft", "transformers", "Same ids", "Ratio", "Target"], rows)
