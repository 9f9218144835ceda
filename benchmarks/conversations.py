"""Times conversations against plain text of the same length, in int8.

Each conversation is a text of TEXTS, a JSONL file, cut into two exchanges of equal turns. The plain texts are
cut to the conversations' numbers of tokens, so the model reads as many tokens for both.
"""

import statistics
import time
from pathlib import Path

import click
from harness import read_texts

from fastppl import Scorer

ROLES = ("user", "assistant", "user", "assistant")
TURN_CHARACTERS = 300


def as_conversation(text: str) -> list[dict[str, str]]:
    """Returns the start of a text as the turns of ROLES."""
    return [
        {"role": role, "content": text[index * TURN_CHARACTERS :][:TURN_CHARACTERS]}
        for index, role in enumerate(ROLES)
    ]


def of_same_length(model: str, texts: list[str], conversations: list) -> list[str]:
    """Returns the start of each text, with as many tokens as its conversation has."""
    scorer = Scorer(model, precision="int8", turns="all", per_token=True)
    lengths = scorer.score(conversations)["tokens"].to_pylist()
    tokens = scorer.score([text[: 8 * TURN_CHARACTERS] for text in texts])["token_strings"].to_pylist()
    return ["".join(strings[:length]) for strings, length in zip(tokens, lengths, strict=True)]


@click.command(help=__doc__)
@click.argument("model")
@click.argument("path", metavar="TEXTS", type=Path)
@click.option("--count", default=30, show_default=True, help="The number of conversations.")
@click.option("--rounds", default=3, show_default=True, help="The cases take turns so many times.")
def main(model: str, path: Path, count: int, rounds: int) -> None:
    texts = [text for text in read_texts(path) if len(text) >= 8 * TURN_CHARACTERS][-count:]
    conversations = list(map(as_conversation, texts))
    cases = {
        "plain text": ({}, of_same_length(model, texts, conversations)),
        "--turns all": ({"turns": "all"}, conversations),
        "--turns assistant": ({}, conversations),
        "--ifd": ({"ifd": True}, conversations),
    }
    scorers = {name: Scorer(model, precision="int8", **options) for name, (options, _) in cases.items()}
    scored_tokens = {}
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, (_, documents) in cases.items():
            scorers[name].load()
            started = time.perf_counter()
            scored_tokens[name] = sum(scorers[name].score(documents)["tokens"].to_pylist())
            seconds[name].append(time.perf_counter() - started)
    for name, times in seconds.items():
        ratios = [plain / own for plain, own in zip(seconds["plain text"], times, strict=True)]
        rate = scored_tokens[name] / statistics.median(times)
        speed = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
        print(f"{name:18} {scored_tokens[name]:,} scored, {rate:,.0f} tokens/s, documents/s {speed} of plain")


if __name__ == "__main__":
    main()
