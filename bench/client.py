"""A small HTTP/1.1 client whose arrival times are the kernel's, so that Python's speed is not measured."""

import socket
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from bench.server import HOST
from bench.verify import require

_SO_TIMESTAMPNS = 35
_TIMESPEC = struct.Struct("ll")
_ANCILLARY_BYTES = socket.CMSG_SPACE(_TIMESPEC.size)
_PATIENCE_SECONDS = 30


def request(
    path: str, *, method: str = "GET", headers: Mapping[str, str] | None = None, body: str = ""
) -> str:
    fields = {"Host": HOST, **(headers or {})}
    if body:
        fields |= {"Content-Type": "application/json", "Content-Length": str(len(body))}
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", body])


@dataclass(frozen=True)
class Answer:
    head: bytes
    body: bytes
    arrived_ns: int
    """When the last byte reached the socket, on the clock of `time.time_ns`, however late it was read."""

    def header(self, name: str) -> str | None:
        return _header(self.head, name)


class Connection:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((HOST, port), timeout=_PATIENCE_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self._arrived_ns = 0

    def close(self) -> None:
        self._socket.close()

    def send(self, message: str) -> None:
        self._socket.sendall(message.encode())

    def receive(self) -> Answer:
        """The next answer, which must be a 200 with a Content-Length, as all in this benchmark are."""
        data = self._read()
        while b"\r\n\r\n" not in data:
            data += self._read()
        head, _, body = data.partition(b"\r\n\r\n")
        length = _header(head, "content-length")
        require(head[9:12] == b"200" and length is not None, f"unexpected answer: {data[:600]!r}")
        while len(body) < int(length or 0):
            body += self._read()
        return Answer(head, body, self._arrived_ns)

    def ask(self, message: str) -> Answer:
        self.send(message)
        return self.receive()

    def _read(self) -> bytes:
        data, ancillary, _, _ = self._socket.recvmsg(65536, _ANCILLARY_BYTES)
        require(bool(data), "the server closed a connection")
        for _, _, timestamp in ancillary:
            seconds, nanoseconds = _TIMESPEC.unpack(timestamp)
            self._arrived_ns = seconds * 10**9 + nanoseconds
        return data


@contextmanager
def connections(ports: Sequence[int]) -> Iterator[list[Connection]]:
    """One open connection for each item of `ports`."""
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Connection(port))) for port in ports]


def ask(port: int, message: str) -> Answer:
    with closing(Connection(port)) as connection:
        return connection.ask(message)


def _header(head: bytes, name: str) -> str | None:
    start = head.lower().find(f"\r\n{name}:".encode())
    if start < 0:
        return None
    return head[start + len(name) + 3 :].partition(b"\r\n")[0].strip().decode()
