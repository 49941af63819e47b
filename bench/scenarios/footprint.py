"""Resident memory of one instance: idle, holding many connections, and relaying a huge body."""

import time
from contextlib import closing
from http.client import HTTPConnection

from bench import client, herdless
from bench.origin import DOWNLOAD_BYTES, Origin
from bench.proxy import Setup
from bench.report import Report, mib
from bench.rig import Rig
from bench.server import HOST, MIB
from bench.verify import require

CONNECTIONS = 10_000
_REQUEST = client.request("/small/1")
_SAMPLE_BYTES = 16 * MIB


def idle(rig: Rig) -> Report:
    proxy = _start(rig)
    time.sleep(2)
    return Report([["resident, with Redis, after one request", mib(proxy.server.resident_bytes())]])


def open_connections(rig: Rig) -> Report:
    proxy = _start(rig)
    before = proxy.server.resident_bytes()
    with client.connections([proxy.port] * CONNECTIONS) as pool:
        _ask_all(pool)
        time.sleep(2)
        _ask_all(pool)
        holding = proxy.server.resident_bytes()
    rows = [
        ["held open and answered twice", f"{len(pool):,}"],
        ["resident", mib(holding)],
        ["per connection", f"{(holding - before) / CONNECTIONS / 1024:.1f} KiB"],
    ]
    return Report(rows)


def download(rig: Rig) -> Report:
    proxy = _start(rig)
    before = peak = proxy.server.resident_bytes()
    received = 0
    buffer = bytearray(_SAMPLE_BYTES)
    with closing(HTTPConnection(HOST, proxy.port, timeout=30)) as connection:
        connection.request("GET", "/download")
        response = connection.getresponse()
        # A proxy that reads ahead without bound shows it only while its client is slower than its origin.
        time.sleep(1)
        while size := response.readinto(buffer):
            received += size
            peak = max(peak, proxy.server.resident_bytes())
    require(received == DOWNLOAD_BYTES, f"the download ended after {received:,} bytes")
    return Report([["resident before", mib(before)], ["greatest growth", mib(peak - before)]])


def _start(rig: Rig) -> herdless.Herdless:
    proxy = herdless.start(rig, Setup(Origin(rig).port), herdless.start_redis(rig))
    client.ask(proxy.port, _REQUEST)
    return proxy


def _ask_all(pool: list[client.Connection]) -> None:
    for connection in pool:
        connection.send(_REQUEST)
    for connection in pool:
        connection.receive()
