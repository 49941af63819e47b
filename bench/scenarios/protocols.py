"""CPU time per hit over TLS and over HTTP/2, on connections that stay open."""

import subprocess
from pathlib import Path
from statistics import median

from bench import h2load, herdless, measure, peers, wrk
from bench.origin import SMALL_BYTES, Origin
from bench.proxy import Proxy, Setup
from bench.report import Report, ratios
from bench.rig import Rig
from bench.server import HOST

_PATH = "/small/1"


def tls(rig: Rig) -> Report:
    return _compare(rig, h2load.Load(_PATH, SMALL_BYTES, wrk.CONNECTIONS, streams=None, tls=True))


def http2(rig: Rig) -> Report:
    return _compare(rig, h2load.Load(_PATH, SMALL_BYTES, connections=16, streams=16, tls=False))


def http2_tls(rig: Rig) -> Report:
    return _compare(rig, h2load.Load(_PATH, SMALL_BYTES, connections=16, streams=16, tls=True))


def _compare(rig: Rig, load: h2load.Load) -> Report:
    origin = Origin(rig)
    setup = Setup(
        origin.port,
        clients=load.connections * (load.streams or 1),
        pem=_self_signed(rig) if load.tls else None,
        http2=load.streams is not None,
    )
    field = [herdless.start(rig, setup, herdless.start_redis(rig)), *peers.start_all(rig, setup)]
    for proxy in field:
        with origin.expecting(1, f"a miss on {proxy.name}"):
            h2load.once(proxy.port, load)

    def sample(proxy: Proxy) -> float:
        with origin.expecting(0, f"hits on {proxy.name}"):
            before = proxy.cpu_seconds()
            requests = h2load.for_a_second(proxy.port, load)
            return (proxy.cpu_seconds() - before) / requests * 1e6

    rows = [["", "CPU µs/request", "range"]]
    cpu_us = {}
    for proxy, costs in zip(field, measure.alternate(field, rig.options.rounds, sample), strict=True):
        cpu_us[proxy.name] = median(costs)
        rows.append([proxy.name, f"{median(costs):.2f}", f"{min(costs):.1f}-{max(costs):.1f}"])
    return Report(rows, ratios(cpu_us, "CPU"), cpu_us)


def _self_signed(rig: Rig) -> Path:
    """A P-256 key and its certificate, in one file."""
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={HOST}", "-keyout", "-"]
    return rig.write("tls.pem", subprocess.run(command, capture_output=True, text=True, check=True).stdout)
