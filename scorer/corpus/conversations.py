"""Makes conversations of the records that hold one, with the tools and the system prompt beside it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..arrow_utils import as_plain_data
from ..conversations import CONVERSATION_FAILURES, USUAL_COLUMNS, Conversation, describe_failure
from ..options import ReadingOptions
from .formats.records import RecordColumns

# A string is a conversation too, if it has both patterns and its column has one of the USUAL_COLUMNS' names.
# That is how CSV holds one, and some Parquet files do.
_ARRAY_OF_OBJECTS = r"^\s*\[\s*(\{|\]\s*$)"
_ROLE_OR_NO_TURN = r'(?i)"(role|from)"\s*:|^\s*\[\s*\]'


def find_conversations(parsed: RecordColumns, reading: ReadingOptions) -> NDArray[np.bool_]:
    """Tells for each record whether its text is the JSON of a list of turns."""
    found = np.zeros(len(parsed.texts), bool)
    found[list(parsed.conversations)] = True
    column = reading.text_column.rpartition(".")[2].strip().lower()
    if reading.json_conversations and column in USUAL_COLUMNS:
        is_array = pc.match_substring_regex(parsed.texts, _ARRAY_OF_OBJECTS)
        has_turns = pc.match_substring_regex(parsed.texts, _ROLE_OR_NO_TURN)
        found |= pc.and_(is_array, has_turns).fill_null(False).to_numpy(zero_copy_only=False)
    return found


def in_standard_form(
    texts: pa.Array, errors: pa.Array, found: NDArray[np.bool_], beside: list[pa.Array]
) -> tuple[pa.Array, pa.Array]:
    """Returns the texts and errors, with a `Conversation` or its error in each row that was `found`.

    `beside` has the values of `ReadingOptions.conversation_columns`.
    """
    all_texts = texts.to_pylist()
    all_errors = errors.to_pylist()
    for row in np.flatnonzero(found).tolist():
        if all_texts[row] is None:
            continue
        try:
            conversation = Conversation.of(all_texts[row], *(as_plain_data(column[row]) for column in beside))
            all_texts[row] = conversation.encode()
        except CONVERSATION_FAILURES as error:
            all_texts[row] = None
            all_errors[row] = describe_failure(error)
    return pa.array(all_texts, pa.large_string()), pa.array(all_errors, pa.string())
