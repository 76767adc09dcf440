"""A section's part of the page."""

import math
import textwrap
from collections.abc import Iterable, Sequence


def number(value: float) -> str:
    """Writes three digits, or a whole number."""
    if isinstance(value, int) or value == 0 or abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.{2 - math.floor(math.log10(abs(value)))}f}"


def times(ratio: float) -> str:
    """Writes a ratio."""
    return f"{number(float(ratio))}x"


def target(wanted: str, is_met: bool) -> str:
    """Writes a target, and whether it is met."""
    return f"{wanted}: {'met' if is_met else '**missed**'}"


def at_least(ratio: float, least: float | None) -> list[str]:
    """Writes the cells of a ratio and of its target, if it has one."""
    return [times(ratio), target(f"{least:g}x", ratio >= least) if least else ""]


class Sheet:
    """Collects paragraphs and tables, and ratios for the chart."""

    def __init__(self) -> None:
        self._blocks: list[str] = []
        self.headlines: list[tuple[str, str, float]] = []

    def text(self, paragraph: str) -> None:
        """Adds a paragraph."""
        words = " ".join(paragraph.split())
        self._blocks.append(textwrap.fill(words, 110, break_on_hyphens=False))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
        """Adds a table. Short rows are filled up."""
        lines = ["| " + " | ".join(header) + " |", "|---" * len(header) + "|"]
        for row in rows:
            cells = [cell if isinstance(cell, str) else number(cell) for cell in row]
            lines.append("| " + " | ".join(cells + [""] * (len(header) - len(cells))) + " |")
        self._blocks.append("\n".join(lines))

    def headline(self, work: str, peer: str, ratio: float) -> None:
        """Puts tpuft's speed over a peer's in the chart."""
        self.headlines.append((work, peer, ratio))

    def markdown(self) -> str:
        """Returns all that was added."""
        return "\n\n".join(self._blocks)
