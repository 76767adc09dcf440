"""The headline chart: tpuft's speed over each peer's."""

import math
from html import escape

from suite.sheet import times

WIDTH, LEFT, RIGHT, TOP, ROW = 860, 440, 800, 62, 24
AHEAD, BEHIND, INK, FAINT, RULE = "#2563c9", "#d9622b", "#1c2330", "#5d6675", "#e1e4ea"


def svg(headlines: list[tuple[str, str, float]]) -> str:
    """Draws a bar from 1x to each ratio, on a logarithmic scale."""
    powers = [0.0, *(math.log10(ratio) for _, _, ratio in headlines)]
    low, high = min(powers), max(*powers, 1)
    bottom = TOP + ROW * len(headlines)

    def x(power: float) -> float:
        return round(LEFT + (power - low) / (high - low) * (RIGHT - LEFT), 1)

    def text(left: float, y: float, words: str, style: str = f'fill="{INK}"') -> str:
        return f'<text x="{left}" y="{y}" {style}>{escape(words)}</text>'

    faint = f'fill="{FAINT}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 34}" '
        'font-family="system-ui, sans-serif" font-size="13">',
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>',
        text(
            16,
            26,
            "tpuft's speed over its peers'",
            f'fill="{INK}" font-size="17" font-weight="600"',
        ),
        text(16, 46, "On the same work and the same CPU. The scale is logarithmic.", faint),
    ]
    for power in range(math.ceil(low), math.floor(high) + 1):
        stroke = RULE if power else FAINT
        parts.append(f'<path d="M{x(power)} {TOP}V{bottom}" stroke="{stroke}"/>')
        parts.append(
            text(x(power), bottom + 18, f"{10**power:,}x", f'{faint} text-anchor="middle"')
        )
    previous = None
    for row, (work, peer, ratio) in enumerate(headlines):
        y, (start, end) = TOP + ROW * row, sorted([x(0), x(math.log10(ratio))])
        if work != previous:
            parts.append(text(16, y + 17, work))
        parts += [
            text(LEFT - 12, y + 17, peer, f'{faint} text-anchor="end"'),
            f'<rect x="{start}" y="{y + 4}" width="{max(end - start, 1):.1f}" height="16" '
            f'fill="{AHEAD if ratio >= 1 else BEHIND}"/>',
            text(round(end + 6, 1), y + 17, times(ratio)),
        ]
        previous = work
    return "\n".join([*parts, "</svg>\n"])
