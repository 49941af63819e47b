"""Origin calls against wrong responses as an SVG line chart, a panel for each population of items."""

import math
from collections.abc import Mapping

from bench.plot import MARGIN, card, text
from bench.report import Curve

_TOP, _HEIGHT, _BOTTOM = 112, 220, 58
_PANEL_WIDTH, _AXIS_WIDTH, _PLOT_WIDTH = 410, 30, 340
_MOST_TICKS = 6
_TONES = {"fixed": "peer", "learned": "ours"}


def svg(panels: Mapping[str, Mapping[str, Curve]]) -> str:
    """Draws the curves of a fixed and a learned refresh, given by population and then by their name."""
    title = "Origin calls per 100 reads, against wrong responses"
    shapes = [
        text(MARGIN, 34, title, "heading"),
        text(MARGIN, 54, "Lower is better. Each point is one setting of refresh. Scales differ.", "quiet"),
    ]
    for column, (population, curves) in enumerate(panels.items()):
        left = MARGIN + column * _PANEL_WIDTH
        shapes += [text(left, _TOP - 22, population.capitalize(), "strong"), *_panel(left, curves)]
    return card(title, 2 * MARGIN + len(panels) * _PANEL_WIDTH, _TOP + _HEIGHT + _BOTTOM, shapes)


def _panel(left: int, curves: Mapping[str, Curve]) -> list[str]:
    points = [point for curve in curves.values() for point in curve]
    wrongs, calls = (_ticks(max(values)) for values in zip(*points, strict=True))

    def x(wrong: float) -> int:
        return left + _AXIS_WIDTH + round(wrong / wrongs[-1] * _PLOT_WIDTH)

    def y(count: float) -> int:
        return _TOP + round((1 - count / calls[-1]) * _HEIGHT)

    shapes = [text(x(wrongs[-1] / 2) - 44, y(0) + 40, "wrong responses", "quiet")]
    shapes += [text(x(tick) - 8, y(0) + 20, f"{tick}%", "quiet") for tick in wrongs]
    for tick in calls:
        shapes.append(f'<path class="card" d="M{x(0)} {y(tick)}h{_PLOT_WIDTH}"/>')
        shapes.append(text(left, y(tick) + 4, str(tick), "quiet"))
    for name, curve in curves.items():
        places = [(x(wrong), y(count)) for wrong, count in curve]
        line = " ".join(f"{across},{down}" for across, down in places)
        shapes.append(f'<polyline class="{_TONES[name]}" points="{line}"/>')
        shapes += [f'<circle class="{_TONES[name]}" cx="{cx}" cy="{cy}" r="4"/>' for cx, cy in places]
        shapes.append(text(places[-1][0] + 9, places[-1][1] + 4, name, "plain"))
    return shapes


def _ticks(highest: float) -> range:
    """Round numbers from zero to at least `highest`."""
    step = next(step for step in (1, 2, 5, 10, 20) if highest / step <= _MOST_TICKS)
    return range(0, math.ceil(highest / step) * step + 1, step)
