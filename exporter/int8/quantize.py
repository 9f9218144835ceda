"""Rewrites a layer as an equivalent one whose activations are easy to quantize, then rounds its weights.

Three exact changes of a linear's input are each undone in its weights:
- centring takes out the channels' means, where a bias is there to take them back;
- smoothing evens out the channels, sharing their differences in size between input and weights;
- mixing, by a Hadamard matrix, spreads a token's few large channels over their neighbours.
All fold into the norm or linear before, but for mixing after a norm or an activation.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..decoder import Architecture, Array, Head, Layer, Linear, Norm
from ..graph.attention import Past
from ..graph.head import TILE
from ..progress import counted, show_elapsed
from .calibration import LayerInputs, Statistics, mixed
from .rounding import Rounder

_MIX_WIDTH = 64


def quantize_layer(shape: Architecture, layer: Layer, past: Past, inputs: LayerInputs) -> tuple[Layer, Past]:
    """`past` is the start token's exact key and value, which must follow the changes to the others."""
    attention_mix, down_mix = _hadamard(shape.width), _hadamard(shape.mlp_width)
    attention_norm, (query, key, value), fed = _after_norm(
        layer.attention_norm, [layer.query, layer.key, layer.value], inputs.attention
    )
    value, out, past = _through_attention(shape, value, layer.attention_out, past, inputs.attention_out)
    query, key, value = _rounded([query, key, value], fed, attention_mix)

    mlp_norm, (up, *gate), fed = _after_norm(
        layer.mlp_norm, [layer.up, *filter(None, [layer.gate])], inputs.mlp
    )
    down, inner = layer.down, inputs.down
    if gate:  # Only a gated MLP is linear in `up`.
        divisors = _smoothing(inner.power, _column_power(down))
        up = _outputs_changed(up, lambda y: y / divisors)
        down = _absorbed(down, None, divisors)
        inner = inner.over(divisors)
    up, *gate = _rounded([up, *gate], fed)
    (down,) = _rounded([down], inner, down_mix)
    layer = replace(
        layer, attention_norm=attention_norm, query=query, key=key, value=value, attention_out=out
    )
    layer = replace(layer, mlp_norm=mlp_norm, up=up, gate=gate[0] if gate else None, down=down)
    return replace(layer, attention_mix=attention_mix, down_mix=down_mix), past


def quantize_head(norm: Norm, head: Head, inputs: Statistics) -> tuple[Norm, Head]:
    """The head's input is changed once for the whole vocabulary, so it can afford the best dense mix:
    the one that gives input and weights the same covariance, followed by a random rotation."""
    width, weights = len(norm.gain), (head.tile(rows).weight for rows in head.tiles(TILE))
    with show_elapsed("Balancing the head's input against its weights"):
        gram = sum((weight.T @ weight).astype(np.float64) for weight in weights)
        root = np.linalg.cholesky(_damped(inputs.covariance))
        values, vectors = np.linalg.eigh(root.T @ _damped(np.asarray(gram)) @ root)
        rotation = np.linalg.qr(np.random.RandomState(0).standard_normal((width, width)))[0]
        unmix = root @ vectors * np.maximum(values / values.max(), 1e-14) ** -0.25 @ rotation
        mix = np.linalg.inv(unmix).T
    rounder, back = Rounder(inputs.less(inputs.mean).mixed(mix)), unmix.astype(np.float32)

    tiles = {}  # They are kept, since the stock graph and the fused one both ask for them.
    for rows in counted(head.tiles(TILE), "Calibrating the head", "tiles"):
        weight = head.tile(rows).weight
        tiles[rows.start] = rounder(Linear(weight @ back, weight @ inputs.mean))

    bias = (0 if norm.bias is None else norm.bias) - inputs.mean
    rounded = replace(head, tile=lambda rows: tiles[rows.start], mix=mix.astype(np.float32))
    return Norm(norm.gain, bias.astype(np.float32)), rounded


def _after_norm(
    norm: Norm | None, linears: Sequence[Linear], inputs: Statistics
) -> tuple[Norm, list[Linear], Statistics]:
    norm = norm or Norm(np.ones(len(inputs.mean)), normalizes=False)
    centre = None if norm.bias is None else inputs.mean
    inputs = inputs if centre is None else inputs.less(centre)
    divisors = _smoothing(inputs.power, np.sum([_column_power(each) for each in linears], axis=0))
    bias = None if centre is None else ((norm.bias - centre) / divisors).astype(np.float32)
    absorbed = [_absorbed(each, centre, divisors) for each in linears]
    return (
        replace(norm, gain=(norm.gain / divisors).astype(np.float32), bias=bias),
        absorbed,
        inputs.over(divisors),
    )


def _through_attention(
    shape: Architecture, value: Linear, out: Linear, past: Past, inputs: Statistics
) -> tuple[Linear, Linear, Past]:
    """Attention averages values, so any affine change within a head passes through it unchanged.

    Returns the value linear still in fp32, and the output linear rounded.
    """
    group, mix = shape.heads // shape.kv_heads, _hadamard(shape.head_size)

    def shared(x: Array) -> Array:
        """From a figure for each query head's channels to one for each value head's."""
        return np.asarray(x.reshape(shape.kv_heads, group, -1).mean(axis=1)).ravel()

    def spread(x: Array) -> Array:
        return np.repeat(x.reshape(shape.kv_heads, 1, -1), group, axis=1).ravel()

    centre = None
    if value.bias is not None:
        centre = spread(own := shared(inputs.mean))
        value, past = replace(value, bias=value.bias - own), past._replace(value=past.value - own)
        inputs = inputs.less(centre)
    divisors = _smoothing(shared(inputs.power), shared(_column_power(out)))

    def change(y: Array) -> Array:
        return mixed(y / divisors, mix).astype(np.float32)

    (out,) = _rounded([_absorbed(out, centre, spread(divisors))], inputs.over(spread(divisors)), mix)
    return _outputs_changed(value, change), out, past._replace(value=change(past.value))


def _rounded(linears: Sequence[Linear], inputs: Statistics, mix: Array | None = None) -> list[Linear]:
    """The linears in int8, for an input that has gone through `mix`."""
    if mix is not None:
        linears = [replace(each, weight=mixed(each.weight, mix)) for each in linears]
        inputs = inputs.mixed(mix)
    return list(map(Rounder(inputs), linears))


def _absorbed(linear: Linear, centre: Array | None, divisors: Array) -> Linear:
    """The linear that gives the same result from (x - centre) / divisors."""
    bias = linear.bias
    if centre is not None:
        bias = linear.weight @ centre + (0 if bias is None else bias)
    return Linear(linear.weight * divisors.astype(np.float32), bias)


def _outputs_changed(linear: Linear, change: Callable[[Array], Array]) -> Linear:
    return Linear(change(linear.weight.T).T, None if linear.bias is None else change(linear.bias))


def _smoothing(input_power: Array, weight_power: Array) -> Array:
    """sqrt(input's rms / weight's rms) for each channel. The floors keep dead channels in bounds."""
    ours, theirs = (each + 1e-3 * np.median(each) + 1e-20 for each in (input_power, weight_power))
    divisors = (ours / theirs) ** 0.25
    return np.asarray(divisors / np.median(divisors))


def _column_power(linear: Linear) -> Array:
    return np.asarray(np.square(linear.weight).sum(axis=0))


def _hadamard(channels: int) -> Array:
    """The widest orthogonal Hadamard matrix, up to _MIX_WIDTH, that divides `channels`."""
    matrix = np.ones((1, 1))
    while len(matrix) < math.gcd(channels, _MIX_WIDTH):
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return np.asarray(matrix / math.sqrt(len(matrix)), np.float32)


def _damped(moments: Array) -> Array:
    diagonal = np.diag(moments)
    return np.asarray(
        moments + np.eye(len(moments)) * (1e-3 * np.median(diagonal) + 1e-6 * diagonal.max() + 1e-20)
    )
