"""The fast origin: nginx on the load's core, answering any path under a few prefixes, and counting calls."""

import gzip
import json
import random
from collections.abc import Iterator
from contextlib import contextmanager

from bench import client, nginx
from bench.rig import Rig
from bench.server import HOST
from bench.verify import require

SMALL_BYTES = 1024
LARGE_BYTES = 64 * 1024
DOWNLOAD_BYTES = 2 * 2**30
LIFETIME_SECONDS = 3600


class Origin:
    """Serves JSON under /small/ and /large/, the small one also gzipped under /gzip/, and /download.

    /members/ is like /small/, for requests that have a token.
    """

    def __init__(self, rig: Rig) -> None:
        self.port = rig.port()
        self._status_requests = 0
        small = document(SMALL_BYTES)
        (rig.scratch / "small.json").write_bytes(small)
        (rig.scratch / "small.json.gz").write_bytes(gzip.compress(small))
        (rig.scratch / "large.json").write_bytes(document(LARGE_BYTES))
        with (rig.memory_scratch / "download").open("wb") as sparse:
            sparse.truncate(DOWNLOAD_BYTES)
        http = f"""
            default_type application/json;
            open_file_cache max=16;
            server {{
                listen {HOST}:{self.port} backlog=4096;
                root {rig.scratch};
                add_header Cache-Control "public, max-age={LIFETIME_SECONDS}";
                if ($request_method = PUT) {{ return 204; }}
                location /small/ {{ try_files /small.json =404; }}
                location /members/ {{
                    if ($http_authorization = "") {{ return 401; }}
                    try_files /small.json =404;
                }}
                location /large/ {{ try_files /large.json =404; }}
                location /gzip/ {{
                    gzip_static on;
                    gzip_vary on;
                    gzip_proxied any;
                    try_files /small.json =404;
                }}
                location = /download {{ root {rig.memory_scratch}; sendfile on; }}
                location = /status {{ stub_status; }}
            }}
        """
        nginx.start(rig, self.port, http, rig.options.load_core)

    def calls(self) -> int:
        """Requests served so far, less those that asked this question."""
        self._status_requests += 1
        counters = client.ask(self.port, client.request("/status")).body.splitlines()[2]
        return int(counters.split()[2]) - self._status_requests

    @contextmanager
    def expecting(self, calls: int, what: str) -> Iterator[None]:
        """Fails the run unless the block causes exactly that many calls."""
        before = self.calls()
        yield
        made = self.calls() - before
        require(made == calls, f"{what} made {made:,} origin calls, not {calls:,}")


def document(size: int) -> bytes:
    """A product list of exactly `size` bytes that compresses about as well as a real one."""
    rng = random.Random(size)
    words = ["oak", "linen", "copper", "stool", "lamp", "kettle", "tall", "folding", "blue", "outdoor"]
    products: list[dict[str, object]] = []
    while len(json.dumps(products)) < size - 200:
        name = " ".join(rng.sample(words, 3))
        products.append({"id": rng.randbytes(8).hex(), "name": name, "cents": rng.randrange(100_000)})
    return json.dumps({"products": products}).ljust(size).encode()
