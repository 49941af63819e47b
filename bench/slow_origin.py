"""The slow origin: it holds every call, answers them at one known moment, and counts them."""

import selectors
import socket
import time

from bench.server import HOST

FRESH_SECONDS = 2

_BODY = b'{"answer": "worth the wait"}'.ljust(1024)
_ANSWER = (
    f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(_BODY)}\r\n"
    f"Cache-Control: max-age={FRESH_SECONDS}\r\nConnection: close\r\n\r\n"
).encode() + _BODY


class SlowOrigin:
    """Runs on the caller's thread, and only during `serve`."""

    def __init__(self) -> None:
        self._listener = socket.create_server((HOST, 0), backlog=4096)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ, self._listener)
        self.port: int = self._listener.getsockname()[1]

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            key.data.close()
        self._selector.close()

    def serve(self, hold_seconds: float, linger_seconds: float) -> tuple[int, int]:
        """Holds calls, answers them, then any latecomers. Returns their count and the time it answered."""
        held = []
        deadline = time.monotonic() + hold_seconds
        while time.monotonic() < deadline:
            held += self._next_calls(deadline)
        answered_ns = time.time_ns()
        calls = _answer(held)
        deadline = time.monotonic() + linger_seconds
        while time.monotonic() < deadline:
            calls += _answer(self._next_calls(deadline))
        return calls, answered_ns

    def _next_calls(self, deadline: float) -> list[socket.socket]:
        calls = []
        for key, _ in self._selector.select(deadline - time.monotonic()):
            if key.data is self._listener:
                connection, _ = self._listener.accept()
                self._selector.register(connection, selectors.EVENT_READ, connection)
                continue
            self._selector.unregister(key.data)
            if key.data.recv(65536):
                calls.append(key.data)
            else:
                key.data.close()
        return calls


def _answer(calls: list[socket.socket]) -> int:
    for connection in calls:
        with connection:
            connection.sendall(_ANSWER)
    return len(calls)
