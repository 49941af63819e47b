"""What a run needs from the machine, and the description of it that goes with the figures."""

import json
import os
import platform
import re
import resource
import shutil
import subprocess
from pathlib import Path

from bench.verify import require

_REPOSITORY = Path(__file__).resolve().parent.parent
_VERSION_FLAGS = {
    "haproxy": "-v",
    "nginx": "-v",
    "varnishd": "-V",
    "redis-server": "--version",
    "wrk": "-v",
    "h2load": "--version",
    "openssl": "version",
}
_INSTALL = "apt-get install haproxy nginx varnish redis-server wrk nghttp2-client openssl"


def require_tools() -> None:
    require(platform.system() == "Linux", "the benchmark needs Linux")
    # Debian keeps the peers in sbin, which is on root's PATH only.
    os.environ["PATH"] += ":/usr/local/sbin:/usr/sbin"
    missing = [tool for tool in _VERSION_FLAGS if not shutil.which(tool)]
    require(not missing, f"not installed: {', '.join(missing)}. On Debian: {_INSTALL}")


def herdless_binary() -> Path:
    """The binary that HERDLESS names, or else a new release build."""
    if named := os.environ.get("HERDLESS"):
        found = shutil.which(named)
        require(found is not None, f"HERDLESS={named} is not an executable")
        return Path(found or named).resolve()
    command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    build = subprocess.run(command, cwd=_REPOSITORY, stdout=subprocess.PIPE, text=True, check=False)
    require(build.returncode == 0, "the build failed")
    artifacts = map(json.loads, build.stdout.splitlines())
    return next(Path(artifact["executable"]) for artifact in artifacts if artifact.get("executable"))


def claim_cores() -> tuple[int, int]:
    """Returns the proxy's core and the load's, and moves this process, and so wrk, to the second."""
    cores = sorted(os.sched_getaffinity(0))
    require(len(cores) >= 2, "the benchmark needs two cores")
    proxy_core = cores[0]
    topology = Path(f"/sys/devices/system/cpu/cpu{proxy_core}/topology/thread_siblings_list")
    siblings = re.findall(r"\d+", topology.read_text()) if topology.exists() else []
    load_core = next((core for core in cores[1:] if str(core) not in siblings), cores[1])
    os.sched_setaffinity(0, {load_core})
    return proxy_core, load_core


def raise_open_file_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def describe(binary: Path) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    hardware = (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, Linux {platform.release()}"
    )
    versions = [f"{tool} {_version(tool, flag)}" for tool, flag in _VERSION_FLAGS.items()]
    software = ", ".join([f"herdless {_version(str(binary), '--version')}", *versions])
    return f"{hardware}, load average {os.getloadavg()[0]:.1f}\n{software}"


def _version(program: str, flag: str) -> str:
    output = subprocess.run([program, flag], capture_output=True, text=True, check=False)
    found = re.search(r"\d+\.\d+\.\d+", output.stdout + output.stderr)
    return found[0] if found else "?"
