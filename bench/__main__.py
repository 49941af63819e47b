"""Measures herdless, beside HAProxy, nginx and Varnish where they can do the same job.

A proxy has one core, shared with its Redis, whose CPU time counts as its own. The load and the origin
have another. Figures are medians of alternating rounds; a ratio above 1 means that herdless is ahead.
Set HERDLESS to a binary to skip the release build.
"""

import argparse
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from bench import curves, machine, plot
from bench.report import Report
from bench.rig import Options, Rig
from bench.scenarios import (
    advice,
    bloom,
    changes,
    cost,
    database,
    entries,
    fleet,
    footprint,
    full_record,
    growth,
    herd,
    latency,
    learning,
    permissions,
    pressure,
    protocols,
    purge,
    record,
    replicas,
    rules,
    soak,
    standby,
    tokens,
    traces,
)
from bench.verify import InvalidRunError

SCENARIOS: dict[str, tuple[str, Callable[[Rig], Report]]] = {
    "rules": (f"Purge rules from advice, {rules.RATE:,} requests/s", rules.rules),
    "changes": (f"Logged-in reads and writes, {changes.RATE:,} requests/s", changes.changes),
    "hit": ("Hit, 1 KiB", cost.hit),
    "hit-large": ("Hit, 64 KiB", cost.large_hit),
    "hit-browser": ("Hits over 100,000 keys, browser headers", cost.browser_hit),
    "hit-redis": ("Hits from Redis, against peers' own memory", cost.redis_hit),
    "hit-jwt": (f"Hits with RS256 tokens of {tokens.USERS:,} users", tokens.jwt_hit),
    "hit-check": (f"Hits with remembered checks of {permissions.USERS:,} users", permissions.checked_hit),
    "hit-tls": ("Hit over TLS, 1 KiB", protocols.tls),
    "hit-h2": ("Hit over HTTP/2, 1 KiB", protocols.http2),
    "hit-h2-tls": ("Hit over HTTP/2 and TLS, 1 KiB", protocols.http2_tls),
    "miss": ("Miss, 1 KiB", cost.miss),
    "pass": ("Pass-through, 1 KiB", cost.pass_through),
    "traces": ("Hits with traces on", traces.traces),
    "latency": (f"Hits at a fixed {latency.RATE:,} requests/s", latency.fixed_rate),
    "herd": (f"{herd.CROWD:,} simultaneous requests over {herd.INSTANCES} instances", herd.herd),
    "idle": ("Memory when idle", footprint.idle),
    "entries": ("100,000 and 1,000,000 entries", entries.entries),
    "connections": (f"{footprint.CONNECTIONS:,} open connections", footprint.open_connections),
    "purge": ("Time until a purge returns", purge.purge_latency),
    "purge-log": ("Hits with an empty and a full purge log", purge.purge_log),
    "write-wait": (f"What waiting for {fleet.INSTANCES} instances adds to a write", fleet.write_wait),
    "write-cost": ("Redis's work for a write", fleet.write_cost),
    "postgres": (f"From a commit to its purge on {database.INSTANCES} instances", database.delay),
    "postgres-wait": ("What waiting for its purges adds to a write", database.wait),
    "pgbench": ("What the triggers in PostgreSQL cost", database.cost),
    "standby": ("Old content after a write, with reads from a lagging standby", standby.standby),
    "download": ("Memory during a 2 GiB download", footprint.download),
    "json-tags": (f"Taking the ids from a list of {growth.LIST_MIB} MiB", growth.json_tags),
    "growth": ("Time and memory at ten times the input", growth.growth),
    "pressure": (
        f"Peak memory under large bodies, JSON, lookups and slow clients, {pressure.TIER_MIB} MiB tier",
        pressure.pressure,
    ),
    "replicas": (
        f"Requests that succeed when one of three replicas fails, {replicas.RATE}/s",
        replicas.replicas,
    ),
    "bloom": ("Bloom filter", bloom.bloom),
    "advice": ("Predicted against measured, for at most 1% wrong responses", advice.advice),
    "learning": ("Learned refresh against a fixed one", learning.learning),
    "record": ("What the traffic recording adds to a hit", record.record),
    "full-record": ("Advice from a traffic recording that fills up", full_record.full_record),
    "gitea": ("Permission checks in front of Gitea, which must be on the PATH", permissions.real_gitea),
    "soak": ("Memory under mixed traffic", soak.soak),
}
DEFAULT = [name for name in SCENARIOS if name not in ("gitea", "soak")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python3 -m bench",
        description=__doc__,
        epilog="scenarios:\n" + "\n".join(f"  {name:13}{title}" for name, (title, _) in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "scenarios", nargs="*", metavar="SCENARIO", default=DEFAULT, help="default: all but gitea and soak"
    )
    parser.add_argument(
        "--rounds", type=int, default=5, metavar="N", help="rounds for each proxy (default: 5)"
    )
    parser.add_argument("--soak-minutes", type=int, default=10, metavar="N", help="default: 10")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="write the CPU comparison as an SVG chart")
    parser.add_argument("--curves", type=Path, metavar="FILE", help="write learning's curves as an SVG chart")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.scenarios if name not in SCENARIOS]:
        parser.error(f"no scenario {unknown[0]!r}; choose from {', '.join(SCENARIOS)}")
    if min(arguments.rounds, arguments.soak_minutes) < 1:
        parser.error("--rounds and --soak-minutes must be at least 1")
    for flag, file in (("--plot", arguments.plot), ("--curves", arguments.curves)):
        if file and not file.parent.is_dir():
            parser.error(f"{flag}: there is no directory {file.parent}")
    if arguments.curves and "learning" not in arguments.scenarios:
        parser.error("--curves needs the scenario learning")
    return arguments


def run(name: str, options: Options) -> Report | None:
    """Prints one scenario's report, or why there is none."""
    title, scenario = SCENARIOS[name]
    print(f"\n{name}: {title}", flush=True)
    try:
        with Rig(options) as rig:
            report = scenario(rig)
    except (InvalidRunError, OSError) as error:
        print(f"  FAILED: {error}", flush=True)
        return None
    print(report, flush=True)
    return report


def main() -> int:
    arguments = parse_arguments()
    machine.require_tools()
    binary = machine.herdless_binary()
    machine.raise_open_file_limit()
    options = Options(binary, arguments.rounds, arguments.soak_minutes, *machine.claim_cores())
    print(machine.describe(binary))

    started = time.monotonic()
    reports = {name: run(name, options) for name in arguments.scenarios}
    failed = [name for name, report in reports.items() if report is None]
    print(
        f"\nTook {time.monotonic() - started:.0f} s." + (f" Failed: {', '.join(failed)}." if failed else "")
    )

    if arguments.curves and (learned := reports["learning"]) and learned.curves:
        arguments.curves.write_text(curves.svg(learned.curves), encoding="utf-8")
    if arguments.plot:
        panels = {
            SCENARIOS[name][0]: report.cpu_us for name, report in reports.items() if report and report.cpu_us
        }
        if not panels:
            sys.exit("nothing to plot: no hit, miss or pass scenario gave figures")
        arguments.plot.write_text(plot.svg(panels), encoding="utf-8")
    return 1 if failed else 0


if __name__ == "__main__":
    # The servers have sessions of their own, so only unwinding stops them.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        sys.exit(main())
    except InvalidRunError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
