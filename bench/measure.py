"""Rounds, medians, and the cost of a request that the origin confirms was a hit, a fill or a pass."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from bench import wrk
from bench.origin import Origin
from bench.proxy import Proxy
from bench.verify import require

Subject = TypeVar("Subject")
Sample = TypeVar("Sample")


@dataclass(frozen=True)
class Cost:
    cpu_us: float
    p99_ms: float


def alternate(
    subjects: Sequence[Subject], rounds: int, sample: Callable[[Subject], Sample]
) -> list[list[Sample]]:
    """Each subject's samples. They take turns, a different one first each round, so drift hits all alike."""
    samples: list[list[Sample]] = [[] for _ in subjects]
    for shift in range(rounds):
        for turn in range(len(subjects)):
            index = (shift + turn) % len(subjects)
            samples[index].append(sample(subjects[index]))
    return samples


def median_cost(costs: Sequence[Cost]) -> Cost:
    return Cost(median(cost.cpu_us for cost in costs), median(cost.p99_ms for cost in costs))


def percentile(values: Iterable[float], share: float) -> float:
    ordered = sorted(values)
    return ordered[min(int(len(ordered) * share), len(ordered) - 1)]


def hits(origin: Origin, proxy: Proxy, load: wrk.Load) -> Cost:
    """One second of requests for keys that are cached."""
    with origin.expecting(0, f"hits on {proxy.name}"):
        return _cost(proxy, lambda: wrk.at_random(proxy.port, load))


def fills(origin: Origin, proxy: Proxy, load: wrk.Load) -> Cost:
    """One request for each key, none of which is cached."""
    with origin.expecting(len(load.keys), f"misses on {proxy.name}"):
        return _cost(proxy, lambda: wrk.once(proxy.port, load))


def passes(origin: Origin, proxy: Proxy, load: wrk.Load) -> Cost:
    """One second of requests that must all reach the origin."""

    def drive() -> wrk.Totals:
        before = origin.calls()
        totals = wrk.at_random(proxy.port, load)
        require(origin.calls() - before >= totals.requests, f"{proxy.name} did not pass every request on")
        return totals

    return _cost(proxy, drive)


def _cost(proxy: Proxy, drive: Callable[[], wrk.Totals]) -> Cost:
    before = proxy.cpu_seconds()
    totals = drive()
    return Cost((proxy.cpu_seconds() - before) / totals.requests * 1e6, totals.p99_ms)
