"""An application that reads from a lagging PostgreSQL standby: how long old content outlasts a write."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bench import client, herdless
from bench.postgres import Postgres, Session
from bench.proxy import Setup
from bench.report import Report
from bench.rig import Rig
from bench.server import HOST

INSTANCES = 2
_ROWS = 10
_WRITE_EVERY_SECONDS = 0.1
_READ_FOR_SECONDS = 8
_CASES = ((0.2, "0"), (0.2, None), (3.0, None), (3.0, '"4s"'))
"""The standby's lag in seconds, and `settle` unless it is the default."""


def standby(rig: Rig) -> Report:
    primary = Postgres(rig)
    primary.run("postgres", f"CREATE TABLE item AS SELECT id, 0 version FROM generate_series(1, {_ROWS}) id")
    rows = [["lag", "settle", "old content for, s", "fetches for each write"]]
    for lag, settle in _CASES:
        with Rig(rig.options) as own:
            replica = Postgres(own, standby_of=primary, apply_delay=lag)
            with _application(primary, replica) as (port, fetches):
                redis, more = herdless.start_redis(own), f"settle = {settle}" if settle else ""
                setup = Setup(port, fresh_seconds=3600)
                fleet = [herdless.start(own, setup, redis, more=more) for _ in range(INSTANCES)]
                with client.connections([instance.port for instance in fleet]) as connections:
                    longest = _longest_old(connections)
        shown = f"{longest:.2f}" if longest is not None else "until refresh"
        label = (settle or "default").strip('"')
        rows.append([f"{lag} s", label, shown, f"{(len(fetches) - _ROWS) / _ROWS:.1f}"])
    return Report(rows, ["From a write's response until the last old response, on either instance."])


def _longest_old(fleet: Sequence[client.Connection]) -> float | None:
    """Writes each row once, and keeps reading them all. `None` if a row is still old in the end."""
    written: dict[int, tuple[bytes, float]] = {}
    longest, is_old, began = 0.0, False, time.monotonic()
    while (elapsed := time.monotonic() - began) < _READ_FOR_SECONDS:
        is_old = False
        for row in range(1, _ROWS + 1):
            for instance in fleet:
                body = instance.ask(client.request(f"/items/{row}")).body
                if row in written and body != written[row][0]:
                    longest, is_old = max(longest, time.monotonic() - written[row][1]), True
        if (row := len(written) + 1) <= _ROWS and elapsed > row * _WRITE_EVERY_SECONDS:
            version = fleet[row % len(fleet)].ask(client.request(f"/items/{row}", method="PUT")).body
            written[row] = version, time.monotonic()
        time.sleep(0.005)
    return None if is_old else longest


@contextmanager
def _application(primary: Postgres, replica: Postgres) -> Iterator[tuple[int, list[int]]]:
    """Writes to the primary and reads from the replica. Gives its port, and the rows that it has read."""
    fetches: list[int] = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = -1

        def do_GET(self) -> None:
            fetches.append(self._row())
            self._respond(reader, f"SELECT version FROM item WHERE id = {self._row()}")

        def do_PUT(self) -> None:
            change = f"UPDATE item SET version = version + 1 WHERE id = {self._row()} RETURNING version"
            self._respond(writer, change)

        def log_message(self, *_: object, **__: object) -> None:
            pass

        def _row(self) -> int:
            return int(self.path.rpartition("/")[2])

        def _respond(self, session: Session, statement: str) -> None:
            body = session.ask(statement).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    # The client asks one thing at a time, so two threads never use a session at once.
    with (
        primary.session("postgres") as writer,
        replica.session("postgres") as reader,
        ThreadingHTTPServer((HOST, 0), Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port, fetches
        finally:
            server.shutdown()
