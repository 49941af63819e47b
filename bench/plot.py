"""The peer comparison as an SVG bar chart, a panel for each scenario."""

from collections.abc import Mapping, Sequence
from html import escape
from math import ceil

from bench.proxy import is_ours

_COLUMNS = 2
MARGIN = 24
_HEADER = 78
_PANEL_WIDTH = 410
_PANEL_GAP = 22
_LABEL_WIDTH = 124
_LONGEST_BAR = 220
_ROW = 22
# The chart brings its own background: an image cannot see the colour of the page that shows it.
_STYLE = """
  text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
  .heading { font-size: 17px }
  .heading, .strong { font-weight: 600 }
  .quiet { fill: #59636e }
  .card { fill: #ffffff; stroke: #d1d9e0 }
  .ours { color: #0969da }
  .peer { color: #a5afba }
  .ours, .peer { fill: currentColor }
  polyline.ours, polyline.peer { fill: none; stroke: currentColor; stroke-width: 2 }
  @media (prefers-color-scheme: dark) {
    text { fill: #f0f6fc }
    .quiet { fill: #9198a1 }
    .card { fill: #0d1117; stroke: #3d444d }
    .ours { color: #4493f8 }
    .peer { color: #59636e }
  }
"""


def svg(panels: Mapping[str, Mapping[str, float]]) -> str:
    """Draws CPU µs per request, given by scenario title and then by proxy."""
    shapes = [
        text(MARGIN, 34, "CPU time per request, in µs", "heading"),
        text(
            MARGIN,
            54,
            "Shorter is better. One core each; herdless includes its Redis. Scales differ.",
            "quiet",
        ),
    ]
    titles = list(panels)
    top = _HEADER
    for first in range(0, len(titles), _COLUMNS):
        row = titles[first : first + _COLUMNS]
        for column, title in enumerate(row):
            shapes += _panel(MARGIN + column * _PANEL_WIDTH, top, title, panels[title])
        top += (1 + max(len(panels[title]) for title in row)) * _ROW + _PANEL_GAP
    heading = "CPU time per request of herdless, HAProxy, nginx and Varnish"
    return card(heading, 2 * MARGIN + _COLUMNS * _PANEL_WIDTH, top, shapes)


def card(title: str, width: int, height: int, shapes: Sequence[str]) -> str:
    """A whole SVG file with these shapes on a background."""
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size}>',
        f"<title>{escape(title)}</title>",
        f"<style>{_STYLE}</style>",
        f'<rect class="card" x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="8"/>',
        *shapes,
        "</svg>\n",
    ]
    return "\n".join(lines)


def _panel(left: int, top: int, title: str, cpu_us: Mapping[str, float]) -> list[str]:
    shapes = [text(left, top + 12, title, "strong")]
    bar_left = left + _LABEL_WIDTH
    for row, (name, value) in enumerate(cpu_us.items(), start=1):
        y = top + row * _ROW
        length = ceil(value / max(cpu_us.values()) * _LONGEST_BAR)
        bar, label = ("ours", "plain") if is_ours(name) else ("peer", "quiet")
        shapes += [
            text(left, y + 12, name, label),
            f'<rect class="{bar}" x="{bar_left}" y="{y}" width="{length}" height="15" rx="2"/>',
            text(bar_left + length + 6, y + 12, f"{value:.1f}", label),
        ]
    return shapes


def text(x: int, y: int, words: str, style: str) -> str:
    return f'<text class="{style}" x="{x}" y="{y}">{escape(words)}</text>'
