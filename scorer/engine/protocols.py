"""The ways in which tools cut text into windows, as data for `Windowing` and the `Encoder`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..errors import UsageError


@dataclass(frozen=True)
class Protocol:
    """One tool's choice of the tokens that are scored, and of those that the model sees before them."""

    name: str
    window: int | None  # This is the default, within the model's limit. None stands for that limit.
    # The start token is the first input of every window, or stands once before the text, or is never used.
    # "if added" is like "every window", with the token that the tokenizer itself puts first, if any.
    start: Literal["every window", "once", "never", "if added"]
    takes_stride: bool = False
    adds_special: bool = True  # A text gets the special tokens that the tokenizer adds by default.
    matches_special: bool = True  # Text that spells a special token becomes that token.
    counts_first_input: bool = False  # A window's W tokens include its first input, so it has W-1 targets.
    fills_last_window: bool = False  # The last window takes in earlier tokens, up to its full length.
    drops_remainder: bool = False  # Tokens after the last whole window are not scored.
    unscored_share: float = 0  # This share of each window, from its start, is only context.
    empty_words: bool = False  # Whitespace at either end of a text counts for a word.
    unit: Literal["document", "all rows", "one file"] = "document"  # This is what is scored as one text.

    def join_texts(self, texts: Sequence[str | None]) -> str:
        """Returns the one text that is scored, for a protocol whose unit is not the document."""
        if self.unit == "all rows":
            return "\n\n".join(text or "" for text in texts)
        if len(texts) != 1:
            raise UsageError(
                f"--protocol {self.name} scores one text file, and this is {len(texts)} documents."
            )
        return (texts[0] or "").removesuffix("\n")


_ALL = (
    Protocol("document", 2048, "every window", takes_stride=True, adds_special=False, matches_special=False),
    Protocol("lm-eval", None, "once", fills_last_window=True, empty_words=True),
    Protocol("hf", None, "never", takes_stride=True, counts_first_input=True, unit="all rows"),
    Protocol("gptq", 2048, "never", counts_first_input=True, drops_remainder=True, unit="all rows"),
    Protocol(
        "llama.cpp",
        512,
        "if added",
        matches_special=False,
        counts_first_input=True,
        drops_remainder=True,
        unscored_share=0.5,
        unit="one file",
    ),
)
PROTOCOLS = {protocol.name: protocol for protocol in _ALL}
