"""CPU time per request beside the peers, each proxy driven as fast as it goes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

from bench import client, herdless, measure, peers, wrk
from bench.measure import Cost
from bench.origin import LARGE_BYTES, Origin
from bench.proxy import Proxy, Setup
from bench.report import Report, ratios
from bench.rig import Rig

_MISSES_PER_ROUND = 8000
_BROWSER_HEADERS = {
    "Connection": "keep-alive",
    "sec-ch-ua-platform": '"Windows"',
    "User-Agent": (
        "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) "
        "Chrome/131.0.0.0 Safari/537.36"
    ),
    "sec-ch-ua": '"Google Chrome";v="131", "Chromium";v="131", "Not_A Brand";v="24"',
    "sec-ch-ua-mobile": "?0",
    "Accept": "application/json, text/plain, */*",
    "Sec-Fetch-Site": "same-origin",
    "Sec-Fetch-Mode": "cors",
    "Sec-Fetch-Dest": "empty",
    "Referer": "https://shop.example/catalogue/kitchen?page=2",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-GB,en;q=0.9,de;q=0.8",
}
_SMALL = client.request(f"/small/{wrk.NUMBER}")


def hit(rig: Rig) -> Report:
    origin = Origin(rig)
    return _compare_hits(rig, origin, _field(rig, Setup(origin.port)), wrk.Load(_SMALL, range(1)))


def large_hit(rig: Rig) -> Report:
    origin = Origin(rig)
    load = wrk.Load(client.request(f"/large/{wrk.NUMBER}"), range(1))
    return _compare_hits(rig, origin, _field(rig, Setup(origin.port, body_bytes=LARGE_BYTES)), load)


def browser_hit(rig: Rig) -> Report:
    origin = Origin(rig)
    load = wrk.Load(client.request(f"/gzip/{wrk.NUMBER}", headers=_BROWSER_HEADERS), range(100_000))
    report = _compare_hits(rig, origin, _field(rig, Setup(origin.port, keys=len(load.keys))), load)
    note = (
        "Nobody compresses per hit: the peers store the origin's gzip, and herdless compresses once itself."
    )
    return replace(report, notes=[*report.notes, note])


def redis_hit(rig: Rig) -> Report:
    origin = Origin(rig)
    load = wrk.Load(_SMALL, range(1000))
    setup = Setup(origin.port, keys=len(load.keys))
    ours = herdless.start(rig, replace(setup, cache_mib=0), herdless.start_redis(rig))
    report = _compare_hits(rig, origin, [ours, *peers.start_all(rig, setup)], load)
    note = "herdless has no memory tier here. The peers have no shared one, and answer from their own memory."
    return replace(report, notes=[*report.notes, note])


def miss(rig: Rig) -> Report:
    origin = Origin(rig)
    setup = Setup(origin.port, keys=_MISSES_PER_ROUND * rig.options.rounds)
    field = [
        herdless.start(rig, setup, None, name="herdless, no Redis"),
        herdless.start(rig, setup, herdless.start_redis(rig)),
        *peers.start_all(rig, setup),
    ]
    firsts = count(step=_MISSES_PER_ROUND)

    def sample(proxy: Proxy) -> Cost:
        first = next(firsts)
        cost = measure.fills(origin, proxy, wrk.Load(_SMALL, range(first, first + _MISSES_PER_ROUND)))
        with origin.expecting(0, f"asking {proxy.name} again for what it had missed"):
            wrk.once(proxy.port, wrk.Load(_SMALL, range(first, first + _MISSES_PER_ROUND)))
        return cost

    return _compare(rig, field, _SMALL, sample)


def pass_through(rig: Rig) -> Report:
    origin = Origin(rig)
    load = wrk.Load(_SMALL, range(1))
    field = _field(rig, Setup(origin.port, cache=False))
    return _compare(rig, field, load.request, lambda proxy: measure.passes(origin, proxy, load))


def _field(rig: Rig, setup: Setup) -> list[Proxy]:
    return [herdless.start(rig, setup, herdless.start_redis(rig)), *peers.start_all(rig, setup)]


def _compare_hits(rig: Rig, origin: Origin, field: Sequence[Proxy], load: wrk.Load) -> Report:
    for proxy in field:
        measure.fills(origin, proxy, load)
        # A first hit may do work that later ones do not, such as compressing.
        wrk.once(proxy.port, load)
    return _compare(rig, field, load.request, lambda proxy: measure.hits(origin, proxy, load))


def _compare(rig: Rig, field: Sequence[Proxy], request: str, sample: Callable[[Proxy], Cost]) -> Report:
    rows = [["", "CPU µs/request", "range", "p99 ms", "body"]]
    cpu_us = {}
    for proxy, costs in zip(field, measure.alternate(field, rig.options.rounds, sample), strict=True):
        if isinstance(proxy, herdless.Herdless) and proxy.redis:
            proxy.require_steady_redis()
        typical = measure.median_cost(costs)
        cpu_us[proxy.name] = typical.cpu_us
        spread = f"{min(cost.cpu_us for cost in costs):.1f}-{max(cost.cpu_us for cost in costs):.1f}"
        rows.append(
            [proxy.name, f"{typical.cpu_us:.2f}", spread, f"{typical.p99_ms:.2f}", _body(proxy, request)]
        )
    return Report(rows, ratios(cpu_us, "CPU"), cpu_us)


def _body(proxy: Proxy, request: str) -> str:
    answer = client.ask(proxy.port, request.replace(wrk.NUMBER, wrk.number(0)))
    return f"{len(answer.body):,} B {answer.header('content-encoding') or 'plain'}"
