"""What the traffic recording adds to a hit, in instructions as callgrind counts them."""

import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

from bench import client
from bench.origin import Origin
from bench.report import Report
from bench.rig import Rig
from bench.server import HOST
from bench.verify import require

# The record takes every hit up to 128 a second, and ever fewer of those beyond.
_RATES = (100, 1000)
_SECONDS = 5
_WARM_UP_HITS = 2000
_HIT = client.request("/small/1?page=2")


def record(rig: Rig) -> Report:
    require(shutil.which("valgrind") is not None, "on Debian, this needs: apt-get install valgrind")
    origin = Origin(rig)
    # The smallest record is soon full, so that it also pays for dropping its oldest request.
    counts = [_instructions(rig, origin, size) for size in ("0", "64KiB")]
    rows = [["hits a second", "without the record", "with it", "added"]]
    for rate, off, on in zip(_RATES, *counts, strict=True):
        rows.append([f"{rate:,}", f"{off:,.0f}", f"{on:,.0f}", f"{on / off - 1:.1%}"])
    return Report(rows, ["Instructions for each hit, outside the kernel."])


def _instructions(rig: Rig, origin: Origin, record_size: str) -> list[float]:
    """For one hit, at each of the rates."""
    port = rig.port()
    config = f"""
        server.listen = "{HOST}:{port}"
        admin.listen = "{HOST}:{rig.port()}"
        upstream.url = "http://{HOST}:{origin.port}"
        memory.record = "{record_size}"
        defaults.refresh = "1h"
    """
    profile, channel = rig.scratch / f"{port}.callgrind", f"--vgdb-prefix={rig.scratch}/{port}.vgdb"
    valgrind = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={profile}", channel]
    serve = [str(rig.options.binary), "serve", "--config", str(rig.write(f"{port}.toml", config))]
    server = rig.start([*valgrind, *serve], port)
    counts = []
    with closing(client.Connection(port)) as connection, origin.expecting(1, "hits"):
        _hits(connection, _WARM_UP_HITS, max(_RATES))
        for part, rate in enumerate(_RATES, start=1):
            time.sleep(1)
            subprocess.run(["vgdb", channel, "zero"], capture_output=True, check=True)
            _hits(connection, rate * _SECONDS, rate)
            subprocess.run(["vgdb", channel, "dump"], capture_output=True, check=True)
            total = Path(f"{profile}.{part}").read_text().partition("\nsummary: ")[2].split()[0]
            counts.append(int(total) / (rate * _SECONDS))
    server.stop()
    return counts


def _hits(connection: client.Connection, count: int, rate: int) -> None:
    began = time.monotonic()
    for sent in range(count):
        time.sleep(max(0, began + sent / rate - time.monotonic()))
        connection.ask(_HIT)
