"""A server that the benchmark started, and what Linux says it costs."""

import os
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from bench.verify import require

HOST = "127.0.0.1"
MIB = 2**20
_PATIENCE_SECONDS = 60
_TCP_LISTEN = "0A"


class Server:
    """A process and its descendants, listening on one loopback port."""

    def __init__(self, command: list[str], port: int, core: int, log: Path) -> None:
        self.port = port
        self._program = Path(command[0]).name
        self._log = log
        # HERDLESS_UPSTREAM and the like would override the config and send the load elsewhere.
        ours = ("HERDLESS", "RUST_LOG", "OTEL_")
        env = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                ["taskset", "--cpu-list", str(core), *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,
            )

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_until(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            hopeful = self._process.poll() is None and time.monotonic() < deadline
            require(hopeful, f"{self._program} did not {what}:\n{self.log()[-2000:]}")
            time.sleep(0.005)

    def is_listening(self) -> bool:
        """Whether this very process holds the port, so that no stranger is ever put under load."""
        with Path("/proc/net/tcp").open() as table:
            next(table)
            listeners = takewhile(lambda row: row[3] == _TCP_LISTEN, map(str.split, table))
            sockets = {f"socket:[{row[9]}]" for row in listeners if row[1].endswith(f":{self.port:04X}")}
        with suppress(OSError):
            return any(
                str(fd.readlink()) in sockets for fd in Path(f"/proc/{self._process.pid}/fd").iterdir()
            )
        return False

    def cpu_seconds(self) -> float:
        """User and system time of every thread, from the scheduler's clock: /proc counts in 10 ms ticks."""
        return sum(time.clock_gettime(_cpu_clock(pid)) for pid in self._family())

    def resident_bytes(self) -> int:
        pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in self._family())
        return pages * os.sysconf("SC_PAGE_SIZE")

    def peak_resident_bytes(self) -> int:
        """The most that the process has ever held, without its descendants."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def stop(self) -> None:
        if self._process.poll() is None:
            for pid in self._family():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self._process.wait()

    def _family(self) -> list[int]:
        children = defaultdict(list)
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
                children[parent].append(int(stat.parent.name))
        family = [self._process.pid]
        for pid in family:
            family.extend(children[pid])
        return family


def _cpu_clock(pid: int) -> int:
    """What clock_getcpuclockid(3) returns; Python does not wrap it."""
    return (~pid << 3) | 2
