"""A crowd asks a fleet for one URL: how often is the origin asked, and how soon is everyone answered?

The client sends its requests and sleeps. It reads the answers afterwards, with the kernel's arrival times,
so it neither competes for a core nor adds to a wait. That leaves both cores to the instances.
"""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from statistics import median

from bench import client, herdless, peers
from bench.proxy import Proxy, Setup
from bench.report import Report
from bench.rig import Rig
from bench.slow_origin import FRESH_SECONDS, SlowOrigin

CROWD = 1000
INSTANCES = 4
# nginx's waiters poll every 500 ms, so the rounds answer at different points of that period.
_HOLD_SECONDS = (0.25, 0.40, 0.10)
_LINGER_SECONDS = 0.55


@dataclass(frozen=True)
class _Stampede:
    origin_calls: int
    waits_ms: list[float]


def herd(rig: Rig) -> Report:
    with closing(SlowOrigin()) as origin:
        fleets = _fleets(rig, origin.port)
        cold: list[list[_Stampede]] = [[] for _ in fleets]
        stale: list[list[_Stampede]] = [[] for _ in fleets]
        for turn, hold_seconds in enumerate(_HOLD_SECONDS[: rig.options.rounds]):
            # Each fleet's copy turns stale while the others have their turns.
            for results in (cold, stale):
                for fleet, stampedes in zip(fleets, results, strict=True):
                    stampedes.append(_stampede(origin, fleet, f"/herd/{turn}", hold_seconds))

    rows = [["", "origin calls", "waiters", "median wait ms", "longest wait ms"]]
    for phase, results in (("cold", cold), ("at refresh", stale)):
        rows += [_row(f"{phase}: {fleet[0].name}", each) for fleet, each in zip(fleets, results, strict=True)]
    notes = [
        "Origin calls are those of the worst round. Waits count from the origin's response.",
        "herdless's waiters are those on the instances that did not fetch. A peer's instances all fetch.",
        "With no waiters, each request either got a stale copy at once or made its own origin call.",
    ]
    return Report(rows, notes)


def _fleets(rig: Rig, origin_port: int) -> list[Sequence[Proxy]]:
    cores = (rig.options.proxy_core, rig.options.load_core)
    common = Setup(origin_port, cache_mib=16, fresh_seconds=FRESH_SECONDS, clients=CROWD // INSTANCES)
    setups = [replace(common, core=cores[index % len(cores)]) for index in range(INSTANCES)]
    fleets: list[Sequence[Proxy]] = []
    for name, more in (("herdless", ""), ('herdless, mode = "wait"', 'mode = "wait"')):
        redis = herdless.start_redis(rig)
        fleets.append([herdless.start(rig, setup, redis, name=name, more=more) for setup in setups])
    return [*fleets, *([start(rig, setup) for setup in setups] for start in peers.STARTERS)]


def _stampede(origin: SlowOrigin, fleet: Sequence[Proxy], path: str, hold_seconds: float) -> _Stampede:
    ports = [fleet[index % len(fleet)].port for index in range(CROWD)]
    with client.connections(ports) as crowd:
        time.sleep(0.05)  # Lets the instances accept them all.
        for connection in crowd:
            connection.send(client.request(path))
        calls, answered_ns = origin.serve(hold_seconds, _LINGER_SECONDS)
        answers = [(port, connection.receive()) for port, connection in zip(ports, crowd, strict=True)]
    if calls >= CROWD:
        return _Stampede(calls, [])
    fetched = {port for port, answer in answers if answer.header("x-cache-ttl") in ("None", "Void")}
    waits_ms = [(answer.arrived_ns - answered_ns) / 1e6 for port, answer in answers if port not in fetched]
    return _Stampede(calls, [wait for wait in waits_ms if wait > 0])


def _row(label: str, stampedes: list[_Stampede]) -> list[str]:
    calls = f"{max(each.origin_calls for each in stampedes):,}"
    waiters = median(len(each.waits_ms) for each in stampedes)
    # Where only the requests that fetched were kept waiting, nobody waited for another's fill.
    if waiters <= INSTANCES:
        return [label, calls, "0", "-", "-"]
    waits = [each.waits_ms for each in stampedes if each.waits_ms]
    return [
        label,
        calls,
        f"{waiters:,.0f}",
        f"{median(map(median, waits)):.1f}",
        f"{median(map(max, waits)):.1f}",
    ]
