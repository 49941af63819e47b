"""What traces cost a hit, with a collector that works, one that is away and one that never answers."""

import socket

from bench import client, herdless, measure, nginx, wrk
from bench.origin import Origin
from bench.proxy import Setup
from bench.report import Report
from bench.rig import Rig
from bench.server import HOST, MIB
from bench.verify import require


def traces(rig: Rig) -> Report:
    origin, working = Origin(rig), rig.port()
    load = wrk.Load(client.request(f"/small/{wrk.NUMBER}"), range(1))
    nginx.start(rig, working, f"server {{ listen {HOST}:{working}; return 200; }}", rig.options.load_core)

    def start(name: str, collector: int, share: float) -> herdless.Herdless:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{HOST}:{collector}",
            "OTEL_TRACES_SAMPLER": "traceidratio",
            "OTEL_TRACES_SAMPLER_ARG": str(share),
        }
        instance = herdless.start(rig, Setup(origin.port), None, name=name, env=env)
        require("sending traces" in instance.server.log(), f"traces are off for {name}")
        return instance

    # The kernel completes connections to this socket, and nothing ever reads from them.
    with socket.create_server((HOST, 0)) as stalled:
        field = [
            herdless.start(rig, Setup(origin.port), None, name="traces off"),
            start("1% sampled", working, 0.01),
            start("all sampled", working, 1),
            start("all sampled, collector away", rig.port(), 1),
            start("all sampled, collector stalled", stalled.getsockname()[1], 1),
        ]
        for proxy in field:
            measure.fills(origin, proxy, load)
        samples = measure.alternate(field, rig.options.rounds, lambda one: measure.hits(origin, one, load))
        rows = [["", "CPU µs/request", "p99 ms", "peak resident MiB"]]
        for proxy, typical in zip(field, map(measure.median_cost, samples), strict=True):
            peak = proxy.server.peak_resident_bytes() / MIB
            rows.append([proxy.name, f"{typical.cpu_us:.2f}", f"{typical.p99_ms:.2f}", f"{peak:.1f}"])
    return Report(rows)
