"""herdless writes its own purge rules from shadowed traffic: how many origin calls, and how many are wrong?

Every cache then gets the same new requests at the same pace, over two instances. A response is wrong if it
is older than a write that had returned before it was asked for. The fewest calls that avoid this are one
for each revision of a URL that somebody reads.
"""

import json
import random
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from bench import client, forum, herdless, nginx
from bench.forum import Forum
from bench.proxy import Setup
from bench.replay import CLIENTS, Ledger, Visit, popular, replay
from bench.report import Report
from bench.rig import Rig
from bench.server import HOST

RATE = 500
_SHADOW_SECONDS = 45
_SECONDS = 20
_WRITE_SHARE = 0.02
_INSTANCES = 2
_NGINX_LIFETIMES = ("1s", "5s", "60s")
_PURGE_EVERYTHING = '[defaults]\nrefresh = "1h"\ninvalidates = { prefixes = ["/"] }'


@dataclass(frozen=True)
class _Visit(Visit):
    body: str


def rules(rig: Rig) -> Report:
    advice = _advice(rig)
    fleets: dict[str, Callable[[Rig, int], list[int]]] = {
        "herdless, advised": partial(_start_herdless, advice["toml"]),
        "herdless, purging everything": partial(_start_herdless, _PURGE_EVERYTHING),
    }
    fleets |= {f"nginx, {lifetime}": partial(_start_nginx, lifetime) for lifetime in _NGINX_LIFETIMES}
    visits = _plan(2, _SECONDS)
    rows = [["", "origin calls", "times the fewest", "wrong responses", "of reads"]]
    for name, start in fleets.items():
        with Rig(rig.options) as own, closing(Forum()) as origin:
            ledger = replay(visits, start(own, origin.server_port), _send)
        rows.append(ledger.row(name, origin.reads))
    purges = [purge["changes"] > 0 for write in advice["writes"] for purge in write["purges"]]
    return Report(rows, [f"The advice has {sum(purges)} purges seen, and {purges.count(False)} in doubt."])


def _advice(rig: Rig) -> Any:  # noqa: ANN401 (JSON)
    """From a fleet in shadow mode that has no routes."""
    with Rig(rig.options) as own, closing(Forum()) as origin:
        fleet = _fleet("[defaults]\nshadow = true", own, origin.server_port)
        replay(_plan(1, _SHADOW_SECONDS), [instance.port for instance in fleet], _send)
        return json.loads(client.ask(fleet[0].admin_port, client.request("/advice")).body)


def _plan(seed: int, seconds: int) -> list[_Visit]:
    """Reads and writes both follow Zipf's law."""
    dice = random.Random(seed)

    def visit(number: int) -> _Visit:
        topic = dice.randrange(forum.BOARDS) * forum.TOPICS_EACH + popular(dice, forum.TOPICS_EACH)
        page, user = f"/topics/{topic}", f"/users/{popular(dice, forum.USERS)}"
        if dice.random() < _WRITE_SHARE:
            writes = [
                ("POST", "/replies", json.dumps({"topic_id": topic})),
                ("POST", f"{page}/votes", "{}"),
                ("PATCH", page, "{}"),
                ("PATCH", user, "{}"),
            ]
            method, url, body = dice.choices(writes, [4, 3, 2, 1])[0]
        else:
            urls = [page, f"{page}/replies", forum.page_of(topic), user]
            method, url, body = "GET", dice.choices(urls, [4, 3, 2, 1])[0], ""
        return _Visit(number / RATE, dice.randrange(_INSTANCES), method, url, body)

    return [visit(number) for number in range(RATE * seconds)]


def _send(connection: client.Connection, visit: _Visit, ledger: Ledger) -> None:
    known = ledger.written[visit.url]
    response = connection.ask(client.request(visit.url, method=visit.method, body=visit.body))
    if visit.method != "GET":
        with ledger.writing:
            ledger.written.update(forum.changed_by(visit.url, visit.body))
        return
    ledger.revisions_read.add((visit.url, known))
    ledger.verdicts.append(int(json.loads(response.body)["revision"].removeprefix("no. ")) >= known)


def _fleet(routes: str, rig: Rig, origin_port: int) -> list[herdless.Herdless]:
    redis = herdless.start_redis(rig)
    return [herdless.start(rig, Setup(origin_port), redis, routes=routes) for _ in range(_INSTANCES)]


def _start_herdless(routes: str, rig: Rig, origin_port: int) -> list[int]:
    return [instance.port for instance in _fleet(routes, rig, origin_port)]


def _start_nginx(lifetime: str, rig: Rig, origin_port: int) -> list[int]:
    ports = [rig.port() for _ in range(_INSTANCES)]
    for port in ports:
        http = f"""
            proxy_cache_path {rig.memory_scratch}/{port}-cache keys_zone=store:8m use_temp_path=off;
            upstream origin {{
                server {HOST}:{origin_port};
                keepalive {CLIENTS};
            }}
            server {{
                listen {HOST}:{port};
                location / {{
                    proxy_pass http://origin;
                    proxy_http_version 1.1;
                    proxy_set_header Connection "";
                    proxy_cache store;
                    proxy_cache_use_stale updating;
                    proxy_cache_valid {lifetime};
                    proxy_cache_lock on;
                }}
            }}
        """
        nginx.start(rig, port, http)
    return ports
