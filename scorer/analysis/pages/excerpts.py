"""The beginnings of documents: shaded tokens where the run kept them, or else text from its inputs."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ...errors import InputError
from ...metrics import LN2
from ..run import FileRow, Run, rows_by_file

_CHARACTERS = 600

Excerpt = list[tuple[str, float | None]]  # Each piece of text has its surprisal in bits, if it is a token.


class Excerpts(NamedTuple):
    """The beginnings of some documents of a run."""

    texts: dict[FileRow, Excerpt]
    shaded: bool
    error: str | None  # This says why some texts are missing.


def read_excerpts(run: Run, rows: Iterable[dict[str, Any]]) -> Excerpts:
    """Returns the beginnings of the documents that these rows name by `file` and `row`."""
    documents = {(row["file"], row["row"]) for row in rows}
    if "token_strings" in run.schema.names:
        tokens = run.look_up(documents, ["token_strings", "token_logprobs"])
        return Excerpts({document: _shade(row) for document, row in tokens.items()}, shaded=True, error=None)
    texts: dict[FileRow, Excerpt] = {}
    last_error = None
    for file, numbers in rows_by_file(documents).items():
        try:
            for number, text in run.inputs.read_beginnings(file, numbers, _CHARACTERS).items():
                texts[file, number] = [(_escape_controls(text), None)]
        except InputError as error:
            last_error = str(error)
    return Excerpts(texts, shaded=False, error=last_error)


def _shade(row: dict[str, Any]) -> Excerpt:
    excerpt: Excerpt = []
    bits = 0.0
    length = 0
    for text, log_prob in zip(row["token_strings"], row["token_logprobs"], strict=False):
        length += len(text)
        if excerpt and length > _CHARACTERS:
            break
        bits -= log_prob / LN2
        if text:  # The tokens of one character are shown as one.
            excerpt.append((_escape_controls(text), bits))
            bits = 0.0
    return excerpt


def _escape_controls(text: str) -> str:
    return "".join(ascii(char)[1:-1] if char < " " and char not in "\n\t" else char for char in text)
