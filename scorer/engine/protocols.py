"""The ways in which tools cut text into windows, as data for `Windowing.cut` and the `Encoder`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..errors import UsageError


@dataclass(frozen=True)
class Protocol:
    name: str
    window: int | None  # by default, within the model's limit; None for that limit
    # Where the start token goes: over position 0 of each window, once before the text, or nowhere.
    start: Literal["each", "once", "none", "each, if the tokenizer adds it"]
    takes_stride: bool = False
    adds_special: bool = True  # as the tokenizer does by itself
    matches_special: bool = True  # in the text
    holds_position_0: bool = False  # A window's W tokens include its first input, so it has W-1 targets.
    reaches_back: bool = False  # The last window takes in earlier tokens, up to its full length.
    drops_remainder: bool = False
    unscored_share: float = 0  # of each window, from its start
    empty_words: bool = False  # Whitespace at either end of a text counts for a word.
    unit: Literal["document", "all rows", "one file"] = "document"

    def joined(self, texts: Sequence[str | None]) -> str:
        """The one document of a protocol whose unit is not each document."""
        if self.unit == "all rows":
            return "\n\n".join(text or "" for text in texts)
        if len(texts) != 1:
            raise UsageError(
                f"--protocol {self.name} scores one text file, and this is {len(texts)} documents."
            )
        return (texts[0] or "").removesuffix("\n")


PROTOCOLS = {
    each.name: each
    for each in (
        Protocol("document", 2048, "each", takes_stride=True, adds_special=False, matches_special=False),
        Protocol("lm-eval", None, "once", reaches_back=True, empty_words=True),
        Protocol("hf", None, "none", takes_stride=True, holds_position_0=True, unit="all rows"),
        Protocol("gptq", 2048, "none", holds_position_0=True, drops_remainder=True, unit="all rows"),
        Protocol(
            "llama.cpp",
            512,
            "each, if the tokenizer adds it",
            matches_special=False,
            holds_position_0=True,
            drops_remainder=True,
            unscored_share=0.5,
            unit="one file",
        ),
    )
}


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise UsageError(f"--protocol is {name!r}; give one of {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[name]
