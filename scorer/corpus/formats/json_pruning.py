"""Empties the arrays and objects of a large record that no option leads into.

Parsed, an array of small values takes forty times the memory of its JSON.
"""

import json
import re
from collections.abc import Sequence

from ..columns import first_step
from ..io.text_stream import decoded

_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)|[][{}]', re.DOTALL)


def pruned(raw: bytes, paths: Sequence[str]) -> bytes:
    """The record, with all that the dotted `paths` lead to. What is left out is not checked."""
    content = memoryview(raw)
    kept: list[memoryview] = []
    kept_from = 0
    # For each open container: whether it is an object, and the paths that go on within it.
    containers: list[tuple[bool, Sequence[str]]] = []
    unused_depth = 0
    key = slice(0)  # Before an opening bracket in an object, the last string is its key.
    for token in _STRING_OR_BRACKET.finditer(raw):
        mark = raw[token.start()]
        if mark == ord('"'):
            key = slice(*token.span())
        elif unused_depth:
            unused_depth += 1 if mark in b"[{" else -1
            kept_from = token.start()
        elif mark in b"]}":
            del containers[-1:]
        else:
            within = _paths_within(*containers[-1], content[key]) if containers else paths
            if within:
                containers.append((mark == ord("{"), within))
            else:
                kept.append(content[kept_from : token.end()])
                unused_depth = 1
    if not kept:
        return raw
    return b"".join(kept if unused_depth else [*kept, content[kept_from:]])


def _paths_within(in_object: bool, paths: Sequence[str], key: memoryview) -> Sequence[str]:
    """The rest of each path, one step on. An empty one stands for all of the value."""
    if "" in paths:
        return paths
    if not in_object:  # Elements are not counted, so each is taken for the one that is wanted.
        return [path.partition(".")[2] for path in paths if path.partition(".")[0].isdecimal()]
    try:
        name = json.loads(decoded(bytes(key)), strict=False)
    except ValueError:
        return [""]  # The parser will say what is wrong.
    steps = (first_step(path, (name,)) for path in paths)
    return [step[1] for step in steps if step]
