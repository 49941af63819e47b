"""One scenario's servers and scratch files, all gone when it ends."""

import shutil
import socket
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bench.server import HOST, MIB, Server

_TMPFS = Path("/dev/shm")
_TMPFS_NEEDED = 2048 * MIB


@dataclass(frozen=True)
class Options:
    """What holds for a whole run."""

    binary: Path
    rounds: int
    soak_minutes: int
    proxy_core: int
    load_core: int


class Rig:
    def __init__(self, options: Options) -> None:
        self.options = options
        self._cleanup = ExitStack()
        self._ports: set[int] = set()
        self.scratch = self.directory()
        # nginx caches in files. On a disk it would be charged for the file system.
        roomy = _TMPFS.is_dir() and shutil.disk_usage(_TMPFS).free > _TMPFS_NEEDED
        self.memory_scratch = self.directory(_TMPFS if roomy else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def port(self) -> int:
        """A free port that this rig has not handed out before."""
        while True:
            with socket.create_server((HOST, 0)) as probe:
                port: int = probe.getsockname()[1]
            if port not in self._ports:
                self._ports.add(port)
                return port

    def write(self, name: str, text: str) -> Path:
        path = self.scratch / name
        path.write_text(text)
        return path

    def start(self, command: list[str], port: int, core: int | None = None) -> Server:
        """Runs `command`, on the proxy's core unless told otherwise, and waits until it listens."""
        core = self.options.proxy_core if core is None else core
        server = Server(command, port, core, self.scratch / f"{port}.log")
        self._cleanup.callback(server.stop)
        server.wait_until(server.is_listening, f"listen on port {port}")
        return server

    def directory(self, parent: Path | None = None) -> Path:
        directory = tempfile.TemporaryDirectory(
            prefix="herdless-bench-", dir=parent, ignore_cleanup_errors=True
        )
        return Path(self._cleanup.enter_context(directory))
