"""One of three replicas goes wrong under steady traffic: how many requests still succeed?

The replicas are three loopback addresses of one name. nss_wrapper gives the proxy a hosts file of its own,
so the name can change without touching the machine's.
"""

import asyncio
import subprocess
import time
from contextlib import AsyncExitStack, closing, suppress
from enum import Enum
from pathlib import Path

from bench import client
from bench.report import Report
from bench.rig import Rig
from bench.server import HOST
from bench.verify import require

RATE = 100
_NAME = "origin.test"
_PRELOAD = "LD_PRELOAD=libnss_wrapper.so"
_ADDRESSES = ("127.0.0.2", "127.0.0.3", "127.0.0.4")
_ORIGIN_SECONDS = 0.02
_CLIENT_TIMEOUT_SECONDS = 2
_BEFORE_SECONDS, _FIRST_SECONDS, _AFTER_SECONDS = 1, 5, 10
_LEAST_FIRST, _LEAST_AFTER = 0.95, 0.99


class _Fault(Enum):
    HUNG = "hung"
    ERRORS = "answering 500"
    STOPPED = "gone from DNS, and stopped"
    RETIRED = "gone from DNS, still running"


class _Replica:
    def __init__(self) -> None:
        self.fault: _Fault | None = None
        self.last_call = 0.0
        self.connections: set[asyncio.StreamWriter] = set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.connections.add(writer)
        with closing(writer), suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\n"):
                self.last_call = time.monotonic()
                if self.fault is _Fault.ERRORS:
                    writer.write(b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\n\r\n")
                elif self.fault is not _Fault.HUNG:
                    await asyncio.sleep(_ORIGIN_SECONDS)
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
        self.connections.remove(writer)


def replicas(rig: Rig) -> Report:
    loading = subprocess.run(["env", _PRELOAD, "true"], capture_output=True, check=False)
    require(not loading.stderr, "on Debian, this needs: apt-get install libnss-wrapper")
    rows = [["", f"first {_FIRST_SECONDS} s", f"next {_AFTER_SECONDS} s", "its last call"]]
    return Report(rows + [asyncio.run(_trial(rig, fault)) for fault in _Fault])


async def _trial(rig: Rig, fault: _Fault) -> list[str]:
    origin_port, origins = rig.port(), [_Replica() for _ in _ADDRESSES]
    async with AsyncExitStack() as stack:
        servers = [
            await stack.enter_async_context(await asyncio.start_server(origin.serve, address, origin_port))
            for origin, address in zip(origins, _ADDRESSES, strict=True)
        ]
        hosts = _publish(rig, _ADDRESSES)
        port = _start_proxy(rig, origin_port, hosts)
        before = await _success_rate(port, _BEFORE_SECONDS)
        require(
            before == 1 and all(origin.last_call for origin in origins), "the replicas were not all in use"
        )

        victim, began = origins[0], time.monotonic()
        victim.fault = fault
        if fault in (_Fault.STOPPED, _Fault.RETIRED):
            _publish(rig, _ADDRESSES[1:])
        if fault is _Fault.STOPPED:
            servers[0].close()
            _hang_up(victim)
        first, after = await asyncio.gather(
            _success_rate(port, _FIRST_SECONDS), _success_rate(port, _AFTER_SECONDS, delay=_FIRST_SECONDS)
        )
        require(fault is not _Fault.RETIRED or not victim.connections, "a retired replica kept connections")
        for origin in origins:
            _hang_up(origin)
    require(first >= _LEAST_FIRST and after >= _LEAST_AFTER, f"{fault.value}: {first:.1%}, then {after:.1%}")
    return [fault.value, f"{first:.1%}", f"{after:.1%}", f"{max(victim.last_call - began, 0):.1f} s"]


def _hang_up(replica: _Replica) -> None:
    for connection in replica.connections:
        connection.transport.abort()


def _publish(rig: Rig, addresses: tuple[str, ...]) -> Path:
    draft = rig.write("hosts.new", "".join(f"{address} {_NAME}\n" for address in addresses))
    return draft.replace(rig.scratch / "hosts")


def _start_proxy(rig: Rig, origin_port: int, hosts: Path) -> int:
    port = rig.port()
    config = f"""
        server.listen = "{HOST}:{port}"
        admin.listen = "{HOST}:{rig.port()}"
        upstream.url = "http://{_NAME}:{origin_port}"
        route = [{{ path = "/pass/{{id}}", cache = false }}]
    """
    environment = ["env", _PRELOAD, f"NSS_WRAPPER_HOSTS={hosts}"]
    path = rig.write(f"{port}.toml", config)
    rig.start([*environment, str(rig.options.binary), "serve", "--config", str(path)], port)
    return port


async def _success_rate(port: int, seconds: int, delay: int = 0) -> float:
    """Sends RATE requests a second, each for a new URL. Half are misses and half are passes."""

    async def ask(index: int) -> bool:
        await asyncio.sleep(delay + index / RATE)
        path = f"/{'pass' if index % 2 else 'miss'}/{time.monotonic_ns()}"
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(_CLIENT_TIMEOUT_SECONDS):
                reader, writer = await asyncio.open_connection(HOST, port)
                with closing(writer):
                    writer.write(client.request(path).encode())
                    return (await reader.readline()).startswith(b"HTTP/1.1 200")
        return False

    answers = await asyncio.gather(*map(ask, range(seconds * RATE)))
    return sum(answers) / len(answers)
