"""Peak resident memory under everything that costs memory at once, against the bound that the manual gives.

Every URL is new, so the tier is evicting throughout, and slow clients hold bodies that it has let go of.
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from bench import client, herdless, nginx, wrk
from bench.origin import LARGE_BYTES, document
from bench.proxy import Setup
from bench.report import Report, mib
from bench.rig import Rig
from bench.server import HOST, MIB, Server
from bench.stalling import SlowReader, StalledStreams
from bench.verify import require

TIER_MIB = 64
_BUFFERS_MIB = 128
_BOUND = 1.25 * (TIER_MIB + _BUFFERS_MIB) * MIB
_SECONDS = 20
_SIZES_MIB = (1, 4, 32)
"""The last is over `max_body`, so it is relayed and not stored."""
_FAST_READERS = (("br", 1, 16), ("zstd", 1, 16), ("gzip", 1, 16), ("identity", 4, 64))
"""The coding that they accept, the MiB that they ask for, and how many they are."""
_NEW_SLOW_EACH_SECOND = 12
"""Of slow HTTP/1.1 readers, and again of stalled HTTP/2 streams."""


def pressure(rig: Rig) -> Report:
    origin_port = _start_origin(rig)
    redis = herdless.start_redis(rig, "--maxmemory", "256mb", "--maxmemory-policy", "allkeys-lru")
    rows, peaks = [["", "peak resident", "bodies read", "slow calls at the end"]], []
    for label, store in (("without Redis", None), ("with Redis", redis)):
        peak, bodies, slow_calls = _trial(rig, origin_port, store)
        rows.append([label, mib(peak), f"{bodies:,}", f"{slow_calls:,}"])
        peaks.append(peak)
    report = Report(rows, [f"The bound is {mib(_BOUND)}."])
    require(max(peaks) <= _BOUND, f"memory went over its bound:\n{report}")
    return report


def _start_origin(rig: Rig) -> int:
    port, piece = rig.port(), document(LARGE_BYTES)
    for size in _SIZES_MIB:
        copies = (_with_other_digits(piece, seed) for seed in range(size * MIB // len(piece)))
        (rig.memory_scratch / f"{size}.json").write_bytes(b"".join(copies))
    locations = "".join(f"location /{size}/ {{ try_files /{size}.json =404; }}" for size in _SIZES_MIB)
    http = f"""
        default_type application/json;
        sendfile on;
        server {{ listen {HOST}:{port} backlog=4096; root {rig.memory_scratch}; {locations} }}
    """
    nginx.start(rig, port, http, rig.options.load_core)
    return port


def _with_other_digits(text: bytes, seed: int) -> bytes:
    """Plain copies would leave a compressor with a large window little to do."""
    digits = b"0123456789"
    return text.translate(bytes.maketrans(digits, bytes(random.Random(seed).sample(digits, len(digits)))))


def _trial(rig: Rig, origin_port: int, redis: Server | None) -> tuple[int, int, int]:
    """Returns the peak in bytes, the bodies that fast readers finished, and the slow calls at the origin."""
    proxy = herdless.start(rig, Setup(origin_port, cache_mib=TIER_MIB), redis)
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        loads = [pool.submit(_read_fast, proxy.port, *readers) for readers in _FAST_READERS]
        slow: list[SlowReader | StalledStreams] = []
        for second in range(_SECONDS):
            sizes = (_SIZES_MIB[index % len(_SIZES_MIB)] for index in range(_NEW_SLOW_EACH_SECOND))
            paths = [f"/{size}/slow-{second}-{index}" for index, size in enumerate(sizes)]
            slow += [stack.enter_context(closing(SlowReader(proxy.port, path))) for path in paths]
            slow.append(stack.enter_context(closing(StalledStreams(proxy.port, [f"{p}-h2" for p in paths]))))
            time.sleep(1)
            for each in slow:
                each.tick()
        bodies = sum(load.result().requests for load in loads)
        slow_calls: int = proxy.stats()["upstreams"][0]["slow_clients"]
        require(slow_calls > 0, "no client was slow enough to keep the origin waiting")
        peak = proxy.server.peak_resident_bytes()
    proxy.server.stop()
    return peak, bodies, slow_calls


def _read_fast(port: int, coding: str, size: int, connections: int) -> wrk.Totals:
    request = client.request(f"/{size}/{coding}-{wrk.NUMBER}", headers={"Accept-Encoding": coding})
    return wrk.at_random(port, wrk.Load(request, range(10**6), connections), _SECONDS)
