"""Does advice hold? Traffic is shadowed, and then new traffic of the same shape meets the advised config."""

import json
import math
import random
from collections.abc import Callable

from bench import client, herdless
from bench.changing import Replay, poisson
from bench.proxy import Setup
from bench.report import Report
from bench.rig import Rig
from bench.verify import require

_ITEMS = 100
_READS_A_SECOND = 300
_SECONDS = 40
_TARGET = 0.01
_MOST_MISPREDICTED = 0.05


def _bursty(rng: random.Random, _item: int) -> list[float]:
    """Ten times the steady rate in one second out of ten, and no change in between."""
    return [at for at in poisson(rng, 3, _SECONDS) if 4 <= at % 10 < 5]


_SHAPES: dict[str, Callable[[random.Random, int], list[float]]] = {
    "steady": lambda rng, _: list(poisson(rng, 30, _SECONDS)),
    "bursty": _bursty,
    "mostly-still": lambda rng, item: list(poisson(rng, 10 if item % 10 == 3 else math.inf, _SECONDS)),
}


def advice(rig: Rig) -> Report:
    _, shadowing = _replay(rig, 1, "[defaults]\nshadow = true")
    advised = json.loads(client.ask(shadowing.admin_port, client.request(f"/advice?wrong={_TARGET}")).body)
    replay, _ = _replay(rig, 2, advised["toml"])

    rows = [["", "advised refresh", "hits predicted", "hits", "wrong predicted", "wrong"]]
    for shape in _SHAPES:
        route = next(route for route in advised["routes"] if route["path"] == f"/{shape}/{{id}}")
        require(route["verdict"] == "cache", f"the verdict on {shape} was {route['verdict']}")
        got = replay.total(shape, range(_ITEMS))
        hits = [f"{share:.1%}" for share in (route["hit_ratio"], got.hit_ratio)]
        wrong = [f"{share:.2%}" for share in (route["wrong"], got.wrong_share)]
        rows.append([shape, f"{route['refresh_seconds']} s", *hits, *wrong])
        is_close = abs(route["hit_ratio"] - got.hit_ratio) <= _MOST_MISPREDICTED
        require(is_close and got.wrong_share <= 2 * _TARGET, f"the advice did not hold:\n{Report(rows)}")
    return Report(rows)


def _replay(rig: Rig, seed: int, config: str) -> tuple[Replay, herdless.Herdless]:
    rng = random.Random(seed)
    replay = Replay(
        {name: [shape(rng, item) for item in range(_ITEMS)] for name, shape in _SHAPES.items()}, 0
    )
    proxy = herdless.start(rig, Setup(replay.origin_port), None, routes=config)
    # The lower of two draws, so that the first items are the most popular.
    moments = poisson(rng, 1 / _READS_A_SECOND, _SECONDS)
    replay.run(proxy.port, ((at, min(rng.randrange(_ITEMS), rng.randrange(_ITEMS))) for at in moments))
    return replay, proxy
