"""A PostgreSQL server with its default settings, and the client programs that come with it."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.rig import Rig
from bench.server import HOST
from bench.verify import require

_USER = "bench"


class Postgres:
    """Runs on the load's core, since the proxies that follow it have the other."""

    def __init__(self, rig: Rig, standby_of: "Postgres | None" = None, apply_delay: float = 0) -> None:
        """A standby applies each commit `apply_delay` seconds after it was made."""
        # Debian keeps the server's programs off the PATH.
        initdb = shutil.which("initdb") or next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
        require(initdb is not None, "PostgreSQL is not installed. On Debian: apt-get install postgresql")
        self._programs = Path(initdb or "").resolve().parent
        self._port = rig.port()
        data = rig.directory()
        as_user = []
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(data, "nobody")
            as_user = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"]
        if standby_of:
            create = ["pg_basebackup", "-R", "--checkpoint=fast", "-d", standby_of.url("postgres")]
        else:
            create = ["initdb", "--auth=trust", "-U", _USER]
        _run([*as_user, self._program(create[0]), *create[1:], "--no-sync", "-D", str(data)])
        command = [*as_user, self._program("postgres"), "-D", str(data), "-h", HOST, "-p", str(self._port)]
        # The server is killed in the end, and this leaves nothing behind in /dev/shm.
        command += ["-k", "", "--dynamic_shared_memory_type=mmap"]
        command += [f"--recovery_min_apply_delay={apply_delay * 1000:.0f}ms"]
        server = rig.start(command, self._port, rig.options.load_core)
        server.wait_until(lambda: "ready to accept" in server.log(), "become ready")

    def url(self, database: str) -> str:
        return f"postgres://{_USER}@{HOST}:{self._port}/{database}"

    def run(self, database: str, script: str) -> str:
        return _run(self._psql(database), script)

    def pgbench(self, database: str, *arguments: str) -> str:
        return _run([self._program("pgbench"), *arguments, self.url(database)])

    @contextmanager
    def session(self, database: str) -> Iterator["Session"]:
        pipe = subprocess.PIPE
        with subprocess.Popen(self._psql(database), stdin=pipe, stdout=pipe, text=True) as process:
            yield Session(process)

    def _psql(self, database: str) -> list[str]:
        return [self._program("psql"), "-XAtq", "--set=ON_ERROR_STOP=1", self.url(database)]

    def _program(self, name: str) -> str:
        return str(self._programs / name)


class Session:
    """A connection that stays open, so that a statement's time does not include making one."""

    def __init__(self, psql: "subprocess.Popen[str]") -> None:
        self._psql = psql

    def ask(self, statement: str) -> str:
        """The first line that it gives."""
        assert self._psql.stdin and self._psql.stdout
        print(f"{statement};", file=self._psql.stdin, flush=True)
        line = self._psql.stdout.readline()
        require(bool(line), f"psql ended at: {statement}")
        return line.strip()


def _run(command: list[str], script: str = "") -> str:
    done = subprocess.run(command, input=script, capture_output=True, text=True, check=False, cwd="/")
    require(done.returncode == 0, f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout.strip()
