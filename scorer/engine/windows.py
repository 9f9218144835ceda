"""Which tokens the model sees together, and which of them are scored."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .protocols import PROTOCOLS, Protocol

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Windows:
    """Ranges in the tokens of documents that lie end to end. Each array has a value for each window.

    A window predicts `tokens[start:end]`, each from those before it, and scores `tokens[first_scored:end]`.
    """

    document: Indices
    start: Indices
    first_scored: Indices
    end: Indices


@dataclass(frozen=True)
class Windowing:
    """The rule by which documents are cut into windows."""

    window: int
    stride: int
    start_token: int | None
    protocol: Protocol = PROTOCOLS["document"]

    @property
    def first_input(self) -> int | None:
        """The token that every window begins with, if there is one."""
        return None if self.protocol.start == "once" else self.start_token

    def cut(self, lengths: Indices, context_tokens: Indices | None = None) -> Windows:
        """Returns the windows of documents of these lengths, whose first `context_tokens` are not scored.

        With a window of 4, a stride of 3 and a start token, a document of 9 tokens has three windows. They
        predict the tokens 0:4, 3:7 and 6:9, and score 0:4, 4:7 and 7:9.
        """
        protocol = self.protocol
        origin = 1 if protocol.start == "once" else 0  # The start token is then the document's token 0.
        if protocol.drops_remainder:
            counts = lengths // self.window
        else:
            overhang = np.maximum(lengths - origin - self.window, 0)
            counts = np.where(lengths > origin, 1 + (overhang + self.stride - 1) // self.stride, 0)

        # From here on, each array has a value for each window, and counts from its document's start.
        document = np.repeat(np.arange(len(lengths)), counts)
        ordinal = np.arange(len(document)) - starts_of(counts)[document]
        start = origin + ordinal * self.stride
        end = np.minimum(start + self.window, lengths[document])
        previous_end = np.where(ordinal > 0, start - self.stride + self.window, 0)
        if protocol.fills_last_window:
            start = np.maximum(end - self.window, origin)
        elif protocol.counts_first_input:
            start += 1
        if self.first_input is None:
            start = np.maximum(start, 1)  # Nothing comes before a document's first token to predict it from.
        first_scored = np.maximum(start + int(protocol.unscored_share * self.window), previous_end)
        if context_tokens is not None:
            first_scored = np.maximum(first_scored, context_tokens[document])

        kept = first_scored < end
        offset = starts_of(lengths)[document[kept]]
        return Windows(document[kept], offset + start[kept], offset + first_scored[kept], offset + end[kept])


def starts_of(lengths: Indices) -> Indices:
    """Returns where each of several ranges starts, if they have these lengths and lie end to end."""
    return np.asarray(lengths.cumsum() - lengths)
