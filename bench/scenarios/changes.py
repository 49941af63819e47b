"""Logged-in users read and write through two instances: how many origin calls, and how many wrong responses?

Every proxy gets the same requests at the same pace. An answer is wrong if it is another company's, or
older than a write that had returned before it was asked for. The fewest calls that avoid this are one
for each revision of a URL that somebody reads.
"""

import json
import random
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from bench import client, helpdesk, herdless, nginx
from bench.helpdesk import COMPANIES, PAGE_SIZE, TICKETS_EACH, Helpdesk
from bench.proxy import Setup
from bench.replay import CLIENTS, Ledger, Visit, popular, replay
from bench.report import Report
from bench.rig import Rig
from bench.server import HOST

RATE = 1000
_SECONDS = 20
_WRITE_SHARE = 0.01
_USERS = 500
_INSTANCES = 2
_NGINX_LIFETIMES = ("1s", "5s", "60s")
_SETTINGS = f"""
    key = {{ claims = ["company"] }}

    [session]
    jwt = {{ secret = "{helpdesk.JWT_SECRET}" }}

    [[route]]
    path = "/tickets"
    tags = ["ticket:{{$.tickets[*].id}}"]

    [[route]]
    path = "/tickets/{{id}}"
    invalidates = {{ tags = ["ticket:{{id}}"] }}
"""


@dataclass(frozen=True)
class _Visit(Visit):
    user: int


def changes(rig: Rig) -> Report:
    fleets: dict[str, Callable[[Rig, int], list[int]]] = {"herdless": _start_herdless}
    fleets |= {f"nginx, {lifetime}": partial(_start_nginx, lifetime) for lifetime in _NGINX_LIFETIMES}
    visits, tokens = _plan(), [helpdesk.token(user % COMPANIES, user) for user in range(_USERS)]
    rows = [["", "origin calls", "times the fewest", "wrong responses", "of reads"]]
    for name, start in fleets.items():
        with Rig(rig.options) as own, closing(Helpdesk()) as origin:
            ledger = replay(visits, start(own, origin.server_port), partial(_send, tokens))
        rows.append(ledger.row(name, origin.reads))
    return Report(rows, ["nginx keys on the company through auth_request, whose calls are not counted."])


def _plan() -> list[_Visit]:
    """Half of the reads are of pages. Both kinds follow Zipf's law, and writes fall evenly."""
    dice = random.Random(1)

    def visit(number: int) -> _Visit:
        user, roll = dice.randrange(_USERS), dice.random()
        first = user % COMPANIES * TICKETS_EACH
        if roll < _WRITE_SHARE:
            method, url = "PATCH", f"/tickets/{first + dice.randrange(TICKETS_EACH)}"
        elif dice.random() < 0.5:
            method, url = "GET", f"/tickets/{first + popular(dice, TICKETS_EACH)}"
        else:
            method, url = "GET", f"/tickets?page={popular(dice, TICKETS_EACH // PAGE_SIZE)}"
        return _Visit(number / RATE, dice.randrange(_INSTANCES), method, url, user)

    return [visit(number) for number in range(RATE * _SECONDS)]


def _send(tokens: Sequence[str], connection: client.Connection, visit: _Visit, ledger: Ledger) -> None:
    company, token = visit.user % COMPANIES, tokens[visit.user]
    known = {ticket: ledger.written[ticket] for ticket in helpdesk.tickets_at(visit.url, company)}
    request = client.request(visit.url, method=visit.method, headers={"Authorization": f"Bearer {token}"})
    got = {row["id"]: row["revision"] for row in json.loads(connection.ask(request).body)["tickets"]}
    if visit.method == "PATCH":
        with ledger.writing:
            ledger.written |= Counter(got)
        return
    ledger.revisions_read.add((company, visit.url, sum(known.values())))
    ledger.verdicts.append(all(got.get(ticket, -1) >= revision for ticket, revision in known.items()))


def _start_herdless(rig: Rig, origin_port: int) -> list[int]:
    redis = herdless.start_redis(rig)
    return [herdless.start(rig, Setup(origin_port), redis, more=_SETTINGS).port for _ in range(_INSTANCES)]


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
                proxy_http_version 1.1;
                proxy_set_header Connection "";
                proxy_cache store;
                proxy_cache_use_stale updating;
                location /tickets {{
                    auth_request /company;
                    auth_request_set $company $upstream_http_x_company;
                    proxy_pass http://origin;
                    proxy_cache_key $company:$request_uri;
                    proxy_cache_valid {lifetime};
                    proxy_cache_lock on;
                }}
                location = /company {{
                    internal;
                    proxy_pass http://origin;
                    proxy_cache_key $http_authorization;
                    proxy_cache_valid 1h;
                }}
            }}
        """
        nginx.start(rig, port, http)
    return ports
