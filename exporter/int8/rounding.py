"""Rounds weights to int8 so that no CPU saturates, and so that the errors cancel on typical inputs."""

import numpy as np

from ..decoder import Array, Linear
from .calibration import Statistics

_LIMIT = 127

_DAMPING = 0.05  # This share of the inputs' power is taken to lie where calibration did not look.
_BLOCK = 64


class WeightRounder:
    """Rounds linears whose input has the given statistics, with a scale for each output channel.

    Without VNNI, x86 adds the products of inputs 2i and 2i+1 in 16 bits. Activations go up to 255, so that
    sum fits if |w[2i]|, |w[2i+1]| and |w[2i] + w[2i+1]| are all within 127, which is kept here.

    Inputs are rounded in turn, each making up for the errors before it as far as it correlates with
    them (the idea of GPTQ).
    """

    def __init__(self, inputs: Statistics) -> None:
        self._mean = inputs.mean
        moments = inputs.covariance + np.outer(inputs.mean, inputs.mean)
        moments[np.diag_indices_from(moments)] += _DAMPING * np.trace(moments) / len(moments) + 1e-20
        factor = np.linalg.cholesky(moments[::-1, ::-1])[::-1, ::-1]  # It is upper: U Uᵀ = moments.
        self._feedback = np.ascontiguousarray((factor / np.diag(factor)).T, np.float32)

    def __call__(self, linear: Linear) -> Linear:
        weight = np.array(linear.weight.T, np.float32, order="C")  # [inputs, outputs]
        pairs = weight[: len(weight) - 1 : 2] + weight[1::2]
        absmax = np.maximum(np.abs(weight).max(axis=0), np.abs(pairs).max(axis=0, initial=1e-30))
        scale = absmax / np.float32(_LIMIT)
        weight /= scale
        codes = np.empty_like(weight)
        errors = np.empty_like(weight)
        for start in range(0, len(weight), _BLOCK):
            block = slice(start, start + _BLOCK)
            wanted = weight[block] + self._feedback[block, :start] @ errors[:start]
            for i, row in enumerate(wanted, start):
                row = np.rint(row + self._feedback[i, start:i] @ errors[start:i]).clip(-_LIMIT, _LIMIT)
                codes[i] = row.clip(-_LIMIT - codes[i - 1], _LIMIT - codes[i - 1]) if i % 2 else row
                errors[i] = weight[i] - codes[i]
        bias: Array | None = linear.bias
        if bias is not None:  # It takes up what is left of the mean error.
            bias = (bias + self._mean @ errors * scale).astype(np.float32)
        return Linear(codes.astype(np.int8).T, bias, scale)
