"""A sample of bounded size from any amount of text."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain

TEXTS_PER_PLACE = 32
TEXT_CHARS = 50_000  # A longer text is cut short.

_FEWEST_STRETCHES = 8  # It keeps texts from at least so many, if there are that many.


@dataclass
class TextSample:
    """Takes stretches of records as they come, and keeps texts from evenly spaced ones."""

    places: int  # It keeps some dozens of texts for each.
    rows: int = 0
    _parsed_rows: int = 0
    _parsed_bytes: int = 0
    _stretches: int = 0
    _stride: int = 1
    _kept: list[list[str]] = field(default_factory=list)

    def add(self, rows: int, parse: Callable[[], Sequence[str | None]]) -> None:
        """`parse` gives the texts of so many `rows`. It is called only if they are wanted."""
        if not rows:
            return
        if self._stretches % self._stride == 0:
            texts = list(filter(None, parse()))
            self._parsed_rows += rows
            self._parsed_bytes += sum(len(text.encode()) for text in texts)
            self._kept.append(_thinned(texts, self.places))
            if len(self._kept) > 2 * max(self.places, _FEWEST_STRETCHES):
                self._kept = self._kept[::2]
                self._stride *= 2
        self._stretches += 1
        self.rows += rows

    @property
    def texts(self) -> list[str]:
        return _thinned(list(chain.from_iterable(self._kept)), self.places)

    @property
    def text_bytes(self) -> float:
        """An estimate for all the stretches."""
        return self._parsed_bytes * self.rows / max(self._parsed_rows, 1)


def _thinned(texts: Sequence[str], places: int) -> list[str]:
    """Returns a uniform sample of the texts, in their order, with the longest cut short."""
    chosen = random.Random(0).sample(range(len(texts)), min(len(texts), places * TEXTS_PER_PLACE))
    return [texts[index][:TEXT_CHARS] for index in sorted(chosen)]
