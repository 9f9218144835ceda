"""Joins all the inputs into one document, for the protocols that score a corpus as a single text."""

import io
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..conversations import IS_CONVERSATION
from ..corpus.documents import document_schema
from ..corpus.formats.records import MAX_DOCUMENT_BYTES
from ..corpus.inputs.input import Input
from ..corpus.io.errors import UnreadableError
from ..corpus.reader import read_chunks
from ..engine.protocols import Protocol
from ..errors import InputError, UsageError
from ..options import ALL_OPTIONS, ReadingOptions, flag_name

_NAME = "(all inputs)"


class JoinedInput(NamedTuple):
    """An input in memory, with a single record in the column `text`."""

    source: Input
    settings: dict[str, Any]  # These are the reading options and the limit by which it was made.
    is_cut: bool  # The limit has left records out.


def refuse_record_options(protocol: Protocol, keywords: Mapping[str, Any]) -> None:
    """Raises UsageError for an option that needs separate records, if this protocol joins them."""
    for name, option in ALL_OPTIONS.items():
        if protocol.unit != "document" and option.needs_records and keywords.get(name):
            raise UsageError(
                f"--protocol {protocol.name} scores all the text as one document, "
                f"so it takes no {flag_name(name)}."
            )


def join_inputs(
    inputs: Sequence[Input], reading: ReadingOptions, limit: int | None, protocol: Protocol
) -> JoinedInput:
    """Reads the records within `limit`, and joins their texts as the protocol does."""
    if reading.split != "file" and any(source.format == "text" for source in inputs):
        raise UsageError(f"--protocol {protocol.name} takes no --split, which would drop the blank lines.")
    records = chain.from_iterable(_texts(source, reading, protocol) for source in inputs)
    texts = []
    size = 0
    for text in islice(records, limit):
        texts.append(text)
        size += len((text or "").encode()) + len("\n\n")
        if size > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"--protocol {protocol.name} joins the inputs, which are over the limit of 256 MiB."
            )
    table = pa.table({"text": pa.array([protocol.join_texts(texts)], pa.large_string())})
    stream = io.BytesIO()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    content = stream.getvalue()
    name = inputs[0].name if len(inputs) == 1 else _NAME
    source = Input(name, _NAME, "arrow", len(content), lambda _: io.BytesIO(content))
    return JoinedInput(source, reading.settings() | {"limit": limit}, is_cut=_has_more(records))


def _has_more(records: Iterator[str | None]) -> bool:
    try:
        return bool(list(islice(records, 1)))
    except InputError:  # A bad record past the limit does no harm.
        return True


def _texts(source: Input, reading: ReadingOptions, protocol: Protocol) -> Iterator[str | None]:
    refusal = f"--protocol {protocol.name} needs every record, and {source.location}"
    try:
        for chunk in read_chunks(source, reading, document_schema({})):
            rows = chunk.documents(np.array(chunk.rows)).to_pylist() if chunk.rows else []
            for row in rows:
                if row["error"]:
                    raise InputError(f"{refusal} has a bad one in row {row['row']}: {row['error']}.")
                if row[IS_CONVERSATION]:
                    raise UsageError(f"--protocol {protocol.name} scores plain text, and no conversations.")
                yield row["text"]
    except UnreadableError as damage:
        raise InputError(f"{refusal} could not be read: {damage}.") from None
