"""What the benchmark's small applications share: a threaded server that counts reads and revisions."""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Generic, TypeVar

from bench.server import HOST

_Resource = TypeVar("_Resource")


class Application(ThreadingHTTPServer, Generic[_Resource]):
    request_queue_size = 256

    def __init__(self, handler: type[BaseHTTPRequestHandler]) -> None:
        super().__init__((HOST, 0), handler)
        self.lock = threading.Lock()
        self.revisions: Counter[_Resource] = Counter()
        self.reads = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """A proxy that is stopped resets its connections. A request that fails shows at the client."""


def send_json(handler: BaseHTTPRequestHandler, response: object) -> None:
    body = json.dumps(response).encode()
    handler.send_response(200)
    handler.send_header("Content-Type", "application/json")
    handler.send_header("Content-Length", str(len(body)))
    handler.end_headers()
    handler.wfile.write(body)
