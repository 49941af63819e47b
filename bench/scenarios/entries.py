"""Whether the memory tier stays cheap as it grows."""

from bench import client, herdless, measure, wrk
from bench.origin import SMALL_BYTES, Origin
from bench.proxy import Setup
from bench.report import Report, mib
from bench.rig import Rig
from bench.verify import require

_SIZES = (100_000, 1_000_000)
_BATCH = 10_000
_TIMED_BATCHES = 5
_REQUEST = client.request(f"/small/{wrk.NUMBER}")


def entries(rig: Rig) -> Report:
    origin = Origin(rig)
    proxy = herdless.start(rig, Setup(origin.port, cache_mib=4096), None)
    empty = proxy.server.resident_bytes()
    rows = [["entries", "resident", "overhead B/entry", "hit CPU µs", "fill CPU µs"]]
    stored = 0
    for size in _SIZES:
        timed_from = size - _TIMED_BATCHES * _BATCH
        measure.fills(origin, proxy, wrk.Load(_REQUEST, range(stored, timed_from)))
        batches = [
            wrk.Load(_REQUEST, range(first, first + _BATCH)) for first in range(timed_from, size, _BATCH)
        ]
        fill = measure.median_cost([measure.fills(origin, proxy, batch) for batch in batches])
        stored = proxy.stats()["memory"]["entries"]
        require(stored == size, f"{stored:,} entries are in memory, not {size:,}")

        everything = wrk.Load(_REQUEST, range(size))
        hit = measure.median_cost(
            [measure.hits(origin, proxy, everything) for _ in range(rig.options.rounds)]
        )
        resident = proxy.server.resident_bytes()
        overhead = (resident - empty) / size - SMALL_BYTES
        rows.append(
            [f"{size:,}", mib(resident), f"{overhead:,.0f}", f"{hit.cpu_us:.2f}", f"{fill.cpu_us:.2f}"]
        )
    return Report(
        rows, ["No Redis. Overhead is all resident growth but the 1 KiB body: key and headers count."]
    )
