"""Draws each engine's speed-up over ONNX Runtime on the plain export, as SVG."""

import statistics
from html import escape

from benchmark.engines.entrants import BASELINE, engine_of
from benchmark.measure.heat import Heat
from benchmark.measure.rows import SpeedRow
from benchmark.report.results import Results

# Okabe and Ito's colours, which stay apart for the colour-blind.
SERIES = {
    "weft": ("Weft", "#0072b2"),
    "plain": ("ONNX Runtime", "#999999"),
    "ort": ("ONNX Runtime, fused", "#e69f00"),
    "openvino": ("OpenVINO", "#009e73"),
    "iree": ("IREE", "#cc79a7"),
    "llama": ("llama.cpp", "#d55e00"),
}
WIDTH, MARGIN, TOP = 840, 16, 76
COLUMNS, BAR, LABEL_ROOM = 2, 13, 70
PANEL_WIDTH = (WIDTH - 2 * MARGIN) // COLUMNS
PANEL_HEIGHT = BAR * len(SERIES) + 34


def _text(x: float, y: float, words: str, size: int = 11) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" font-size="{size}">{escape(words)}</text>'


def _box(x: float, y: float, width: float, colour: str) -> str:
    size = f'width="{width:.1f}" height="{BAR - 2}"'
    return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{colour}"/>'


def _speed_ups(row: SpeedRow, heat: Heat) -> dict[str, float | None]:
    """Each series' best. None if it was tried and could not run."""
    best: dict[str, float | None] = {}
    for name in (row.ours[0], *row.peers):
        series = "plain" if name == BASELINE else engine_of(name)
        if name in heat.times:
            gain = statistics.median(heat.ratios(BASELINE, name))
            best[series] = max(gain, best.get(series) or 0)
        elif name in heat.failures:
            best.setdefault(series, None)
    return best


def draw_chart(results: Results, caption: str) -> str:
    panels = {
        row.title: _speed_ups(row, heat)
        for row, heat in results
        if row.against == BASELINE and BASELINE in heat.times
    }
    longest = max(
        (x or 0 for each in panels.values() for x in each.values()), default=1
    )
    scale = (PANEL_WIDTH - LABEL_ROOM) / longest
    title = "Speed-up over ONNX Runtime on the plain export; longer is faster"
    parts = [_text(MARGIN, 22, title, 15), _text(MARGIN, 39, caption)]
    x = MARGIN
    for label, colour in SERIES.values():
        parts += [_box(x, 50, BAR, colour), _text(x + BAR + 4, 60, label)]
        x += 7 * len(label) + 36
    for index, (name, gains) in enumerate(panels.items()):
        x = MARGIN + index % COLUMNS * PANEL_WIDTH
        y = TOP + index // COLUMNS * PANEL_HEIGHT + 20
        parts.append(_text(x, y - 5, name, 12))
        for series, (label, colour) in SERIES.items():
            if series not in gains:
                continue
            if gain := gains[series]:
                end = x + gain * scale
                parts += [_box(x, y, gain * scale, colour)]
                parts += [_text(end + 4, y + 9, f"{gain:.2f}", 10)]
            else:
                parts.append(_text(x, y + 9, f"{label}: not run", 10))
            y += BAR
    height = TOP + -(-len(panels) // COLUMNS) * PANEL_HEIGHT
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
            'role="img" font-family="sans-serif" fill="#222">',
            f"<title>{title}</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
