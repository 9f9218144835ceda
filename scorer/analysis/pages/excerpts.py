"""The beginnings of documents: shaded tokens where the run kept them, or else text from its inputs."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, takewhile

from ...errors import InputError
from ...metrics import LN2
from ..runs import Place, Run

CHARACTERS = 600

Excerpt = list[tuple[str, float | None]]  # pieces of text, each with its bits if it is a token


def excerpts(run: Run, places: Iterable[Place]) -> tuple[dict[Place, Excerpt], str | None]:
    """Also why some are missing, if they are."""
    found: dict[Place, Excerpt] = {}
    if "token_strings" in run.schema.names:
        for place, row in run.rows(places, ["token_strings", "token_logprobs"]).items():
            count = sum(1 for _ in takewhile(CHARACTERS.__ge__, accumulate(map(len, row["token_strings"]))))
            found[place], bits = [], 0.0
            for text, log_prob in zip(
                row["token_strings"][: count or 1], row["token_logprobs"], strict=False
            ):
                bits -= log_prob / LN2
                if text:  # The tokens of one character are shown as one.
                    found[place].append((_visible(text), bits))
                    bits = 0.0
        return found, None
    by_file, trouble = defaultdict(list), None
    for file, number in places:
        by_file[file].append(number)
    for file, numbers in by_file.items():
        try:
            texts = run.sources.texts(file, numbers, CHARACTERS)
            found |= {(file, at): [(_visible(text), None)] for at, text in texts.items()}
        except InputError as error:
            trouble = str(error)
    return found, trouble


def _visible(text: str) -> str:
    return "".join(ascii(each)[1:-1] if each < " " and each not in "\n\t" else each for each in text)
