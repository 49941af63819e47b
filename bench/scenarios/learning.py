"""Learned refresh against a fixed one: origin calls at the same share of wrong responses.

Every setting is a route of one instance, and all routes get the same reads of the same items. Half of the
items change at random, at rates that span three orders of magnitude. The other half never change.
"""

import math
import random
from itertools import pairwise

from bench import herdless
from bench.changing import Replay, poisson
from bench.proxy import Setup
from bench.report import Curve, Report
from bench.rig import Rig
from bench.verify import require

_CHANGING = 31
_SHORTEST_GAP, _LONGEST_GAP = 0.5, 500
_READS_A_SECOND = 20
_WARM_UP_SECONDS, _MEASURED_SECONDS = 60, 120
_FIXED_MS = (150, 300, 600, 1200, 2400)
_LEARNED_FROM_MS = (25, 50, 100, 200)
# The items of each population, and the most that it may need of a fixed refresh's calls.
_POPULATIONS = {"all change": (range(_CHANGING), 0.70), "half never change": (range(2 * _CHANGING), 0.45)}


def learning(rig: Rig) -> Report:
    rng, seconds = random.Random(1), _WARM_UP_SECONDS + _MEASURED_SECONDS
    span = _LONGEST_GAP / _SHORTEST_GAP
    gaps = [_SHORTEST_GAP * span ** (item / (_CHANGING - 1)) for item in range(_CHANGING)]
    changes = [list(poisson(rng, gap, seconds)) for gap in gaps + [math.inf] * _CHANGING]
    moments = poisson(rng, 1 / (_READS_A_SECOND * len(changes)), seconds)

    fixed = {f"fixed-{ms}": f'"{ms}ms"' for ms in _FIXED_MS}
    learned = {f"learned-{ms}": f'{{ min = "{ms}ms", max = "1h" }}' for ms in _LEARNED_FROM_MS}
    settings = fixed | learned
    routes = "".join(f'[[route]]\npath = "/{name}/{{id}}"\nrefresh = {settings[name]}\n' for name in settings)
    replay = Replay(dict.fromkeys(settings, changes), _WARM_UP_SECONDS)
    proxy = herdless.start(rig, Setup(replay.origin_port), None, more=routes)
    replay.run(proxy.port, ((at, rng.randrange(len(changes))) for at in moments))

    rows = [["items", "refresh", "wrong", "calls per 100 reads", "fixed, as wrong", "ratio"]]
    curves, notes = {}, []
    for population, (items, limit) in _POPULATIONS.items():
        totals = {name: replay.total(name, items) for name in settings}
        points = {name: (100 * t.wrong_share, 100 * (1 - t.hit_ratio)) for name, t in totals.items()}
        baseline = [points[name] for name in fixed]
        curves[population] = {"fixed": baseline, "learned": [points[name] for name in learned]}
        ratios = []
        for name, (wrong, calls) in points.items():
            comparison = ["", ""]
            if name in learned:
                ratios.append(calls / (fixed_calls := _calls_at(baseline, wrong)))
                comparison = [f"{fixed_calls:.2f}", f"{ratios[-1]:.2f}"]
            rows.append([population, settings[name], f"{wrong:.2f}%", f"{calls:.2f}", *comparison])
        notes.append(f"Worst ratio when {population}: {max(ratios):.2f}. The aim is {limit:.2f} or less.")
    return Report(rows, notes, curves=curves)


def _calls_at(curve: Curve, wrong: float) -> float:
    """Interpolates on logarithmic axes, where the curve is nearly straight."""
    spans = [pair for pair in pairwise(curve) if pair[0][0] <= wrong <= pair[1][0]]
    require(bool(spans), f"no fixed refresh came near {wrong:.2f}% wrong responses")
    (left, high), (right, low) = spans[0]
    return high * math.pow(low / high, math.log(wrong / left) / math.log(right / left))
