"""What a purge costs whoever sends it, and what a full purge log costs a hit."""

import time
from contextlib import closing
from statistics import median

from bench import client, herdless, measure, wrk
from bench.origin import Origin
from bench.proxy import Setup
from bench.report import Report
from bench.rig import Rig
from bench.verify import require

_SIZES = (100, 100_000)
_LOG_MARKERS = 100_000
# Each round fills 200,000 entries anew, so there are fewer than elsewhere.
_MOST_ROUNDS = 3
_ROUTE = """
    [[route]]
    path = "/small/{group}/{id}"
    tags = ["group:{group}"]
"""


def purge_latency(rig: Rig) -> Report:
    origin = Origin(rig)
    rows = [["", *(f"{size:,} entries, ms" for size in _SIZES)]]
    for by in ("tag", "prefix"):
        rounds = [_purge_round(rig, origin, by) for _ in range(min(rig.options.rounds, _MOST_ROUNDS))]
        rows.append([f"by {by}", *(f"{median(times):.2f}" for times in zip(*rounds, strict=True))])
    return Report(
        rows, ["Entries are in memory and in Redis. After each purge, 100 of them are seen to miss."]
    )


def purge_log(rig: Rig) -> Report:
    origin = Origin(rig)
    load = wrk.Load(client.request(f"/small/kept/{wrk.NUMBER}"), range(1000))
    empty, full = pair = [_start(rig, origin), _start(rig, origin)]
    for proxy in pair:
        measure.fills(origin, proxy, load)

    # The entries are older than every marker, so their age alone cannot clear them.
    half = range(_LOG_MARKERS // 2)
    wrk.once(full.admin_port, wrk.Load(herdless.purge_request("tag", f"group:{wrk.NUMBER}"), half))
    wrk.once(full.admin_port, wrk.Load(herdless.purge_request("prefix", f"/small/{wrk.NUMBER}/"), half))

    samples = measure.alternate(pair, rig.options.rounds, lambda proxy: measure.hits(origin, proxy, load))
    rows = [["markers in the log", "hit CPU µs", "p99 ms"]]
    for proxy, costs in zip((empty, full), samples, strict=True):
        proxy.require_steady_redis()
        cost = measure.median_cost(costs)
        rows.append(
            [f"{proxy.stats()['purge_log']['markers']:,}", f"{cost.cpu_us:.2f}", f"{cost.p99_ms:.2f}"]
        )
    return Report(rows)


def _start(rig: Rig, origin: Origin) -> herdless.Herdless:
    return herdless.start(rig, Setup(origin.port), herdless.start_redis(rig), more=_ROUTE)


def _purge_round(rig: Rig, origin: Origin, by: str) -> list[float]:
    """The time to purge a group of each size, on an instance with no earlier purge to sweep up after."""
    with Rig(rig.options) as own:
        proxy = _start(own, origin)
        loads = [wrk.Load(client.request(f"/small/{size}/{wrk.NUMBER}"), range(size)) for size in _SIZES]
        for load in loads:
            measure.fills(origin, proxy, load)
        require(proxy.stats()["memory"]["entries"] == sum(_SIZES), "not every entry to purge is in memory")

        times_ms = []
        with closing(client.Connection(proxy.admin_port)) as admin:
            admin.ask(herdless.purge_request(by, "/nothing/"))  # The first purge may have a script to load.
            for size in _SIZES:
                request = herdless.purge_request(by, f"group:{size}" if by == "tag" else f"/small/{size}/")
                sent_ns = time.time_ns()
                times_ms.append((admin.ask(request).arrived_ns - sent_ns) / 1e6)
        for load in loads:
            measure.fills(origin, proxy, wrk.Load(load.request, load.keys[-100:]))
        proxy.require_steady_redis()
        return times_ms
