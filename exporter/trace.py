"""One short window's pass through the model in fp32, made at export a layer at a time."""

from functools import partial

import numpy as np

from .attention import Attention, Past
from .builder import ScratchBuilder, Value
from .decoder import Array, Decoder, Layer
from .head import TILE
from .layers import block
from .stock import StockBackend, normalize


class Trace:
    """Give `advance` each layer in turn; then ask for `log_probs`."""

    def __init__(self, decoder: Decoder, ids: Array) -> None:
        self._decoder = decoder
        self._x = decoder.embed(ids, start=0)

    def advance(self, layer: Layer) -> Past:
        g, shape = ScratchBuilder(), self._decoder.architecture
        seen: list[Value] = []
        attend = partial(Attention(g, shape, [1, len(self._x)], [0]), past=None, tap=seen.extend)
        after = block(StockBackend(g, shape, attend), layer, g.constant(self._x))
        self._x, key, value = g.compile(after, *seen)()
        return Past(key[0, :1], value[0, :1])

    def log_probs(self) -> Array:
        """[tokens, vocabulary]"""
        g, decoder, head = ScratchBuilder(), self._decoder, self._decoder.head()
        (x,) = g.compile(normalize(g, decoder.architecture, decoder.final_norm, g.constant(self._x)))()
        logits = np.hstack([x.astype(np.float64) @ head.tile(rows).weight.T for rows in head.tiles(TILE)])
        with np.errstate(invalid="ignore"):
            logits = head.cap * np.tanh(logits / head.cap) if head.cap else logits
            logits -= logits.max(axis=1, keepdims=True)
            return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)), np.float32)
