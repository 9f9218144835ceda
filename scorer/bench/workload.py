"""A few seconds of text that cost the model, token for token, what a whole input does."""

from collections.abc import Callable, Sequence

import numpy as np

from ..engine import TokenIds, Windowing
from ..errors import InputError

_WINDOWS_PER_THREAD = 4  # At the least.
_MAX_PIECES_PER_THREAD = 2000


class Workload:
    """Cuts `texts` into pieces of one window each, or of a few where windows overlap."""

    def __init__(self, texts: Sequence[str], encode: Callable[[str], TokenIds], windowing: Windowing) -> None:
        self._windowing = windowing
        self._windows = 1 if windowing.stride == windowing.window else _WINDOWS_PER_THREAD
        longest = windowing.window + (self._windows - 1) * windowing.stride
        counted = [(tokens, text) for text in texts if (tokens := len(encode(text))) > 1]
        if not counted:
            raise InputError("The inputs hold no text to time.")
        self.bytes_per_token = sum(len(text.encode()) for _, text in counted) / sum(n for n, _ in counted)
        self._cost = self._positions_per_token(counted)
        self._pieces: list[tuple[int, str]] = []
        for tokens, text in counted:
            step = max(len(text) * longest // tokens, 2)
            cut = (text[start : start + step] for start in range(0, len(text), step))
            self._pieces += [(max(tokens * len(piece) // len(text), 1), piece) for piece in cut]
        self._pieces.sort()

    def sample(self, threads: int, positions_per_thread: float) -> tuple[list[str], float]:
        """Texts to time, and the factor from their rate to the input's, whose windows overlap more often."""
        mean = np.mean([tokens for tokens, _ in self._pieces]) * self._positions_per_token(self._pieces)
        per_thread = max(round(positions_per_thread / mean), _WINDOWS_PER_THREAD // self._windows)
        count = threads * min(per_thread, _MAX_PIECES_PER_THREAD)
        # At even quantiles of length, since a token costs more in a long window than in a short one.
        # Shuffled, so that each of the engine's pools gets the usual mix.
        order = np.random.default_rng(0).permutation(count)
        chosen = [self._pieces[int((index + 0.5) * len(self._pieces) / count)] for index in order]
        return [text for _, text in chosen], self._positions_per_token(chosen) / self._cost

    def _positions_per_token(self, counted: Sequence[tuple[int, str]]) -> float:
        windows = self._windowing.cut(np.array([tokens for tokens, _ in counted]))
        return float(
            max((windows.end - windows.start).sum(), 1) / max((windows.end - windows.first_scored).sum(), 1)
        )
