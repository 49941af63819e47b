"""An origin whose items change at known moments, and clients that count how often they get an old version.

Both run in one event loop, so they share a clock. An item's path is /ROUTE/NUMBER, and its body is the
number of changes that it has had.
"""

import asyncio
import math
import random
import socket
import time
from bisect import bisect
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Self

from bench import client
from bench.server import HOST
from bench.verify import InvalidRunError, require

_TICK_SECONDS = 0.004
_MOST_LAG_SECONDS = 1
_VERSION_DIGITS = 8
_END_OF_HEAD = b"\r\n\r\n"

Changes = Sequence[Sequence[float]]
"""For each item, the moments at which it changes, in order."""


@dataclass
class Tally:
    requests: int = 0
    origin_calls: int = 0
    wrong: int = 0
    """Answers that were out of date already when their request was sent."""

    def __add__(self, other: Self) -> "Tally":
        return Tally(
            self.requests + other.requests, self.origin_calls + other.origin_calls, self.wrong + other.wrong
        )

    @property
    def hit_ratio(self) -> float:
        return 1 - self.origin_calls / self.requests

    @property
    def wrong_share(self) -> float:
        return self.wrong / self.requests


def poisson(rng: random.Random, mean_gap: float, seconds: float) -> Iterator[float]:
    """Random moments up to `seconds`. With an infinite gap there are none."""
    at = 0.0
    while math.isfinite(mean_gap) and (at := at + rng.expovariate(1 / mean_gap)) < seconds:
        yield at


class Replay:
    """One run. The origin listens from the start, so that a proxy can be given its port."""

    def __init__(self, changes: Mapping[str, Changes], warm_up_seconds: float) -> None:
        self._changes = changes
        self._warm_up_seconds = warm_up_seconds
        self._listener = socket.create_server((HOST, 0))
        self._began = 0.0
        self._tallies: defaultdict[tuple[str, int], Tally] = defaultdict(Tally)
        self.origin_port: int = self._listener.getsockname()[1]

    def run(self, port: int, reads: Iterable[tuple[float, int]]) -> None:
        """Sends each read, a moment and an item, to every route of the proxy at `port`."""
        try:
            asyncio.run(self._run(port, reads))
        except* InvalidRunError as errors:
            raise errors.exceptions[0] from None

    def total(self, route: str, items: Iterable[int]) -> Tally:
        """What was counted after the warm-up."""
        return sum((self._tallies[route, item] for item in items), Tally())

    def _now(self) -> float:
        return time.monotonic() - self._began

    def _tally(self, route: str, item: int, at: float) -> Tally:
        return self._tallies[route, item] if at >= self._warm_up_seconds else Tally()

    async def _run(self, port: int, reads: Iterable[tuple[float, int]]) -> None:
        origin = await asyncio.start_server(self._serve, sock=self._listener)
        streams = {route: await asyncio.open_connection(HOST, port) for route in self._changes}
        unanswered: dict[str, deque[tuple[float, int]]] = {route: deque() for route in streams}
        self._began = time.monotonic()
        with closing(origin):
            async with asyncio.TaskGroup() as tasks:
                for route, (reader, _) in streams.items():
                    tasks.create_task(self._judge(route, reader, unanswered[route]))
                async for items in self._due(reads):
                    for route, (_, writer) in streams.items():
                        unanswered[route].extend((self._now(), item) for item in items)
                        writer.write("".join(client.request(f"/{route}/{item}") for item in items).encode())
                for route, (_, writer) in streams.items():
                    while unanswered[route]:
                        await asyncio.sleep(_TICK_SECONDS)
                    writer.close()

    async def _due(self, reads: Iterable[tuple[float, int]]) -> AsyncIterator[list[int]]:
        """The items that are due in each tick, at its end."""
        for tick, batch in groupby(reads, lambda read: math.ceil(read[0] / _TICK_SECONDS)):
            await asyncio.sleep(tick * _TICK_SECONDS - self._now())
            yield [item for _, item in batch]

    async def _judge(
        self, route: str, reader: asyncio.StreamReader, unanswered: deque[tuple[float, int]]
    ) -> None:
        with suppress(asyncio.IncompleteReadError):
            while head := await reader.readuntil(_END_OF_HEAD):
                require(head.startswith(b"HTTP/1.1 200"), f"unexpected answer: {head!r}")
                version = int(await reader.readexactly(_VERSION_DIGITS))
                sent, item = unanswered.popleft()
                require(self._now() - sent < _MOST_LAG_SECONDS, "the answers fell behind the requests")
                tally = self._tally(route, item, sent)
                tally.requests += 1
                tally.wrong += version < bisect(self._changes[route][item], sent)
        require(not unanswered, "the proxy closed a connection")

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = f"HTTP/1.1 200 OK\r\nContent-Length: {_VERSION_DIGITS}\r\n\r\n"
        with closing(writer), suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            while request := await reader.readuntil(_END_OF_HEAD):
                _, route, number = request.split(b" ", 2)[1].decode().split("/")
                item, now = int(number), self._now()
                self._tally(route, item, now).origin_calls += 1
                writer.write(f"{head}{bisect(self._changes[route][item], now):{_VERSION_DIGITS}}".encode())
