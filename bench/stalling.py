"""Clients that ask for large bodies and then barely read them, or never do."""

import socket
import struct
from collections.abc import Iterable
from contextlib import suppress

from bench import client
from bench.server import HOST
from bench.verify import require

_SIP_BYTES = 16 * 1024
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_HEADERS, _SETTINGS, _PING = 1, 4, 6
_END_STREAM_AND_HEADERS = 0x5
# Entries of HPACK's static table (RFC 7541, appendix A): two whole fields, and two names.
_METHOD_GET, _SCHEME_HTTP, _AUTHORITY, _PATH = 0x82, 0x86, 0x01, 0x04


class SlowReader:
    """An HTTP/1.1 client that reads 16 KiB at each `tick`."""

    def __init__(self, port: int, path: str) -> None:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SIP_BYTES)
        self._socket.connect((HOST, port))
        self._socket.sendall(client.request(path).encode())
        self._has_begun = False

    def tick(self) -> None:
        with suppress(BlockingIOError):
            data = self._socket.recv(_SIP_BYTES, socket.MSG_DONTWAIT)
            is_good = bool(data) if self._has_begun else data.startswith(b"HTTP/1.1 200")
            require(is_good, f"a slow reader got {data[:200]!r}")
            self._has_begun = True

    def close(self) -> None:
        self._socket.close()


class StalledStreams:
    """An HTTP/2 connection that pings at each `tick`, and never widens its flow-control window."""

    def __init__(self, port: int, paths: Iterable[str]) -> None:
        self._socket = socket.create_connection((HOST, port))
        requests = [
            _frame(_HEADERS, _END_STREAM_AND_HEADERS, 2 * index + 1, _get(path))
            for index, path in enumerate(paths)
        ]
        self._socket.sendall(b"".join([_PREFACE, _frame(_SETTINGS, 0, 0, b""), *requests]))

    def tick(self) -> None:
        self._socket.sendall(_frame(_PING, 0, 0, bytes(8)))
        with suppress(BlockingIOError):
            require(bool(self._socket.recv(2**20, socket.MSG_DONTWAIT)), "an HTTP/2 connection was closed")

    def close(self) -> None:
        self._socket.close()


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + struct.pack("!BBI", kind, flags, stream) + payload


def _get(path: str) -> bytes:
    authority = bytes([_AUTHORITY, len(HOST)]) + HOST.encode()
    return bytes([_METHOD_GET, _SCHEME_HTTP]) + authority + bytes([_PATH, len(path)]) + path.encode()
