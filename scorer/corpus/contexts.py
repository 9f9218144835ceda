"""The template of --context, filled from each record's columns."""

from collections.abc import Mapping
from string import Formatter

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import UsageError


def fields_of(template: str) -> list[str]:
    return list(dict.fromkeys(field for _, field in _parts(template) if field))


def filled(template: str, columns: Mapping[str, pa.Array], rows: int) -> pa.Array:
    """A null or absent value is no text."""
    parts = [pa.repeat("", rows)]
    for text, field in _parts(template):
        parts += [text, *([columns[field].fill_null("")] if field else [])]
    return pc.binary_join_element_wise(*parts, "")


def _parts(template: str) -> list[tuple[str, str | None]]:
    try:
        parts = list(Formatter().parse(template))
        template.encode()
    except ValueError as error:
        raise UsageError(f"--context is no template: {error}. Write {{{{ and }}}} for a brace.") from None
    if any(field == "" or style or conversion for _, field, style, conversion in parts):
        raise UsageError(
            "--context takes columns as {name}, with nothing else in the braces. Write {{ for a brace."
        )
    return [(text, field) for text, field, _, _ in parts]
