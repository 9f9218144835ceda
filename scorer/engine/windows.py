"""Which tokens the model sees together, and which of them are scored: the `document` protocol."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError, positive
from ..exporter import Manifest

Indices = NDArray[np.int64]
StartToken = int | Literal["auto", "none"] | None

DEFAULT_WINDOW = 2048


@dataclass(frozen=True)
class Windows:
    """Ranges in a pool of documents laid end to end. Window i predicts tokens[start[i]:end[i]],
    and scores those from first_scored[i] on."""

    document: Indices
    start: Indices
    first_scored: Indices
    end: Indices


@dataclass(frozen=True)
class Windowing:
    window: int
    stride: int
    start_token: int | None

    def __post_init__(self) -> None:
        check_sizes(self.window, self.stride)

    @classmethod
    def for_model(cls, model: Manifest, window: int | None, stride: int | None, start: StartToken) -> Self:
        window = min(model.context, DEFAULT_WINDOW) if window is None else window
        if window > model.context:
            raise UsageError(f"--window {window} is more than the model's {model.context} positions.")
        if model.checked_window and window > model.checked_window:
            raise UsageError(
                f"This bundle was checked for windows of up to {model.checked_window}. "
                f"Export its model with --window {window}."
            )
        if start == "auto":
            if (token := model.start_token) is None:
                raise UsageError("The model names no BOS or EOS token. Pass --start-token ID, or none.")
        elif start is None or start == "none":
            token = None
        elif isinstance(start, int | np.integer) and 0 <= start < model.vocabulary:
            token = int(start)
        else:
            raise UsageError(f"--start-token is {start!r}; give an id below {model.vocabulary}, or none.")
        return cls(int(window), int(window if stride is None else stride), token)

    def cut(self, lengths: Indices) -> Windows:
        """The windows of documents with these numbers of tokens."""
        counts = np.where(lengths > 0, 1 + -(-np.maximum(lengths - self.window, 0) // self.stride), 0)
        document = np.repeat(np.arange(len(lengths)), counts)
        number = np.arange(len(document)) - np.repeat(np.cumsum(counts) - counts, counts)
        start = number * self.stride
        end = np.minimum(start + self.window, lengths[document])
        if self.start_token is None:
            start = np.maximum(start, 1)  # Nothing comes before a document's first token to predict it from.
        first_scored = np.where(number > 0, (number - 1) * self.stride + self.window, start)
        offset = (np.cumsum(lengths) - lengths)[document]
        scores = first_scored < end
        return Windows(document[scores], *((each + offset)[scores] for each in (start, first_scored, end)))


def check_sizes(window: int | None, stride: int | None) -> None:
    window, stride = positive("--window", window), positive("--stride", stride)
    if window is not None and stride is not None and stride > window:
        raise UsageError(f"--stride {stride} is more than the window of {window}, and would skip tokens.")
