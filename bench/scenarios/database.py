"""Purges from PostgreSQL: how soon a commit reaches a fleet, and what that costs its writers."""

import json
import random
import re
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median

from bench import client, herdless, measure
from bench.herdless import Herdless
from bench.origin import Origin
from bench.postgres import Postgres, Session
from bench.proxy import Setup
from bench.report import Report, mib
from bench.rig import Rig
from bench.server import HOST
from bench.verify import require

INSTANCES = 4
_COMMITS = 500
_WRITES = 1000
_ROWS = 1_000_000
_ROWS_PER_SCALE = 100_000
_PGBENCH_SECONDS = 2
_WRITERS = (1, 16)
_MOST_ROUNDS = 3
_URL = "/small/1"
_TABLE = "pgbench_accounts"
_MODES = {"notify = true": True, "notify = false": False}


def delay(rig: Rig) -> Report:
    postgres, origin = Postgres(rig), Origin(rig)
    postgres.pgbench("postgres", "--initialize")
    rows = [["", "p50 ms", "p99 ms", "longest ms"]]
    for label, notify in _MODES.items():
        database = _copy(postgres, f"notify_{notify}".lower())
        with Rig(rig.options) as own, postgres.session(database) as session:
            fleet = _follow(own, origin.port, postgres, database, INSTANCES, notify=notify)
            with client.connections([instance.port for instance in fleet]) as connections:
                delays = [_commit(session, connections) for _ in range(_COMMITS)]
        rows.append([label, *(f"{measure.percentile(delays, share):.1f}" for share in (0.5, 0.99, 1))])
    return Report(rows, ["From sending an UPDATE until the last instance is seen to have dropped its copy."])


def wait(rig: Rig) -> Report:
    postgres = Postgres(rig)
    postgres.pgbench("postgres", "--initialize")
    with ExitStack() as stack:
        fleets = {}
        for waits in (False, True):
            database = _copy(postgres, f"wait_{waits}".lower())
            port = stack.enter_context(_application(stack.enter_context(postgres.session(database))))
            ports = [each.port for each in _follow(rig, port, postgres, database, INSTANCES, wait=waits)]
            fleets[f"wait = {json.dumps(waits)}"] = stack.enter_context(client.connections(ports))
        # The two fleets take turns, so that both meet the same disturbances.
        rounds = [[_write_and_read(fleet) for fleet in fleets.values()] for _ in range(_WRITES)]
    rows = [["", "p50 ms", "p99 ms", "old reads"]]
    for label, results in zip(fleets, zip(*rounds, strict=True), strict=True):
        times = [f"{measure.percentile((ms for ms, _ in results), share):.1f}" for share in (0.5, 0.99)]
        rows.append([label, *times, f"{sum(is_old for _, is_old in results)} of {_WRITES}"])
    return Report(rows, ["A POST that commits an UPDATE, followed at once by a read on another instance."])


def cost(rig: Rig) -> Report:
    postgres, origin = Postgres(rig), Origin(rig)
    postgres.pgbench("postgres", "--initialize", f"--scale={_ROWS // _ROWS_PER_SCALE}")
    databases = {"no triggers": _copy(postgres, "plain")}
    followers = {}
    for label, notify in _MODES.items():
        databases[label] = _copy(postgres, f"notify_{notify}".lower())
        [followers[label]] = _follow(rig, origin.port, postgres, databases[label], 1, notify=notify)

    rows = [[label] for label in databases]
    for writers in _WRITERS:
        rounds, sample = min(rig.options.rounds, _MOST_ROUNDS), partial(_rate, postgres, writers)
        for row, rates in zip(rows, measure.alternate([*databases.values()], rounds, sample), strict=True):
            row.append(f"{median(rates):,.0f}")
    for row, (label, database) in zip(rows, databases.items(), strict=True):
        row += _update_every_row(postgres, database, followers.get(label))

    heading = ["", *(f"tx/s, {n} writing" for n in _WRITERS), f"{_ROWS:,} rows, s", "markers", "proxy grew"]
    return Report([heading, *rows], ["pgbench's simple-update, with two tags for each account."])


def _copy(postgres: Postgres, name: str) -> str:
    postgres.run("template1", f"CREATE DATABASE {name} TEMPLATE postgres; CHECKPOINT")
    return name


def _follow(
    rig: Rig, origin_port: int, postgres: Postgres, database: str, size: int, **switches: bool
) -> list[Herdless]:
    """Installs the triggers, and starts a fleet that follows them."""
    switched = "\n".join(f"{name} = {json.dumps(value)}" for name, value in switches.items())
    settings = f"""
        [postgres]
        url = "{postgres.url(database)}"
        {switched}
        tables = {{ {_TABLE} = ["account:{{aid}}", "branch:{{bid}}"] }}

        [[route]]
        path = "/small/{{id}}"
        tags = ["account:{{id}}"]
    """
    command = [str(rig.options.binary), "postgres", "--upstream", "http://unused"]
    command += ["--config", str(rig.write(f"{database}.toml", settings))]
    postgres.run(database, subprocess.check_output(command, text=True))
    redis = herdless.start_redis(rig)
    fleet = [herdless.start(rig, Setup(origin_port), redis, more=settings) for _ in range(size)]
    require(all(each.stats()["postgres"]["state"] == "up" for each in fleet), "PostgreSQL is not followed")
    return fleet


@contextmanager
def _application(session: Session) -> Iterator[int]:
    """An origin on this port. A POST changes an account, and every response has that account's balance."""
    balance = "0"

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(balance)}\r\n\r\n{balance}".encode())

        def do_POST(self) -> None:
            nonlocal balance
            balance = session.ask(
                f"UPDATE {_TABLE} SET abalance = abalance + 1 WHERE aid = 1 RETURNING abalance"
            )
            self.do_GET()

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def _write_and_read(fleet: Sequence[client.Connection]) -> tuple[float, bool]:
    """The milliseconds that a write takes, and whether another instance then serves the old balance."""
    writer, reader = random.sample(fleet, 2)
    reader.ask(client.request(_URL))
    # Without this, writes would keep in step with the instances' polls.
    time.sleep(random.uniform(0, 0.01))
    began = time.time_ns()
    written = writer.ask(client.request("/change", method="POST"))
    return (written.arrived_ns - began) / 1e6, reader.ask(client.request(_URL)).body != written.body


def _commit(session: Session, fleet: Sequence[client.Connection]) -> float:
    """The milliseconds until one change has been purged everywhere."""

    def holding(instances: Sequence[client.Connection]) -> list[client.Connection]:
        return [each for each in instances if _is_hit(each.ask(client.request(_URL)))]

    holding(fleet)
    # Without this, commits would keep in step with the instances' polls.
    time.sleep(random.uniform(0, 0.05))
    waiting = holding(fleet)
    require(len(waiting) == len(fleet), "an entry was purged with no change")
    began = time.monotonic()
    session.ask(f"UPDATE {_TABLE} SET abalance = abalance + 1 WHERE aid = 1 RETURNING aid")
    while waiting := holding(waiting):
        require(time.monotonic() - began < 10, "a change was not purged")
        time.sleep(0.0005)
    return (time.monotonic() - began) * 1000


def _is_hit(answer: client.Answer) -> bool:
    return "detail=memory" in str(answer.header("cache-status"))


def _rate(postgres: Postgres, writers: int, database: str) -> float:
    arguments = ["--builtin=simple-update", "--protocol=prepared", "--no-vacuum"]
    output = postgres.pgbench(database, *arguments, f"--client={writers}", f"--time={_PGBENCH_SECONDS}")
    return float(re.findall(r"tps = ([\d.]+)", output)[0])


def _update_every_row(postgres: Postgres, database: str, follower: Herdless | None) -> list[str]:
    def markers_and_bytes() -> tuple[int, int]:
        if not follower:
            return 0, 0
        # Commits are purged in their order, so once this one is, all are.
        client.ask(follower.port, client.request(_URL))
        postgres.run(database, "SELECT herdless.purge('account:1')")
        follower.server.wait_until(
            lambda: not _is_hit(client.ask(follower.port, client.request(_URL))), "purge"
        )
        return follower.stats()["purge_log"]["markers"], follower.server.resident_bytes()

    postgres.run(database, "CHECKPOINT")
    before, began = markers_and_bytes(), time.monotonic()
    postgres.run(database, f"UPDATE {_TABLE} SET abalance = abalance + 1")
    seconds = time.monotonic() - began
    markers, grown = (after - earlier for earlier, after in zip(before, markers_and_bytes(), strict=True))
    return [f"{seconds:.1f}", *([f"{markers:,}", mib(grown)] if follower else ["-", "-"])]
