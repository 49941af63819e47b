"""Checks that imports in src/ go one way.

No files may import each other in a circle, and a top-level module may import only from its own row
and the rows above it in the table of modules in docs/architecture.md.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent

# A module's path below the crate, such as ("cache", "fill").
Module = tuple[str, ...]


def source_files() -> dict[Module, Path]:
    """Every module that has a file, except the crate's roots and files of tests."""
    files = {
        path.relative_to(ROOT / "src").with_suffix("").parts: path for path in (ROOT / "src").rglob("*.rs")
    }
    return {module: path for module, path in files.items() if module[-1] not in ("lib", "main", "tests")}


def code_of(path: Path) -> str:
    """A file without comments, visibility markers, inline tests, and paths that a macro's caller imports."""
    text = path.read_text().partition("#[cfg(test)]\nmod tests {")[0]
    return re.sub(r"//.*|pub\(in [\w:]+\)|\$crate[\w:]+", "", text)


def paths_in(code: str) -> Iterator[list[str]]:
    """Each `a::b::c` in the code. Of `a::{b, c::d}` it yields `a::b` and `a::c::d`."""
    for prefix, group in re.findall(r"(?<![\w:])((?:\w+::)+\w*)(\{[^;]*\})?", code):
        for member in re.findall(r"[\w:]+", group) or [""]:
            yield (prefix + member).split("::")


def resolve(path: list[str], importer: Module, modules: dict[Module, Path]) -> Module | None:
    """The innermost module with a file that `path` goes through. None for another crate's path."""
    first, *rest = path
    starts = {"crate": (), "self": importer, "super": importer[:-1]}
    found: Module = starts.get(first, (*importer, first))
    if first not in starts and found not in modules:
        return None
    for name in rest:
        if name == "super":
            found = found[:-1]
        elif (*found, name) in modules:
            found = (*found, name)
        else:
            break
    return found or None


def documented_rows() -> dict[str, int]:
    """The row of each top-level module in the manual's table."""
    section = (ROOT / "docs/architecture.md").read_text().split("## Modules")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)`", cell)}


def problems() -> Iterator[str]:
    modules, rows = source_files(), documented_rows()
    imports: dict[Module, set[Module]] = {}
    for module, file in modules.items():
        resolved = (resolve(path, module, modules) for path in paths_in(code_of(file)))
        imports[module] = {other for other in resolved if other and other != module}

    if mismatched := {module[0] for module in modules} ^ rows.keys():
        yield f"src/ and the table in docs/architecture.md disagree about {sorted(mismatched)}"
        return
    for module, imported in imports.items():
        for name in sorted({other[0] for other in imported if rows[other[0]] > rows[module[0]]}):
            file = modules[module].relative_to(ROOT)
            yield f"{file} imports {name}, which is below it in docs/architecture.md"
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        circle = " -> ".join("::".join(module) for module in reversed(error.args[1]))
        yield f"these import each other in a circle: {circle}"


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or None)
