"""Minutes of mixed traffic, to see whether memory levels off once the tier and the purge log are full."""

from concurrent.futures import ThreadPoolExecutor

from bench import client, herdless, wrk
from bench.origin import Origin
from bench.proxy import Setup
from bench.report import Report, mib
from bench.rig import Rig

_SLICE_SECONDS = 30
_CACHE_MIB = 64
_ROUTES = """
    [[route]]
    path = "/small/hot/{id}"
    refresh = "10s"
    tags = ["hot:{id}"]

    [[route]]
    path = "/small/pass/{id}"
    cache = false
"""


def soak(rig: Rig) -> Report:
    redis = herdless.start_redis(rig, "--maxmemory", "256mb", "--maxmemory-policy", "volatile-lru")
    proxy = herdless.start(rig, Setup(Origin(rig).port, cache_mib=_CACHE_MIB), redis, more=_ROUTES)
    traffic = _traffic(proxy)
    totals = dict.fromkeys(traffic, 0)
    residents = []
    print(f"  {'seconds':>7} {'resident':>11} {'entries':>9} {'markers':>9}")
    with ThreadPoolExecutor(len(traffic)) as pool:
        for elapsed in range(_SLICE_SECONDS, rig.options.soak_minutes * 60 + 1, _SLICE_SECONDS):
            runs = {
                kind: pool.submit(wrk.at_random, *target, _SLICE_SECONDS) for kind, target in traffic.items()
            }
            for kind, run in runs.items():
                totals[kind] += run.result().requests
            residents.append(proxy.server.resident_bytes())
            stats = proxy.stats()
            entries, markers = stats["memory"]["entries"], stats["purge_log"]["markers"]
            print(f"  {elapsed:7} {mib(residents[-1]):>11} {entries:9,} {markers:9,}", flush=True)

    rows = [[kind, f"{requests:,}"] for kind, requests in totals.items()]
    rows.append(["Redis outages", str(proxy.stats()["redis"]["outages"])])
    rows.append(["growth over the second half", mib(residents[-1] - residents[(len(residents) - 1) // 2])])
    return Report(rows, [f"The memory tier holds {_CACHE_MIB} MiB."])


def _traffic(proxy: herdless.Herdless) -> dict[str, tuple[int, wrk.Load]]:
    hot, endless = range(5000), range(80_000_000)
    hot_path, cold_path = f"/small/hot/{wrk.NUMBER}", f"/small/cold/{wrk.NUMBER}"
    read = client.request(hot_path, headers={"Accept-Encoding": "gzip"})
    write = client.request(cold_path, method="PUT", body='{"cents": 100}')
    purge = herdless.purge_request("tag", f"hot:{wrk.NUMBER}")
    return {
        "reads of hot keys": (proxy.port, wrk.Load(read, hot, connections=32)),
        "misses": (proxy.port, wrk.Load(client.request(cold_path), endless, connections=8)),
        "passes": (proxy.port, wrk.Load(client.request(f"/small/pass/{wrk.NUMBER}"), hot, connections=8)),
        "writes": (proxy.port, wrk.Load(write, endless, connections=8, pause_ms=5)),
        "purges": (proxy.admin_port, wrk.Load(purge, hot, connections=1, pause_ms=10)),
    }
