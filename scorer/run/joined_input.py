"""Under some protocols all the inputs are one document."""

import io
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from ..corpus import MAX_DOCUMENT_BYTES, Input, ReadingOptions, UnreadableError, document_schema, read_chunks
from ..engine import Protocol
from ..errors import InputError, UsageError

NAME = "(all inputs)"


def as_one_input(
    inputs: Sequence[Input], reading: ReadingOptions, limit: int | None, protocol: Protocol
) -> tuple[Input, bool]:
    """Returns an input of a single record in the column `text`, and whether `limit` left records out."""
    if reading.split != "file" and any(each.format == "text" for each in inputs):
        raise UsageError(f"--protocol {protocol.name} takes no --split, which would drop the blank lines.")
    texts, size = [], 0
    records = chain.from_iterable(_texts(source, reading, protocol) for source in inputs)
    for text in islice(records, limit):
        texts.append(text)
        if (size := size + len((text or "").encode()) + 2) > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"--protocol {protocol.name} joins the inputs, which are over the limit of 256 MiB."
            )
    table, sink = pa.table({"text": pa.array([protocol.joined(texts)], pa.large_string())}), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    content, name = sink.getvalue(), inputs[0].name if len(inputs) == 1 else NAME
    return Input(name, NAME, "arrow", len(content), lambda _: io.BytesIO(content)), _has_more(records)


def _has_more(records: Iterator[str | None]) -> bool:
    try:
        return bool(list(islice(records, 1)))
    except InputError:  # A bad record past the limit does no harm.
        return True


def _texts(source: Input, reading: ReadingOptions, protocol: Protocol) -> Iterator[str | None]:
    needs = f"--protocol {protocol.name} needs every record, and {source.location}"
    try:
        for piece in read_chunks(source, reading, document_schema({})):
            for row in piece.documents(np.array(piece.rows)).to_pylist() if piece.rows else ():
                if row["error"]:
                    raise InputError(f"{needs} has a bad one in row {row['row']}: {row['error']}.")
                yield row["text"]
    except UnreadableError as damage:
        raise InputError(f"{needs} could not be read: {damage}.") from None
