"""Checks that imports in src/ go one way.

No files may import each other in a circle, and a module may import only from its own row and the
rows above it in the table of modules in docs/architecture.md. A module that the table does not
name is in the row of its nearest ancestor.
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


def documented_rows() -> dict[Module, int]:
    """The row of each module that the manual's table names."""
    section = (ROOT / "docs/architecture.md").read_text().split("## Modules")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE)
    return {
        tuple(name.split("::")): row
        for row, cell in enumerate(cells)
        for name in re.findall(r"`([\w:]+)`", cell)
    }


def row_of(module: Module, rows: dict[Module, int]) -> int:
    return rows[module] if module in rows else row_of(module[:-1], rows)


def problems() -> Iterator[str]:
    modules, rows = source_files(), documented_rows()
    imports: dict[Module, set[Module]] = {}
    for module, file in modules.items():
        resolved = (resolve(path, module, modules) for path in paths_in(code_of(file)))
        imports[module] = {other for other in resolved if other and other != module}

    if mismatched := ({module[:1] for module in modules} - rows.keys()) | (rows.keys() - modules.keys()):
        names = sorted("::".join(module) for module in mismatched)
        yield f"src/ and the table in docs/architecture.md disagree about {names}"
        return
    for module, imported in imports.items():
        for other in sorted(imported):
            if row_of(other, rows) > row_of(module, rows):
                file = modules[module].relative_to(ROOT)
                yield f"{file} imports {'::'.join(other)}, which is below it in docs/architecture.md"
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        circle = " -> ".join("::".join(module) for module in reversed(error.args[1]))
        yield f"these import each other in a circle: {circle}"


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or None)
