"""What every proxy under test has in common."""

from dataclasses import dataclass
from pathlib import Path

from bench.origin import LIFETIME_SECONDS
from bench.server import Server
from bench.wrk import CONNECTIONS

STALE_SECONDS = 7200
"""How long a copy is kept, by the proxies that can serve a stale one."""


@dataclass(frozen=True)
class Setup:
    """What all proxies in a scenario are asked to do; each says it in its own language."""

    origin_port: int
    cache: bool = True
    cache_mib: int = 512
    fresh_seconds: int = LIFETIME_SECONDS
    clients: int = CONNECTIONS
    keys: int = 1
    body_bytes: int = 1024
    core: int | None = None
    pem: Path | None = None
    """A key and its certificate, if clients come by TLS."""
    http2: bool = False


@dataclass(frozen=True)
class Proxy:
    name: str
    server: Server
    redis: Server | None = None

    @property
    def port(self) -> int:
        return self.server.port

    def cpu_seconds(self) -> float:
        """The proxy's CPU time, and that of its Redis."""
        return self.server.cpu_seconds() + (self.redis.cpu_seconds() if self.redis else 0)


def is_ours(name: str) -> bool:
    return name.startswith("herdless")
