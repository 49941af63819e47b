"""An origin that serves given files, for scenarios about what is in a body, and the JSON for it."""

import json
import random
from collections.abc import Callable, Mapping

from bench import nginx
from bench.rig import Rig
from bench.server import HOST

LOOKUP = """
    [session]
    lookup = { path = "/me/" }
"""
"""The settings under which a token is looked up at this origin. Those that start with `user-` are live."""

_PROFILE_BYTES = 95_000


def start(rig: Rig, files: Mapping[str, bytes]) -> int:
    """Serves each file for any method and any path under /NAME/, and returns the port."""
    port = rig.port()
    profile = b'{"tenant":7,"grants":%s}' % listed(_PROFILE_BYTES, bare_row)
    for name, content in {**files, "me": profile}.items():
        (rig.memory_scratch / f"{name}.json").write_bytes(content)
    locations = "".join(
        f"location /{name}/ {{ try_files /{name}.json =404; error_page 405 =200 /{name}/; }}"
        for name in files
    )
    http = f"""
        default_type application/json;
        sendfile on;
        client_max_body_size 0;
        server {{
            listen {HOST}:{port} backlog=4096;
            root {rig.memory_scratch};
            {locations}
            location /me/ {{
                if ($http_authorization !~ "^Bearer user-") {{ return 401; }}
                try_files /me.json =404;
            }}
        }}
    """
    nginx.start(rig, port, http, rig.options.load_core)
    return port


def listed(size: int, row: Callable[[int], object]) -> bytes:
    """A list of as many rows as fit in `size` bytes."""
    rows: list[bytes] = []
    length = 1
    while length + len(text := json.dumps(row(len(rows)), separators=(",", ":")).encode()) < size:
        rows.append(text)
        length += len(text) + 1
    return b"[%s]" % b",".join(rows)


def bare_row(number: int) -> object:
    """The most objects for a body's size. Ids repeat, since an entry may have only 10,000 tags."""
    return {"id": number % 100}


def product_row(number: int) -> object:
    """About 800 bytes, as an API would write it."""
    rng = random.Random(number)
    words = ["oak", "linen", "copper", "stool", "lamp", "kettle", "tall", "folding", "blue", "outdoor"]
    return {
        "__typename": "Product",
        "id": number,
        "name": " ".join(rng.sample(words, 3)),
        "description": " ".join(rng.choices(words, k=50)),
        "variants": [
            {"sku": rng.randbytes(8).hex(), "cents": rng.randrange(100_000), "stocked": True, "sizes": [1, 2]}
            for _ in range(6)
        ],
    }
