"""The table of imports in docs/architecture.md."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
# Every place but the exporter may import these.
SHARED = {"arrow_utils", "drift", "errors", "metrics", "options", "wording"}
MAY_IMPORT = {
    "exporter": set(),
    **{place: {"errors"} for place in sorted(SHARED)},
    "corpus": SHARED,
    "store": SHARED,
    "kernels": SHARED | {"exporter"},
    "engine": SHARED | {"exporter", "kernels"},
    "run": SHARED | {"corpus", "engine", "exporter", "store"},
    "bench": SHARED | {"corpus", "engine", "exporter", "kernels", "run"},
    "analysis": SHARED | {"corpus", "store"},
}


def imports(place):
    """The full name of all that the place's files import from other places, inside functions too."""
    base = ROOT if place == "exporter" else ROOT / "scorer"
    files = [*base.glob(f"{place}.py"), *base.glob(f"{place}/**/*.py")]
    assert files
    for file in files:
        package = ".".join(("fastppl", *file.parent.relative_to(base).parts))
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                source = [] if isinstance(node, ast.Import) else ["." * node.level + (node.module or "")]
                for alias in node.names:
                    name = ".".join([*(resolve_name(each, package) for each in source), alias.name]).split(
                        "."
                    )
                    if name[0] == "fastppl" and name[1:2] != [place]:
                        yield name


@pytest.mark.parametrize("place", MAY_IMPORT)
def test_a_place_imports_only_what_the_table_allows_and_only_public_names(place):
    assert [name for name in imports(place) if name[1] not in MAY_IMPORT[place] or len(name) > 3] == []


def test_the_table_has_every_place():
    places = {path.stem for path in (ROOT / "scorer").iterdir() if not path.name.startswith(("_", "py."))}
    assert places | {"exporter"} == {*MAY_IMPORT, "cli"}
