"""The table of imports in docs/architecture.md."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
# Every place but the exporter may import these.
SHARED = {"arrow_utils", "conversations", "drift", "errors", "metrics", "options", "wording"}
MAY_IMPORT = {
    "exporter": set(),
    **{place: {"errors"} for place in sorted(SHARED)},
    "drift": {"errors", "conversations"},
    "corpus": SHARED,
    "store": SHARED,
    "kernels": SHARED | {"exporter"},
    "engine": SHARED | {"exporter", "kernels"},
    "run": SHARED | {"corpus", "engine", "exporter", "store"},
    "bench": SHARED | {"corpus", "engine", "exporter", "kernels", "run"},
    "analysis": SHARED | {"corpus", "store"},
}


# The exporter's own __init__ is for users. The scorer may also import these of its modules.
EXPORTER_MODULES = {"api", "bundle", "cache", "errors", "graph.device_tests", "probe", "progress", "runtime"}
EXPORTER_MODULES |= {
    "tokenizer.chat_template",
    "tokenizer.codec",
    "tokenizer.start_token",
    "tokenizer.unknown_text",
}


def imports(place):
    """The parts of the full name of all that the place imports from other places, inside functions too."""
    base = ROOT if place == "exporter" else ROOT / "scorer"
    files = [*base.glob(f"{place}.py"), *base.glob(f"{place}/**/*.py")]
    assert files
    for file in files:
        package = ".".join(("fastppl", *file.parent.relative_to(base).parts))
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = ""
                if isinstance(node, ast.ImportFrom):
                    prefix = resolve_name("." * node.level + (node.module or ""), package) + "."
                for alias in node.names:
                    name = (prefix + alias.name).split(".")
                    if name[0] == "fastppl" and name[1:2] != [place]:
                        yield name


def is_allowed(name, place):
    """Nothing private may be imported, and of the exporter only its own names and EXPORTER_MODULES."""
    _, package, *modules, last = name
    is_offered = package != "exporter" or not modules or ".".join(modules) in EXPORTER_MODULES
    return package in MAY_IMPORT[place] and is_offered and not last.startswith("_")


@pytest.mark.parametrize("place", MAY_IMPORT)
def test_a_place_imports_only_what_the_table_allows_and_only_public_names(place):
    assert [name for name in imports(place) if not is_allowed(name, place)] == []


def test_the_table_has_every_place():
    places = {path.stem for path in (ROOT / "scorer").iterdir() if not path.name.startswith(("_", "py."))}
    assert places | {"exporter"} == {*MAY_IMPORT, "cli"}
