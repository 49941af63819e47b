"""Load from h2load, which unlike wrk speaks HTTP/2 and can be held to one TLS cipher."""

import re
import subprocess
from dataclasses import dataclass

from bench.server import HOST
from bench.verify import require

CIPHER = "TLS_AES_128_GCM_SHA256"


@dataclass(frozen=True)
class Load:
    """GETs of one path, whose answer has `body_bytes`."""

    path: str
    body_bytes: int
    connections: int
    streams: int | None
    """How many requests each HTTP/2 connection has in flight. None is HTTP/1.1."""
    tls: bool


def once(port: int, load: Load) -> None:
    _run(port, load, ["--clients=1", "--requests=1"])


def for_a_second(port: int, load: Load) -> int:
    """Returns how many requests were answered."""
    return _run(port, load, [f"--clients={load.connections}", "--duration=1"])


def _run(port: int, load: Load, amount: list[str]) -> int:
    protocol = [f"--max-concurrent-streams={load.streams}", "--npn-list=h2"] if load.streams else ["--h1"]
    url = f"{'https' if load.tls else 'http'}://{HOST}:{port}{load.path}"
    command = ["h2load", *amount, *protocol, f"--tls13-ciphers={CIPHER}", url]
    report = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    totals = re.search(r"(\d+) succeeded, 0 failed, 0 errored.* 0 3xx, .*\((\d+)\) data", report, re.DOTALL)
    answered, data_bytes = map(int, totals.groups()) if totals else (0, 0)
    require(answered > 0 and data_bytes >= answered * load.body_bytes, f"requests failed:\n{report}")
    require(not load.tls or f"Cipher: {CIPHER}" in report, f"another cipher was chosen:\n{report}")
    return answered
