"""Load from wrk: one thread, each connection sending its next request when the last is answered."""

import json
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from bench.server import HOST
from bench.verify import require

CONNECTIONS = 64
NUMBER = "<number>"
"""Stands for a key's number in a request. It is as wide as one, so a Content-Length stays right."""

_FIRST_NUMBER = 10 ** (len(NUMBER) - 1)
_SCRIPT = Path(__file__).with_name("load.lua")
_PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Load:
    """A request with NUMBER in it, and the keys to put there."""

    request: str
    keys: range
    connections: int = CONNECTIONS
    pause_ms: int = 0
    may_be_refused: bool = False
    timeout_seconds: int = 10
    words: Path | None = None
    """A file with a line for each key, to put in the request in place of its number."""


@dataclass(frozen=True)
class Totals:
    requests: int
    refused: int
    """Answers with a status of 400 or more."""
    broken: int
    """Connection errors and timeouts."""
    p99_ms: float


def number(key: int) -> str:
    return str(_FIRST_NUMBER + key)


def once(port: int, load: Load) -> Totals:
    """Requests each key exactly once."""
    totals = _run(port, load, "once", _PATIENCE_SECONDS)
    require(
        totals.requests == len(load.keys), f"{totals.requests:,} of {len(load.keys):,} requests were answered"
    )
    return totals


def at_random(port: int, load: Load, seconds: int = 1) -> Totals:
    return _run(port, load, "random", seconds)


def _run(port: int, load: Load, order: str, seconds: int) -> Totals:
    command = ["wrk", "-t1", f"-c{load.connections}", f"-d{seconds}s", f"-s{_SCRIPT}"]
    command += [f"--timeout={load.timeout_seconds}s", f"http://{HOST}:{port}"]
    command += ["--", order, number(load.keys.start), str(len(load.keys))]
    command += [str(load.pause_ms), *load.request.split(NUMBER)]
    command += [str(load.words)] if load.words else []
    line = ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as wrk:
        try:
            for line in wrk.stdout or ():
                if line.strip() == "finished":
                    wrk.send_signal(signal.SIGINT)
        finally:
            wrk.kill()
    require(line.startswith("{"), f"wrk failed: {line}")
    totals = Totals(**json.loads(line))
    failed = totals.broken + (0 if load.may_be_refused else totals.refused)
    require(totals.requests > 0 and failed == 0, f"requests failed: {totals}")
    return totals
