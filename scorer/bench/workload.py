"""A few seconds of text that cost the model, token for token, what a whole input does."""

from collections.abc import Callable, Sequence

import numpy as np

from ..engine.windows import Windowing
from ..errors import InputError
from ..exporter.tokenizer.codec import TokenIds

_MIN_WINDOWS_PER_THREAD = 4
_MAX_PIECES_PER_THREAD = 2000


class Workload:
    """Cuts `texts` into pieces of one window each, or of a few where windows overlap."""

    def __init__(self, texts: Sequence[str], encode: Callable[[str], TokenIds], windowing: Windowing) -> None:
        self._windowing = windowing
        self._windows_per_piece = 1 if windowing.stride == windowing.window else _MIN_WINDOWS_PER_THREAD
        longest = windowing.window + (self._windows_per_piece - 1) * windowing.stride
        counted = [(len(encode(text)), text) for text in texts]
        counted = [(tokens, text) for tokens, text in counted if tokens > 1]
        if not counted:
            raise InputError("The inputs hold no text to time.")
        total_tokens = sum(tokens for tokens, _ in counted)
        self.bytes_per_token = sum(len(text.encode()) for _, text in counted) / total_tokens
        self._input_cost = self._positions_per_token(counted)
        self._pieces: list[tuple[int, str]] = []  # Each has its estimated number of tokens, and its text.
        for tokens, text in counted:
            step = max(len(text) * longest // tokens, 2)
            pieces = (text[start : start + step] for start in range(0, len(text), step))
            self._pieces += [(max(tokens * len(piece) // len(text), 1), piece) for piece in pieces]
        self._pieces.sort()

    def sample(self, threads: int, positions_per_thread: float) -> tuple[list[str], float]:
        """Returns texts to time, and the factor from their rate to the input's, which has more overlap."""
        mean = np.mean([tokens for tokens, _ in self._pieces]) * self._positions_per_token(self._pieces)
        per_thread = max(
            round(positions_per_thread / mean), _MIN_WINDOWS_PER_THREAD // self._windows_per_piece
        )
        count = threads * min(per_thread, _MAX_PIECES_PER_THREAD)
        # Pieces are taken at even quantiles of length, since a token costs more in a long window.
        # They are shuffled, so that each of the engine's pools gets the usual mix.
        order = np.random.default_rng(0).permutation(count)
        chosen = [self._pieces[int((index + 0.5) * len(self._pieces) / count)] for index in order]
        return [text for _, text in chosen], self._positions_per_token(chosen) / self._input_cost

    def _positions_per_token(self, counted: Sequence[tuple[int, str]]) -> float:
        windows = self._windowing.cut(np.array([tokens for tokens, _ in counted]))
        positions = (windows.end - windows.start).sum()
        scored = (windows.end - windows.first_scored).sum()
        return float(max(positions, 1) / max(scored, 1))
