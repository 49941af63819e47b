"""What reading a large JSON body costs, and how time and memory grow with bodies, routes and users."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from bench import client, files, herdless, measure, wrk
from bench.herdless import Herdless
from bench.proxy import Setup
from bench.report import Report, mib
from bench.rig import Rig
from bench.server import MIB
from bench.verify import require

LIST_MIB = 7
_TAGS = 'tags = ["product:{$[*].id}"]'
_ROWS = {"products": files.product_row, "bare-ids": files.bare_row}
_ROUTES = 2000
_USERS = 200
_MOST_GROWTH = 15
"""For ten times the input. Growth in proportion measures about 10, and growth as a square about 100."""


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    peak_bytes: float


def json_tags(rig: Rig) -> Report:
    port = files.start(rig, {name: files.listed(LIST_MIB * MIB, row) for name, row in _ROWS.items()})
    rows, extras = [["a miss on a list of", "CPU ms, no tags", "CPU ms, tagged", "extra memory"]], []
    for name in _ROWS:
        plain, tagged = _medians(rig, [_trial(rig, port, settings, _miss(name)) for settings in ("", _TAGS)])
        extras.append(tagged.peak_bytes - plain.peak_bytes)
        rows.append([name, *(f"{cost.cpu_seconds * 1000:.1f}" for cost in (plain, tagged)), mib(extras[-1])])
    report = Report(rows)
    require(max(extras) <= 2 * LIST_MIB * MIB, f"reading a list took over twice its size:\n{report}")
    return report


def growth(rig: Rig) -> Report:
    lists = {
        f"list-{scale}": files.listed(scale * LIST_MIB * MIB // 10, files.product_row) for scale in (1, 10)
    }
    port = files.start(rig, {**lists, "page": b"{}"})
    by_claims = f'key.claims = ["tenant"]\n{files.LOOKUP}'
    inputs: dict[str, Callable[[int], Callable[[], Cost]]] = {
        f"a tagged body of {LIST_MIB / 10} MiB": lambda scale: _trial(
            rig, port, _TAGS, _miss(f"list-{scale}")
        ),
        f"{_ROUTES:,} routes, each used, and a scrape": lambda scale: _trial(
            rig, port, _routes(scale * _ROUTES), _use_routes(scale * _ROUTES)
        ),
        f"{_USERS} users with lookups of 95 KB": lambda scale: _trial(
            rig, port, by_claims, _log_in(scale * _USERS)
        ),
    }
    rows, ratios = [["", "CPU ms", "at 10 times", "ratio", "memory", "at 10 times", "ratio"]], []
    for name, at_scale in inputs.items():
        usual, tenfold, idle = _medians(
            rig, [at_scale(1), at_scale(10), _trial(rig, port, "", lambda _: None)]
        )
        cpu = [cost.cpu_seconds - idle.cpu_seconds for cost in (usual, tenfold)]
        memory = [cost.peak_bytes - idle.peak_bytes for cost in (usual, tenfold)]
        ratios += [cpu[1] / cpu[0], memory[1] / memory[0]]
        times = [f"{seconds * 1000:.1f}" for seconds in cpu]
        rows.append([name, *times, f"{ratios[-2]:.1f}", *map(mib, memory), f"{ratios[-1]:.1f}"])
    report = Report(rows, ["From the start of the process, less what an idle one takes."])
    require(max(ratios) <= _MOST_GROWTH, f"a cost grows faster than its input:\n{report}")
    return report


def _trial(rig: Rig, origin_port: int, settings: str, load: Callable[[Herdless], None]) -> Callable[[], Cost]:
    """Each call starts a new instance, since a process's peak memory cannot be reset."""

    def run() -> Cost:
        proxy = herdless.start(rig, Setup(origin_port), None, more=settings)
        load(proxy)
        cost = Cost(proxy.cpu_seconds(), proxy.server.peak_resident_bytes())
        proxy.server.stop()
        return cost

    return run


def _medians(rig: Rig, trials: list[Callable[[], Cost]]) -> list[Cost]:
    return [
        Cost(median(cost.cpu_seconds for cost in costs), median(cost.peak_bytes for cost in costs))
        for costs in measure.alternate(trials, rig.options.rounds, lambda trial: trial())
    ]


def _miss(name: str) -> Callable[[Herdless], None]:
    def load(proxy: Herdless) -> None:
        wrk.once(proxy.port, wrk.Load(client.request(f"/{name}/{wrk.NUMBER}"), range(1), connections=1))
        require(proxy.stats()["memory"]["entries"] == 1, f"the list {name} was not stored")

    return load


def _routes(count: int) -> str:
    return "".join(f'[[route]]\npath = "/page/{wrk.number(key)}"\n' for key in range(count))


def _use_routes(count: int) -> Callable[[Herdless], None]:
    def load(proxy: Herdless) -> None:
        wrk.once(proxy.port, wrk.Load(client.request(f"/page/{wrk.NUMBER}"), range(count)))
        client.ask(proxy.admin_port, client.request("/metrics"))

    return load


def _log_in(count: int) -> Callable[[Herdless], None]:
    def load(proxy: Herdless) -> None:
        request = client.request("/page/", headers={"Authorization": f"Bearer user-{wrk.NUMBER}"})
        wrk.once(proxy.port, wrk.Load(request, range(count)))
        passes = sum(
            route["outcomes"]["pass"] for route in proxy.stats()["routes"] if route["route"] == "(default)"
        )
        require(passes == 0, f"{passes} users were not logged in")

    return load
