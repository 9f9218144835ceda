"""Rewrites a layer as an equivalent one whose activations are easy to quantize, then rounds its weights.

Three exact changes of a linear's input are each undone in its weights:
- centring takes out the channels' means, where a bias is there to take them back;
- smoothing evens out the channels, sharing their differences in size between input and weights;
- mixing, by a Hadamard matrix, spreads a token's few large channels over their neighbours.
Each folds into the norm or the linear before it. Only mixing after a norm or an activation needs a step of
its own, and so does smoothing after an output gate.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..decoder import Architecture, Array, Head, Layer, Linear, Norm, OutputGate
from ..graph.attention import StartKV
from ..graph.eager import Start
from ..graph.head import TILE
from ..progress import show_count, show_elapsed
from .calibration import LayerStatistics, Statistics, mix_channels
from .rounding import WeightRounder

_MIX_WIDTH = 64


def quantize_layer(
    arch: Architecture, layer: Layer, start: Start, inputs: LayerStatistics
) -> tuple[Layer, Start]:
    """Returns the layer in int8, and what the start token left in it, changed as for all other tokens."""
    if layer.output_gate:
        layer, start = _quantize_gated_attention(arch, layer, layer.output_gate, start, inputs)
    else:
        assert isinstance(start, StartKV)
        layer, start = _quantize_attention(arch, layer, start, inputs)
    return _quantize_mlp(layer, inputs.mlp, inputs.down), start


def quantize_head(norm: Norm, head: Head, inputs: Statistics) -> tuple[Norm, Head]:
    """Returns the final norm, which now centres, and the head in int8.

    The head's input is changed once for the whole vocabulary, so it can afford the best dense mix:
    the one that gives input and weights the same covariance, followed by a random rotation.
    """
    with show_elapsed("Balancing the head's input against its weights"):
        gram = np.zeros_like(inputs.covariance)
        for rows in head.tiles(TILE):
            weight = head.tile(rows).weight
            gram += weight.T @ weight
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


def _quantize_attention(
    arch: Architecture, layer: Layer, start_kv: StartKV, inputs: LayerStatistics
) -> tuple[Layer, StartKV]:
    norm, (query, key, value), qkv_input = _smooth_norm(
        layer.attention_norm, [layer.query, layer.key, layer.value], inputs.attention
    )
    value, out, start_kv = _smooth_values(arch, value, layer.attention_out, start_kv, inputs.attention_out)
    mix = _hadamard(arch.width)
    query, key, value = _round([query, key, value], qkv_input, mix)
    layer = replace(layer, attention_norm=norm, attention_mix=mix, query=query, key=key, value=value)
    return replace(layer, attention_out=out), start_kv


def _quantize_gated_attention(
    arch: Architecture, layer: Layer, gate: OutputGate, start: Start, inputs: LayerStatistics
) -> tuple[Layer, Start]:
    """No mix of the values would pass through a gate, so the gated result is treated as an MLP's is."""
    divisors = _smoothing_divisors(inputs.attention_out.power, _column_power(layer.attention_out))
    gate = replace(gate, gain=(1 / divisors).astype(np.float32), mix=_hadamard(len(divisors)))
    out = _compensate(layer.attention_out, None, divisors)
    (out,) = _round([out], inputs.attention_out / divisors, gate.mix)
    value = layer.value
    if isinstance(start, StartKV):
        value, gate, start = _move_gain_to_values(arch, value, gate, start)

    rule = layer.delta_rule
    linears = [layer.query, layer.key, value, gate.linear, *((rule.decay, rule.beta) if rule else ())]
    # A row's size says little of its effect on the result, since filters, norms and gates follow.
    norm, linears, qkv_input = _smooth_norm(layer.attention_norm, linears, inputs.attention, _unit_row_power)
    if rule:  # These two are neither mixed nor rounded.
        *linears, decay, beta = linears
        rule = replace(rule, decay=decay, beta=beta)
    mix = _hadamard(arch.width)
    query, key, value, gate_linear = _round(linears, qkv_input, mix)
    layer = replace(layer, attention_norm=norm, attention_mix=mix, query=query, key=key, value=value)
    gate = replace(gate, linear=gate_linear)
    return replace(layer, delta_rule=rule, output_gate=gate, attention_out=out), start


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
    norm: Norm | None,
    linears: Sequence[Linear],
    inputs: Statistics,
    power: Callable[[Linear], Array] | None = None,
) -> tuple[Norm, list[Linear], Statistics]:
    """Centres and smooths a norm's output. Returns the norm, the linears after it, and their new input.

    `power` measures the columns of a linear, in place of their sums of squares.
    """
    norm = norm or Norm(np.ones(len(inputs.mean)), normalizes=False)
    centre = None if norm.bias is None else inputs.mean
    inputs = inputs if centre is None else inputs - centre
    divisors = _smoothing_divisors(inputs.power, np.sum(list(map(power or _column_power, linears)), axis=0))
    bias = None if centre is None else ((norm.bias - centre) / divisors).astype(np.float32)
    norm = replace(norm, gain=(norm.gain / divisors).astype(np.float32), bias=bias)
    return norm, [_compensate(linear, centre, divisors) for linear in linears], inputs / divisors


def _smooth_values(
    arch: Architecture, value: Linear, out: Linear, start_kv: StartKV, inputs: Statistics
) -> tuple[Linear, Linear, StartKV]:
    """Centres, smooths and mixes the values. Returns `value` still in fp32, and `out` rounded.

    Attention averages values, so any affine change within a head passes through it unchanged.
    """
    mix = _hadamard(arch.head_size)
    by_kv_head = partial(_by_kv_head, arch)
    by_query_head = partial(_by_query_head, arch)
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


def _move_gain_to_values(
    arch: Architecture, value: Linear, gate: OutputGate, start_kv: StartKV
) -> tuple[Linear, OutputGate, StartKV]:
    """Smooths the values by the part of a gate's gains that their heads share, for attention in int16."""
    assert gate.gain is not None
    divisors = _by_kv_head(arch, 1 / gate.gain)
    gate = replace(gate, gain=gate.gain * _by_query_head(arch, divisors))
    start_kv = start_kv._replace(value=start_kv.value / divisors)
    return _map_outputs(value, lambda y: y / divisors), gate, start_kv


def _by_kv_head(arch: Architecture, x: Array) -> Array:
    """Averages the channels of all query heads over those heads that share their keys and values."""
    return np.asarray(x.reshape(arch.kv_heads, -1, arch.head_size).mean(axis=1)).ravel()


def _by_query_head(arch: Architecture, x: Array) -> Array:
    """Repeats the channels of each key and value head for each of its query heads."""
    return np.repeat(x.reshape(arch.kv_heads, 1, -1), arch.heads // arch.kv_heads, axis=1).ravel()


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


def _unit_row_power(linear: Linear) -> Array:
    """Returns the columns' sums of squares, as if each row had a length of 1."""
    squares = np.square(linear.weight)
    return np.asarray((squares / (squares.sum(axis=1, keepdims=True) + 1e-30)).sum(axis=0))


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
