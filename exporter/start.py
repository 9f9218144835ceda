"""The start token's pass through the model, which is the same for every window and so is done at export."""

import numpy as np

from .attention import Attention, Past
from .builder import ScratchBuilder, Value
from .decoder import Array, Decoder, Layer
from .head import tiles
from .layers import block, normalize


class Start:
    """Give `advance` each layer in turn; then ask for `log_probs`."""

    def __init__(self, decoder: Decoder, token: int) -> None:
        self._decoder = decoder
        self._x = decoder.embed(np.array([token]), start=0)

    def advance(self, layer: Layer) -> Past:
        g, shape = ScratchBuilder(), self._decoder.architecture
        past: list[Value] = []

        def attend(query: Value, key: Value, value: Value) -> Value:
            past.extend((key, value))  # Rotary positions leave position 0 as it is.
            return Attention(g, shape, [1, 1], [0])(query, key, value, None)

        self._x, key, value = g.compile(block(g, shape, layer, attend, self._x), *past)()
        return Past(key, value)

    def log_probs(self) -> Array:
        """[vocabulary]: the distribution of a window's first target."""
        g, decoder = ScratchBuilder(), self._decoder
        (x,) = g.compile(normalize(g, decoder.architecture, decoder.final_norm, self._x))()
        pieces = [
            decoder.head.tile(rows).weight @ x[0].astype(np.float64) for rows in tiles(decoder.architecture)
        ]
        logits = np.concatenate(pieces)
        with np.errstate(invalid="ignore"):
            return np.asarray(logits - np.logaddexp.reduce(logits), np.float32)
