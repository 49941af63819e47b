"""What a scenario found, and its form on the terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bench.proxy import is_ours
from bench.server import MIB

Curve = Sequence[tuple[float, float]]
"""Wrong answers in percent, and origin calls per 100 reads, for ever longer settings of refresh."""


@dataclass(frozen=True)
class Report:
    rows: Sequence[Sequence[str]]
    """The first column is aligned left and the others right."""
    notes: Sequence[str] = ()
    cpu_us: Mapping[str, float] | None = None
    """CPU time per request by proxy, where a scenario belongs in the plot."""
    curves: Mapping[str, Mapping[str, Curve]] | None = None
    """By population and then by kind of refresh, where a scenario has a line chart."""

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        lines = [
            "   ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for label, *cells in self.rows
        ]
        return "\n".join(f"  {line}".rstrip() for line in [*lines, *self.notes])


def ratios(figures: Mapping[str, float], what: str) -> list[str]:
    """The lowest peer's figure over each of ours. Above 1, herdless is ahead."""
    best = min((name for name in figures if not is_ours(name)), key=lambda name: figures[name])
    return [
        f"{what}, {best} / {name}: {figures[best] / figures[name]:.2f}" for name in figures if is_ours(name)
    ]


def mib(size: float) -> str:
    return f"{size / MIB:.1f} MiB"
