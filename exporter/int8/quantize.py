"""Rewrites a layer as an equivalent one whose activations are easy to quantize, then rounds its weights.

Three exact changes of a linear's input are each undone in its weights:
- centring takes out the channels' means, where a bias is there to take them back;
- smoothing evens out the channels, sharing their differences in size between input and weights;
- mixing, by a Hadamard matrix, spreads a token's few large channels over their neighbours.
Each folds into the norm or the linear before it. Only mixing after a norm or an activation needs a step of
its own.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..decoder import Architecture, Array, Head, Layer, Linear, Norm
from ..graph.attention import StartKV
from ..graph.head import TILE
from ..progress import show_count, show_elapsed
from .calibration import LayerStatistics, Statistics, mix_channels
from .rounding import WeightRounder

_MIX_WIDTH = 64


def quantize_layer(
    arch: Architecture, layer: Layer, start_kv: StartKV, inputs: LayerStatistics
) -> tuple[Layer, StartKV]:
    """Returns the layer in int8, and the start token's exact key and value, changed as all others are."""
    norm, (query, key, value), qkv_input = _smooth_norm(
        layer.attention_norm, [layer.query, layer.key, layer.value], inputs.attention
    )
    value, out, start_kv = _smooth_values(arch, value, layer.attention_out, start_kv, inputs.attention_out)
    mix = _hadamard(arch.width)
    query, key, value = _round([query, key, value], qkv_input, mix)
    layer = replace(layer, attention_norm=norm, attention_mix=mix, query=query, key=key, value=value)
    return _quantize_mlp(replace(layer, attention_out=out), inputs.mlp, inputs.down), start_kv


def quantize_head(norm: Norm, head: Head, inputs: Statistics) -> tuple[Norm, Head]:
    """Returns the final norm, which now centres, and the head in int8.

    The head's input is changed once for the whole vocabulary, so it can afford the best dense mix:
    the one that gives input and weights the same covariance, followed by a random rotation.
    """
    with show_elapsed("Balancing the head's input against its weights"):
        weights = (head.tile(rows).weight for rows in head.tiles(TILE))
        gram = np.asarray(sum((weight.T @ weight).astype(np.float64) for weight in weights))
        root = np.linalg.cholesky(_damped(inputs.covariance))
        values, vectors = np.linalg.eigh(root.T @ _damped(gram) @ root)
        rotation = np.linalg.qr(np.random.RandomState(0).standard_normal(gram.shape))[0]
        unmix = root @ vectors * np.maximum(values / values.max(), 1e-14) ** -0.25 @ rotation
        mix = np.linalg.inv(unmix).T
    rounder = WeightRounder((inputs - inputs.mean).mixed(mix))
    unmix = unmix.astype(np.float32)

    tiles = {}  # They are kept, since the stock graph and the fused one both ask for them.
    for rows in show_count(head.tiles(TILE), "Calibrating the head", "tiles"):
        weight = head.tile(rows).weight
        tiles[rows.start] = rounder(Linear(weight @ unmix, weight @ inputs.mean))

    bias = (0 if norm.bias is None else norm.bias) - inputs.mean
    rounded = replace(head, tile=lambda rows: tiles[rows.start], mix=mix.astype(np.float32))
    return Norm(norm.gain, bias.astype(np.float32)), rounded


def _quantize_mlp(layer: Layer, up_input: Statistics, down_input: Statistics) -> Layer:
    linears = [layer.up, layer.gate] if layer.gate else [layer.up]
    norm, (up, *gate), up_input = _smooth_norm(layer.mlp_norm, linears, up_input)
    down = layer.down
    if gate:  # Only a gated MLP is linear in `up`.
        divisors = _smoothing_divisors(down_input.power, _column_power(down))
        up = _map_outputs(up, lambda y: y / divisors)
        down = _compensate(down, None, divisors)
        down_input = down_input / divisors
    up, *gate = _round([up, *gate], up_input)
    mix = _hadamard(len(up.weight))
    (down,) = _round([down], down_input, mix)
    return replace(layer, mlp_norm=norm, up=up, gate=gate[0] if gate else None, down=down, down_mix=mix)


def _smooth_norm(
    norm: Norm | None, linears: Sequence[Linear], inputs: Statistics
) -> tuple[Norm, list[Linear], Statistics]:
    """Centres and smooths a norm's output. Returns the norm, the linears after it, and their new input."""
    norm = norm or Norm(np.ones(len(inputs.mean)), normalizes=False)
    centre = None if norm.bias is None else inputs.mean
    inputs = inputs if centre is None else inputs - centre
    divisors = _smoothing_divisors(inputs.power, np.sum(list(map(_column_power, linears)), axis=0))
    bias = None if centre is None else ((norm.bias - centre) / divisors).astype(np.float32)
    norm = replace(norm, gain=(norm.gain / divisors).astype(np.float32), bias=bias)
    return norm, [_compensate(linear, centre, divisors) for linear in linears], inputs / divisors


def _smooth_values(
    arch: Architecture, value: Linear, out: Linear, start_kv: StartKV, inputs: Statistics
) -> tuple[Linear, Linear, StartKV]:
    """Centres, smooths and mixes the values. Returns `value` still in fp32, and `out` rounded.

    Attention averages values, so any affine change within a head passes through it unchanged.
    """
    group = arch.heads // arch.kv_heads
    mix = _hadamard(arch.head_size)

    def by_kv_head(x: Array) -> Array:
        return np.asarray(x.reshape(arch.kv_heads, group, -1).mean(axis=1)).ravel()

    def by_query_head(x: Array) -> Array:
        return np.repeat(x.reshape(arch.kv_heads, 1, -1), group, axis=1).ravel()

    centre = None
    if value.bias is not None:
        mean_value = by_kv_head(inputs.mean)
        value = replace(value, bias=value.bias - mean_value)
        start_kv = start_kv._replace(value=start_kv.value - mean_value)
        centre = by_query_head(mean_value)
        inputs = inputs - centre
    divisors = _smoothing_divisors(by_kv_head(inputs.power), by_kv_head(_column_power(out)))

    def change(y: Array) -> Array:
        return mix_channels(y / divisors, mix).astype(np.float32)

    (out,) = _round(
        [_compensate(out, centre, by_query_head(divisors))], inputs / by_query_head(divisors), mix
    )
    return _map_outputs(value, change), out, start_kv._replace(value=change(start_kv.value))


def _round(linears: Sequence[Linear], inputs: Statistics, mix: Array | None = None) -> list[Linear]:
    """Returns the linears in int8, for an input that has gone through `mix`."""
    if mix is not None:
        linears = [replace(linear, weight=mix_channels(linear.weight, mix)) for linear in linears]
        inputs = inputs.mixed(mix)
    return list(map(WeightRounder(inputs), linears))


def _compensate(linear: Linear, centre: Array | None, divisors: Array) -> Linear:
    """Returns the linear that gives the same result from (x - centre) / divisors."""
    bias = linear.bias
    if centre is not None:
        bias = linear.weight @ centre + (0 if bias is None else bias)
    return Linear(linear.weight * divisors.astype(np.float32), bias)


def _map_outputs(linear: Linear, change: Callable[[Array], Array]) -> Linear:
    return Linear(change(linear.weight.T).T, None if linear.bias is None else change(linear.bias))


def _smoothing_divisors(input_power: Array, weight_power: Array) -> Array:
    """Returns sqrt(input's rms / weight's rms) for each channel. The floors keep dead channels in bounds."""
    of_input, of_weight = (power + 1e-3 * np.median(power) + 1e-20 for power in (input_power, weight_power))
    divisors = (of_input / of_weight) ** 0.25
    return np.asarray(divisors / np.median(divisors))


def _column_power(linear: Linear) -> Array:
    return np.asarray(np.square(linear.weight).sum(axis=0))


def _hadamard(channels: int) -> Array:
    """Returns the widest orthogonal Hadamard matrix, up to _MIX_WIDTH, whose size divides `channels`."""
    matrix = np.ones((1, 1))
    while len(matrix) < math.gcd(channels, _MIX_WIDTH):
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return np.asarray(matrix / math.sqrt(len(matrix)), np.float32)


def _damped(moments: Array) -> Array:
    diagonal = np.diag(moments)
    damping = 1e-3 * np.median(diagonal) + 1e-6 * diagonal.max() + 1e-20
    return np.asarray(moments + np.eye(len(moments)) * damping)
