"""Peak resident memory under everything that costs memory at once, against the bound that the manual gives.

Every URL is new, so the tier is evicting throughout, and slow clients hold bodies that it has let go of.
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

from bench import client, files, herdless, wrk
from bench.origin import LARGE_BYTES, SMALL_BYTES, document
from bench.proxy import Setup
from bench.report import Report, mib
from bench.rig import Rig
from bench.server import MIB, Server
from bench.stalling import SlowReader, StalledStreams
from bench.verify import require

TIER_MIB = 64
_BUFFERS_MIB = 128
_RECORD_MIB = 32
_BOUND = (1.25 * (TIER_MIB + _BUFFERS_MIB) + _RECORD_MIB) * MIB
_SECONDS = 20
_SIZES_MIB = (1, 4, 32)
"""The last is over `max_body`, so it is relayed and not stored."""
_FAST_READERS = (("br", 1, 16), ("zstd", 1, 16), ("gzip", 1, 16), ("identity", 4, 64))
"""The coding that they accept, the MiB that they ask for, and how many they are."""
_NEW_SLOW_EACH_SECOND = 12
"""Of slow HTTP/1.1 readers, and again of stalled HTTP/2 streams."""
_LIST_MIB = 7
_ROUTES = f"""
    [[route]]
    path = "/ids/{{*rest}}"
    tags = ["product:{{$[*].id}}"]
    error_if = {{ json = "/error" }}
    [[route]]
    path = "/graphql/{{*rest}}"
    graphql = {{ entities = true }}
    [[route]]
    path = "/account/{{*rest}}"
    session = "required"
    key.claims = ["tenant"]
    {files.LOOKUP}
"""
_KEYS = range(10**6)
_QUERY = '{"query": "{ products { ' + "id " * 10_000 + '} }"}'
_JSON_LOADS = {
    "tagged lists": wrk.Load(client.request(f"/ids/{wrk.NUMBER}"), _KEYS, 8),
    "GraphQL queries": wrk.Load(
        client.request(f"/graphql/{wrk.NUMBER}", method="POST", body=_QUERY), _KEYS, 8
    ),
    "lookups": wrk.Load(
        client.request("/account/", headers={"Authorization": f"Bearer user-{wrk.NUMBER}"}), _KEYS, 32
    ),
}


def pressure(rig: Rig) -> Report:
    origin_port = _start_origin(rig)
    redis = herdless.start_redis(rig, "--maxmemory", "256mb", "--maxmemory-policy", "allkeys-lru")
    rows, peaks = [["", "peak resident", "bodies", *_JSON_LOADS, "slow calls at the end"]], []
    for label, store in (("without Redis", None), ("with Redis", redis)):
        peak, counts = _trial(rig, origin_port, store)
        rows.append([label, mib(peak), *(f"{count:,}" for count in counts)])
        peaks.append(peak)
    report = Report(rows, [f"The bound is {mib(_BOUND)}."])
    require(max(peaks) <= _BOUND, f"memory went over its bound:\n{report}")
    return report


def _start_origin(rig: Rig) -> int:
    piece = document(LARGE_BYTES)
    bodies = {
        str(size): b"".join(_with_other_digits(piece, seed) for seed in range(size * MIB // len(piece)))
        for size in _SIZES_MIB
    }
    bodies["ids"] = files.listed(_LIST_MIB * MIB, files.bare_row)
    bodies["graphql"] = b'{"data":{"products":%s}}' % files.listed(_LIST_MIB * MIB, files.product_row)
    bodies["account"] = document(SMALL_BYTES)
    return files.start(rig, bodies)


def _with_other_digits(text: bytes, seed: int) -> bytes:
    """Plain copies would leave a compressor with a large window little to do."""
    digits = b"0123456789"
    return text.translate(bytes.maketrans(digits, bytes(random.Random(seed).sample(digits, len(digits)))))


def _trial(rig: Rig, origin_port: int, redis: Server | None) -> tuple[int, list[int]]:
    """Returns the peak in bytes, and the requests of each kind that were answered or are still slow."""
    proxy = herdless.start(rig, Setup(origin_port, cache_mib=TIER_MIB), redis, more=_ROUTES)
    with ThreadPoolExecutor(len(_FAST_READERS) + len(_JSON_LOADS)) as pool, ExitStack() as stack:
        loads = [pool.submit(_read_fast, proxy.port, *readers) for readers in _FAST_READERS]
        json_loads = [pool.submit(_drive, proxy.port, load) for load in _JSON_LOADS.values()]
        slow: list[SlowReader | StalledStreams] = []
        for second in range(_SECONDS):
            sizes = (_SIZES_MIB[index % len(_SIZES_MIB)] for index in range(_NEW_SLOW_EACH_SECOND))
            paths = [f"/{size}/slow-{second}-{index}" for index, size in enumerate(sizes)]
            slow += [stack.enter_context(closing(SlowReader(proxy.port, path))) for path in paths]
            slow.append(stack.enter_context(closing(StalledStreams(proxy.port, [f"{p}-h2" for p in paths]))))
            time.sleep(1)
            for each in slow:
                each.tick()
        counts = [
            sum(load.result().requests for load in loads),
            *(load.result().requests for load in json_loads),
        ]
        slow_calls: int = proxy.stats()["upstreams"][0]["slow_clients"]
        require(slow_calls > 0, "no client was slow enough to keep the origin waiting")
        peak = proxy.server.peak_resident_bytes()
    proxy.server.stop()
    return peak, [*counts, slow_calls]


def _read_fast(port: int, coding: str, size: int, connections: int) -> wrk.Totals:
    request = client.request(f"/{size}/{coding}-{wrk.NUMBER}", headers={"Accept-Encoding": coding})
    return _drive(port, wrk.Load(request, _KEYS, connections))


def _drive(port: int, load: wrk.Load) -> wrk.Totals:
    """The proxy's one core is overloaded on purpose, so a response may take most of the run."""
    return wrk.at_random(port, replace(load, timeout_seconds=_SECONDS), _SECONDS)
