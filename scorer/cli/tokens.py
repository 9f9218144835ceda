"""A text's tokens with their surprisal, for a terminal."""

import math
from collections.abc import Sequence

import click

# Backgrounds from white to red, each for 2 more bits. click drops them where stdout is no terminal.
_SHADES = (231, 224, 217, 210, 203, 196)


def token_table(strings: Sequence[str], log_probs: Sequence[float]) -> str:
    lines = ["  bits  token"]
    for text, log_prob in zip(strings, log_probs, strict=True):
        bits = abs(log_prob) / math.log(2)
        shown = repr(text) if text else "(part of the next character)"
        lines.append(
            f"{bits:6.2f}  " + click.style(shown, fg=16, bg=_SHADES[min(int(bits / 2), len(_SHADES) - 1)])
        )
    return "\n".join(lines)
