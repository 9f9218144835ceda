"""The template of --context, filled from each record's columns."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from ..options import template_parts


def filled(template: str, columns: Mapping[str, pa.Array], rows: int) -> pa.Array:
    """A null or absent value is no text."""
    parts = [pa.repeat("", rows)]
    for text, field in template_parts(template):
        parts += [text, *([columns[field].fill_null("")] if field else [])]
    return pc.binary_join_element_wise(*parts, "")
