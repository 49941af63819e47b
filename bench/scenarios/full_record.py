"""The time and memory that `advise` takes, as a traffic recording of the default size fills and overflows.

Responses are small, so that the recording holds as many reads as it can. Routes and writes are many, since
the learning compares each route that is read with each that is written.
"""

import json
import random
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler

from bench import client, herdless
from bench.application import Application, send_json
from bench.proxy import Setup
from bench.replay import popular
from bench.report import Report
from bench.rig import Rig
from bench.server import MIB
from bench.verify import InvalidRunError

_KINDS = 40
_ITEMS = 200
_PAGE_SIZE = 5
_WRITE_SHARE = 0.05
_STEP = 10_000
_MOST_REQUESTS = 300_000
_MOST_IN_TRANSIT = 2


class _Handler(BaseHTTPRequestHandler):
    """Items of several kinds. A write changes its item, that item's page, and its parent of the next kind."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: Application[tuple[int, int]]

    def do_GET(self) -> None:
        kind, item = self._target()
        if "?" in self.path:
            send_json(self, [self._item(kind, item * _PAGE_SIZE + row) for row in range(_PAGE_SIZE)])
        else:
            send_json(self, self._item(kind, item))

    def do_PUT(self) -> None:
        kind, item = self._target()
        self.server.revisions.update([(kind, item), (kind + 1, _parent(item))])
        send_json(self, self._item(kind, item))

    def do_POST(self) -> None:
        self.do_PUT()

    def log_message(self, *_: object) -> None:
        pass

    def _target(self) -> tuple[int, int]:
        kind, item = self.path.removeprefix("/kind").replace("?page=", "/").split("/")
        return int(kind), int(item)

    def _item(self, kind: int, item: int) -> object:
        return {"id": item, "parent_id": _parent(item), "text": f"take {self.server.revisions[kind, item]}"}


def full_record(rig: Rig) -> Report:
    paths = [f"/kind{kind}{rest}" for kind in range(_KINDS) for rest in ("", "/{id}")]
    routes = "[defaults]\nshadow = true\n" + "".join(f'[[route]]\npath = "{path}"\n' for path in paths)
    rows, dice, reads = [["reads", "writes", "purges", "seconds", "peak resident, MiB"]], random.Random(1), 0
    with closing(Application[tuple[int, int]](_Handler)) as origin:
        proxy = herdless.start(rig, Setup(origin.server_port), None, routes=routes)
        for sent in range(_STEP, _MOST_REQUESTS, _STEP):
            reads += _send_requests(proxy.port, dice)
            began = time.monotonic()
            response = client.ask(proxy.admin_port, client.request("/advice"))
            seconds, advice = time.monotonic() - began, json.loads(response.body)
            counts = [reads, sent - reads, sum(len(write["purges"]) for write in advice["writes"])]
            peak = proxy.server.peak_resident_bytes() / MIB
            rows.append([*(f"{count:,}" for count in counts), f"{seconds:.2f}", f"{peak:.0f}"])
            # A recording that has overflowed only estimates its reads. A few may still be on their way to it.
            if not 0 <= reads - advice["requests"] <= _MOST_IN_TRANSIT:
                return Report(rows, ["The recording overflowed before the last row."])
    raise InvalidRunError(f"{_MOST_REQUESTS:,} requests did not fill the recording")


def _parent(item: int) -> int:
    return item * 7 % _ITEMS


def _send_requests(port: int, dice: random.Random) -> int:
    """Returns how many were reads."""
    reads = 0
    with closing(client.Connection(port)) as connection:
        for _ in range(_STEP):
            kind, item = dice.randrange(_KINDS), popular(dice, _ITEMS)
            method = dice.choice(["PUT", "POST"]) if dice.random() < _WRITE_SHARE else "GET"
            is_page = method == "GET" and dice.randrange(4) == 0
            url = f"/kind{kind}?page={item // _PAGE_SIZE}" if is_page else f"/kind{kind}/{item}"
            connection.ask(client.request(url, method=method))
            reads += method == "GET"
    return reads
