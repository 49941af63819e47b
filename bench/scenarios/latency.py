"""Latency of a hit when every proxy gets the same requests at the same moments."""

import gc
import random
import time
from dataclasses import dataclass
from itertools import accumulate
from statistics import median

from bench import client, herdless, measure, peers
from bench.origin import Origin
from bench.proxy import Proxy, Setup
from bench.report import Report, ratios
from bench.rig import Rig

RATE = 10_000
# The client waits only for a connection that is still busy a whole turn later. By then the proxy has kept
# more than 1% of the round's requests waiting, so a stall cannot hide from the p99.
_CONNECTIONS = 256
_REQUEST = client.request("/small/1")


@dataclass(frozen=True)
class _Round:
    p50_us: float
    p99_us: float
    cpu_us: float
    rate: float


def fixed_rate(rig: Rig) -> Report:
    origin = Origin(rig)
    setup = Setup(origin.port, clients=_CONNECTIONS)
    field = [herdless.start(rig, setup, herdless.start_redis(rig)), *peers.start_all(rig, setup)]
    for proxy in field:
        client.ask(proxy.port, _REQUEST)
    with origin.expecting(0, "hits"):
        samples = measure.alternate(field, rig.options.rounds, _round)

    rows = [["", "p50 µs", "p99 µs", "CPU µs/request", "requests/s"]]
    p99_us = {}
    for proxy, rounds in zip(field, samples, strict=True):
        p99_us[proxy.name] = median(each.p99_us for each in rounds)
        p50_us = median(each.p50_us for each in rounds)
        cpu_us = median(each.cpu_us for each in rounds)
        rate = median(each.rate for each in rounds)
        rows.append(
            [proxy.name, f"{p50_us:.0f}", f"{p99_us[proxy.name]:.0f}", f"{cpu_us:.2f}", f"{rate:,.0f}"]
        )
    return Report(rows, ratios(p99_us, "p99"))


def _round(proxy: Proxy) -> _Round:
    with client.connections([proxy.port] * _CONNECTIONS) as pool:
        for connection in pool:
            connection.ask(_REQUEST)
        cpu_before = proxy.cpu_seconds()
        gc.disable()
        try:
            latencies_us, seconds = _drive(pool)
        finally:
            gc.enable()
        cpu_us = (proxy.cpu_seconds() - cpu_before) / RATE * 1e6
    return _Round(median(latencies_us), measure.percentile(latencies_us, 0.99), cpu_us, RATE / seconds)


def _drive(pool: list[client.Connection]) -> tuple[list[float], float]:
    """Sends a second's worth of Poisson arrivals. Returns their latencies and how long that really took."""
    rng = random.Random(0)
    offsets_ns = list(accumulate(int(rng.expovariate(RATE) * 1e9) for _ in range(RATE)))
    sent_ns: dict[client.Connection, int] = {}
    latencies_us = []
    start_ns = time.time_ns()
    for index, offset_ns in enumerate(offsets_ns):
        connection = pool[index % len(pool)]
        if connection in sent_ns:
            latencies_us.append((connection.receive().arrived_ns - sent_ns[connection]) / 1000)
        # Sleeping is too coarse for gaps of 100 µs.
        while (now_ns := time.time_ns()) < start_ns + offset_ns:
            pass
        sent_ns[connection] = now_ns
        connection.send(_REQUEST)
    seconds = (time.time_ns() - start_ns) / 1e9
    latencies_us += [(connection.receive().arrived_ns - sent) / 1000 for connection, sent in sent_ns.items()]
    return latencies_us, seconds
