"""The beginnings of documents: shaded tokens where the run kept them, or else text from its inputs."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ...errors import InputError
from ...metrics import LN2
from ..run import Place, Run, rows_by_file

_CHARACTERS = 600

Excerpt = list[tuple[str, float | None]]  # pieces of text, each with its bits if it is a token


class Excerpts(NamedTuple):
    texts: dict[Place, Excerpt]
    shaded: bool
    trouble: str | None  # why some are missing


def excerpts(run: Run, documents: Iterable[dict[str, Any]]) -> Excerpts:
    places = {(each["file"], each["row"]) for each in documents}
    if "token_strings" in run.schema.names:
        rows = run.rows(places, ["token_strings", "token_logprobs"])
        return Excerpts({place: _shaded(row) for place, row in rows.items()}, shaded=True, trouble=None)
    found: dict[Place, Excerpt] = {}
    trouble = None
    for file, numbers in rows_by_file(places).items():
        try:
            texts = run.sources.texts(file, numbers, _CHARACTERS)
        except InputError as error:
            trouble = str(error)
        else:
            found |= {(file, number): [(_visible(text), None)] for number, text in texts.items()}
    return Excerpts(found, shaded=False, trouble=trouble)


def _shaded(row: dict[str, Any]) -> Excerpt:
    found: Excerpt = []
    bits = 0.0
    length = 0
    for text, log_prob in zip(row["token_strings"], row["token_logprobs"], strict=False):
        length += len(text)
        if found and length > _CHARACTERS:
            break
        bits -= log_prob / LN2
        if text:  # The tokens of one character are shown as one.
            found.append((_visible(text), bits))
            bits = 0.0
    return found


def _visible(text: str) -> str:
    return "".join(ascii(each)[1:-1] if each < " " and each not in "\n\t" else each for each in text)
