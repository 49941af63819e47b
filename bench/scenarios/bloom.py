"""A Bloom filter of a million ids: what it costs, what it lets through, and that it refuses none of them."""

import time

from bench import client, herdless, wrk
from bench.origin import Origin
from bench.proxy import Setup
from bench.report import Report, mib
from bench.rig import Rig
from bench.verify import require

_LISTED = range(1_000_000)
_UNKNOWN = range(5_000_000, 5_100_000)
_REQUEST = client.request(f"/small/{wrk.NUMBER}")
_SETTLE_SECONDS = 2


def bloom(rig: Rig) -> Report:
    origin = Origin(rig)
    setup = Setup(origin.port, cache=False)
    ids = rig.write("ids.txt", "".join(f"{wrk.number(key)}\n" for key in _LISTED))
    route = f"""
        [[route]]
        path = "/small/{{id}}"
        bloom = {{ param = "id", file = "{ids}" }}
    """
    plain = herdless.start(rig, setup, None)
    started = time.monotonic()
    guarded = herdless.start(rig, setup, None, more=route)
    guarded.server.wait_until(lambda: "bloom filter loaded" in guarded.server.log(), "load its filter")
    load_seconds = time.monotonic() - started
    time.sleep(_SETTLE_SECONDS)
    added = guarded.server.resident_bytes() - plain.server.resident_bytes()

    before = origin.calls()
    refused = wrk.once(guarded.port, wrk.Load(_REQUEST, _UNKNOWN, may_be_refused=True)).refused
    let_through = origin.calls() - before
    require(refused + let_through == len(_UNKNOWN), "some unknown ids were neither refused nor passed on")
    with origin.expecting(len(_LISTED), "asking for every listed id"):
        listed = wrk.once(guarded.port, wrk.Load(_REQUEST, _LISTED))

    rows = [
        [f"from start until {len(_LISTED):,} ids are loaded", f"{load_seconds:.2f} s"],
        ["resident, over an instance with no filter", mib(added)],
        [f"of {len(_UNKNOWN):,} unknown ids, reached the origin", f"{let_through / len(_UNKNOWN):.2%}"],
        [f"of {listed.requests:,} listed ids, refused", f"{listed.refused:,}"],
    ]
    return Report(rows)
