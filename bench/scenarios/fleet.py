"""What a write costs a fleet: the wait for the other instances, and Redis's work."""

import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import partial
from statistics import median

from bench import client, herdless, measure, wrk
from bench.origin import Origin
from bench.proxy import Setup
from bench.report import Report
from bench.rig import Rig
from bench.server import HOST, Server
from bench.verify import require

INSTANCES = 4
SIZES = (1, 4, 16)
_WRITE = client.request(f"/small/{wrk.NUMBER}", method="PUT", body="{}")
_KEYS = range(1_000_000)


@dataclass(frozen=True)
class _Work:
    """What Redis has done."""

    cpu_us: float
    scripts: float
    messages: float
    """Calls of PUBLISH: two by each script that appends, and the acknowledgements."""


def write_wait(rig: Rig) -> Report:
    origin = Origin(rig)
    fleets = [
        _start(rig, origin, herdless.start_redis(rig), INSTANCES, waits=waits) for waits in (False, True)
    ]
    rows = [["writers", "p99 ms, purge_wait off", "on", "added", "writes/s, off", "on"]]
    for writers in (1, 16):
        off, on = measure.alternate(fleets, rig.options.rounds, partial(_write, writers=writers))
        p99 = [median(totals.p99_ms for totals in rounds) for rounds in (off, on)]
        rates = [median(totals.requests for totals in rounds) for rounds in (off, on)]
        times = [f"{ms:.2f}" for ms in (*p99, p99[1] - p99[0])]
        rows.append([str(writers), *times, *(f"{rate:,.0f}" for rate in rates)])
    for fleet in fleets:
        _require_steady(fleet)
    return Report(rows, ["Each writer sends its next PUT when the last is answered, all to one instance."])


def write_cost(rig: Rig) -> Report:
    origin = Origin(rig)
    rows = [["instances", "writers", "CPU µs/write", "scripts", "messages", "idle CPU ms/s"]]
    for size in SIZES:
        with Rig(rig.options) as own:
            redis = herdless.start_redis(own)
            fleet = _start(own, origin, redis, size, waits=True)
            idle = _work_per(redis, _idle_second)
            for writers in (1, 16):
                drive = partial(_count_writes, fleet, writers)
                rounds = [astuple(_work_per(redis, drive)) for _ in range(rig.options.rounds)]
                figures = [f"{median(column):.2f}" for column in zip(*rounds, strict=True)]
                rows.append([str(size), str(writers), *figures, f"{idle.cpu_us / 1000:.1f}"])
            _require_steady(fleet)
    return Report(rows, ["The figures per write include the renewals of leases that went on meanwhile."])


def _start(rig: Rig, origin: Origin, redis: Server, size: int, *, waits: bool) -> list[herdless.Herdless]:
    cores = (rig.options.proxy_core, rig.options.load_core)
    setups = [Setup(origin.port, core=cores[index % 2]) for index in range(size)]
    return [herdless.start(rig, setup, redis, purge_wait=waits) for setup in setups]


def _write(fleet: list[herdless.Herdless], writers: int) -> wrk.Totals:
    return wrk.at_random(fleet[0].port, wrk.Load(_WRITE, _KEYS, connections=writers))


def _count_writes(fleet: list[herdless.Herdless], writers: int) -> int:
    return _write(fleet, writers).requests


def _idle_second() -> int:
    time.sleep(1)
    return 1


def _require_steady(fleet: list[herdless.Herdless]) -> None:
    for instance in fleet:
        instance.require_steady_redis()
    require(fleet[0].stats()["purge_log"]["unacknowledged"] == 0, "a write gave up waiting for an instance")


def _work_per(redis: Server, drive: Callable[[], int]) -> _Work:
    """Redis's work while `drive` runs, divided by what that returns."""
    before = astuple(_work(redis))
    count = drive()
    return _Work(*((after - was) / count for after, was in zip(astuple(_work(redis)), before, strict=True)))


def _work(redis: Server) -> _Work:
    command = ["redis-cli", "-h", HOST, "-p", str(redis.port), "INFO", "commandstats"]
    info = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    calls = {name: int(count) for name, count in re.findall(r"cmdstat_(\w+):calls=(\d+)", info)}
    scripts = calls.get("eval", 0) + calls.get("evalsha", 0)
    return _Work(redis.cpu_seconds() * 1e6, scripts, calls.get("publish", 0))
