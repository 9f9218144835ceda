"""Which tokens the model sees together, and which of them are scored."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .protocols import PROTOCOLS, Protocol

Indices = NDArray[np.int64]

NO_TOKEN = -1


@dataclass(frozen=True)
class Windows:
    """Ranges in the tokens of documents that lie end to end. Each array has a value for each window.

    A window predicts `tokens[start:end]`, each from those before it, and scores `tokens[first_scored:end]`,
    or in a conversation some of those. The model first reads `first_input`, or else the token before `start`.
    """

    document: Indices
    start: Indices
    first_scored: Indices
    end: Indices
    first_input: Indices

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(np.append(getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        )

    def narrowed(self, scored_places: Indices) -> Self:
        """Returns the windows that hold any of these sorted places, each from its first one to its last."""
        first, end = np.searchsorted(scored_places, [self.first_scored, self.end])
        kept = first < end
        narrowed = type(self)(*(getattr(self, field.name)[kept] for field in fields(self)))
        return replace(
            narrowed, first_scored=scored_places[first[kept]], end=scored_places[end[kept] - 1] + 1
        )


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
        first_input = np.full(len(offset), NO_TOKEN if self.first_input is None else self.first_input)
        return Windows(
            document[kept], offset + start[kept], offset + first_scored[kept], offset + end[kept], first_input
        )


def cut_spans(windowing: Windowing, spans: Indices) -> Windows:
    """Returns the windows that score each span as if it were a document. A span is (document, start, end)."""
    documents, starts, ends = spans.T
    windows = windowing.cut(ends - starts)
    shift = (starts - starts_of(ends - starts))[windows.document]
    places = windows.start + shift, windows.first_scored + shift, windows.end + shift
    return Windows(documents[windows.document], *places, windows.first_input)


def starts_of(lengths: Indices) -> Indices:
    """Returns where each of several ranges starts, if they have these lengths and lie end to end."""
    return np.asarray(lengths.cumsum() - lengths)
