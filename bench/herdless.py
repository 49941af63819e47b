"""herdless and its Redis, with default settings but for sizes and lifetimes."""

import json
from dataclasses import dataclass, field
from typing import Any

from bench import client
from bench.proxy import STALE_SECONDS, Proxy, Setup
from bench.rig import Rig
from bench.server import HOST, Server
from bench.verify import InvalidRunError, require


@dataclass(frozen=True)
class Herdless(Proxy):
    admin_port: int = field(kw_only=True)

    def stats(self) -> Any:  # noqa: ANN401 (JSON)
        return json.loads(client.ask(self.admin_port, client.request("/stats")).body)

    def require_steady_redis(self) -> None:
        """An instance that lost Redis serves on without it, which is cheaper and not what was asked."""
        redis = self.stats()["redis"]
        require(redis["state"] == "up" and redis["outages"] == 0, f"{self.name} lost Redis: {redis}")

    def is_ready(self) -> bool:
        try:
            client.ask(self.admin_port, client.request("/readyz"))
        except (ConnectionError, InvalidRunError):
            return False
        return True


def purge_request(by: str, value: str) -> str:
    return client.request("/purge", method="POST", body=json.dumps({by: value}))


def start_redis(rig: Rig, *arguments: str) -> Server:
    """Runs Redis on the proxy's core, without persistence."""
    port = rig.port()
    command = ["redis-server", "--bind", HOST, "--port", str(port), "--save", "", "--dir", str(rig.scratch)]
    return rig.start([*command, *arguments], port)


def start(
    rig: Rig,
    setup: Setup,
    redis: Server | None,
    *,
    name: str = "herdless",
    more: str = "",
    routes: str | None = None,
    purge_wait: bool = True,
    env: dict[str, str] | None = None,
) -> Herdless:
    """Runs one instance. `more` is TOML that continues the [defaults] table, and `routes` takes its place."""
    port, admin_port = rig.port(), rig.port()
    defaults = f"""
        [defaults]
        cache = {json.dumps(setup.cache)}
        ttl = {STALE_SECONDS}
        refresh = {setup.fresh_seconds}
        {more}
    """
    config = f"""
        server.listen = "{HOST}:{port}"
        {f'server.tls = {{ cert = "{setup.pem}", key = "{setup.pem}" }}' if setup.pem else ""}
        admin.listen = "{HOST}:{admin_port}"
        upstream.url = "http://{HOST}:{setup.origin_port}"
        memory.size = "{setup.cache_mib}MiB"
        {f'redis.url = "redis://{HOST}:{redis.port}"' if redis else ""}
        {"" if purge_wait else "redis.purge_wait = false"}
        {routes or defaults}
    """
    path = rig.write(f"{port}.toml", config)
    variables = ["env", *(f"{key}={value}" for key, value in env.items())] if env else []
    server = rig.start(
        [*variables, str(rig.options.binary), "serve", "--config", str(path)], port, setup.core
    )
    instance = Herdless(name, server, redis, admin_port=admin_port)
    server.wait_until(instance.is_ready, "become ready")
    return instance
