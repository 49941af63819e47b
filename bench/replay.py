"""Sends planned requests at their pace, and counts the origin calls and wrong responses that they get."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from bench import client
from bench.verify import require

CLIENTS = 16


@dataclass(frozen=True)
class Visit:
    due_seconds: float
    instance: int
    method: str
    url: str


_Planned = TypeVar("_Planned", bound=Visit)


@dataclass
class Ledger:
    """What the clients know, shared between their threads."""

    writing: threading.Lock = field(default_factory=threading.Lock)
    written: Counter[Hashable] = field(default_factory=Counter)
    revisions_read: set[Hashable] = field(default_factory=set)
    verdicts: list[bool] = field(default_factory=list)

    def row(self, name: str, origin_calls: int) -> list[str]:
        """The calls, also as a multiple of the fewest, and the wrong responses, also as a share."""
        wrong, excess = self.verdicts.count(False), origin_calls / len(self.revisions_read)
        return [name, f"{origin_calls:,}", f"{excess:.2f}", f"{wrong:,}", f"{wrong / len(self.verdicts):.1%}"]


def popular(dice: random.Random, count: int) -> int:
    """A number below `count`, by Zipf's law."""
    return dice.choices(range(count), [1 / rank for rank in range(1, count + 1)])[0]


def replay(
    visits: Sequence[_Planned],
    ports: Sequence[int],
    send: Callable[[client.Connection, _Planned, Ledger], None],
) -> Ledger:
    ledger, began = Ledger(), time.monotonic()

    def play(share: Sequence[_Planned]) -> None:
        with client.connections(ports) as connections:
            for visit in share:
                time.sleep(max(0, began + visit.due_seconds - time.monotonic()))
                send(connections[visit.instance], visit, ledger)

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(play, [visits[first::CLIENTS] for first in range(CLIENTS)]))
    require(time.monotonic() - began < visits[-1].due_seconds * 1.1, "the clients could not keep their pace")
    return ledger
