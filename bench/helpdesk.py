"""A logged-in API whose data changes: tickets, read one at a time or in pages. It knows of no cache."""

import base64
import hmac
import json
import time
from http.server import BaseHTTPRequestHandler

from bench.application import Application

COMPANIES = 5
TICKETS_EACH = 160
PAGE_SIZE = 8
JWT_SECRET = "only-for-this-benchmark-on-loopback"

_WORK_SECONDS = 0.005


def token(company: int, user: int) -> str:
    """An HS256 JWT, good for an hour."""
    claims = {"sub": str(user), "company": company, "exp": int(time.time()) + 3600}
    signed = b".".join(_encode(json.dumps(part).encode()) for part in ({"alg": "HS256"}, claims))
    return (signed + b"." + _encode(hmac.digest(JWT_SECRET.encode(), signed, "sha256"))).decode()


def tickets_at(url: str, company: int) -> range:
    """The ids in the answer to /tickets/ID, or to /tickets?page=N, which is another list for each company."""
    path, _, page = url.partition("?page=")
    if not page:
        ticket = int(path.removeprefix("/tickets/"))
        return range(ticket, ticket + 1)
    first = company * TICKETS_EACH + int(page) * PAGE_SIZE
    return range(first, first + PAGE_SIZE)


class Helpdesk(Application[int]):
    def __init__(self) -> None:
        super().__init__(_Handler)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Helpdesk

    def do_GET(self) -> None:
        if self.path == "/company":
            self._send({})
            return
        with self.server.lock:
            self.server.reads += 1
        self._send_tickets()

    def do_PATCH(self) -> None:
        with self.server.lock:
            self.server.revisions.update(tickets_at(self.path, self._company()))
        self._send_tickets()

    def log_message(self, *_: object) -> None:
        pass

    def _company(self) -> int:
        claims = self.headers["Authorization"].split(".")[1]
        return int(json.loads(base64.urlsafe_b64decode(claims + "=="))["company"])

    def _send_tickets(self) -> None:
        ids = tickets_at(self.path, self._company())
        tickets = [{"id": ticket, "revision": self.server.revisions[ticket]} for ticket in ids]
        time.sleep(_WORK_SECONDS)
        self._send({"tickets": tickets})

    def _send(self, answer: object) -> None:
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Company", str(self._company()))
        self.end_headers()
        self.wfile.write(body)


def _encode(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
