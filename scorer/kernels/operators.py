"""The custom operators. Each checks its node, and says what its kernel's arguments are.

The kernels write through raw memory, so every size that they use is derived or checked here. Input 0 of
every node is the stop flag. The exporter writes the nodes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .bridge.c_api import Array
from .bridge.nodes import Arguments, Node, Row, require
from .layout import LANES, LOG2_E, ROWS, Activation, Norm, attention_scratch, ceil_div
from .packing import Int8Linear, PackedLinear, as_tiles, as_vectors, interleave

# These are the bytes that a task may keep in each level of a core's share of the cache.
_L1_BYTES = 32 << 10
_L2_BYTES = 400 << 10
_L3_BYTES = 1536 << 10
# A task of a linear layer has at most this many outputs. Several workers get fewer, which balances better.
_BLOCK_OUTPUTS = 512
_PARALLEL_BLOCK_OUTPUTS = 64
_NO_SLIDING_WINDOW = 2**30
_ABSENT = np.zeros((0, 0), np.float32)


class Operator(NamedTuple):
    """A kernel, the types of its node's outputs, and the function that gives its arguments.

    That function's keys are the names of the kernel's parameters, with the fields of a named tuple in its
    place. Among the parameters, the node's inputs come before its outputs. Scratch memory is an output too,
    both here and in the node that the exporter writes.
    """

    kernel: str  # This is "module:function" within source/.
    outputs: tuple[type, ...]
    arguments: Callable[[Node], Arguments]


def _norm(node: Node) -> tuple[Arguments, int]:
    """Reads a norm, whose gain and bias are inputs 2 and 3. Also returns its number of channels."""
    gain = node.constant(2, np.float32, None)
    bias = node.constant(3, np.float32, len(gain))
    kind = node.choice("norm", Norm)
    return {"kind": kind, "epsilon": node.number("epsilon"), "gain": gain, "bias": bias}, len(gain)


def _hadamard_size(node: Node, *channels: int) -> int:
    """Reads the size of a Hadamard matrix, which must divide each of `channels`."""
    size = node.size("mix")
    require(size.bit_count() == 1 and not any(count % size for count in channels), f"mix is {size}")
    return size


def _int8_linear(node: Node, index: int, inputs: int | None = None, outputs: int | None = None) -> Int8Linear:
    weight = node.constant(index, np.int8, inputs, outputs)
    scale = node.constant(index + 1, np.float32, weight.shape[1])
    bias = node.constant(index + 2, np.float32, weight.shape[1])
    return Int8Linear(weight, scale, bias)


def _task_panels(linear: Int8Linear) -> int:
    """Returns 1 if a panel's codes fit the first-level cache, and otherwise up to 4 that fit the second."""
    panel_bytes = LANES * len(linear.weight)
    return 1 if panel_bytes <= _L1_BYTES else min(max(_L2_BYTES // panel_bytes, 1), 4)


def _product(node: Node, linears: list[Int8Linear]) -> Arguments:
    """Packs linear layers one after another. The codes and steps that they take are inputs 1 and 2."""
    inputs = len(linears[0].weight)
    group = node.size("input_group")
    require(group >= inputs or group % 4 == 0, f"input_group is {group}")
    packed = PackedLinear(inputs, sum(len(linear.scale) for linear in linears), group, node.zero_point)
    first = 0
    for linear in linears:
        require(first % ROWS == 0, "a part of the weights ends within a tile")
        packed.fill(first, linear)
        node.release_constants()  # Otherwise the whole head would be in memory twice.
        first += len(linear.scale)
    return {
        "codes": node.input(1, packed.weights.shape[1], np.int32),
        "steps": node.input(2, packed.offsets.shape[1]),
        "group_words": ceil_div(group, 4),
        "weights": packed.weights,
        "offsets": packed.offsets,
        "scales": packed.scales,
        "biases": packed.biases,
        "task_panels": _task_panels(linears[0]),
    }


def _normalize(node: Node) -> Arguments:
    """The inputs are x, gain and bias."""
    norm, group = _norm(node)
    channels = node.size("channels")
    require(channels % group == 0, f"channels is {channels}")
    return norm | {"x": node.input(1, channels), "out": node.output(0, channels)}


def _quantize(node: Node) -> Arguments:
    """The inputs are x, gain and bias. The outputs are codes and steps."""
    norm, channels = _norm(node)
    return norm | {
        "x": node.input(1, channels),
        "hadamard_size": _hadamard_size(node, channels),
        "codes": node.output(0, ceil_div(channels, 4)),
        "steps": node.output(1, 1),
        "scratch": node.scratch(2, channels),
    }


def _rotate(node: Node) -> Arguments:
    """The inputs are x and a matrix [inputs, outputs]."""
    matrix = node.constant(2, np.float32, None, None)
    inputs, outputs = matrix.shape
    return {"x": node.input(1, inputs), "matrix": as_tiles(matrix), "out": node.output(0, outputs)}


def _linear(node: Node) -> Arguments:
    """The inputs are codes, steps, weight, scale and bias, and perhaps a residual."""
    linear = _int8_linear(node, 3)
    outputs = len(linear.scale)
    block_outputs = _BLOCK_OUTPUTS if node.workers == 1 else _PARALLEL_BLOCK_OUTPUTS
    block_outputs = min(block_outputs, _L3_BYTES // len(linear.weight))
    return _product(node, [linear]) | {
        "block_tiles": max(block_outputs // ROWS, 1),
        "residual": node.input(6, outputs) if node.input_count > 6 else _ABSENT,
        "out": node.output(0, outputs),
    }


def _activated_linear(node: Node) -> Arguments:
    """The inputs are codes and steps, and weight, scale and bias. The activation of that product may be
    multiplied by another, whose weight, scale and bias follow, or by factors and their gains."""
    linears = [_int8_linear(node, 3)]
    has_factors = node.input_count == 8
    if node.input_count > 6 and not has_factors:
        linears.append(_int8_linear(node, 6, *linears[0].weight.shape))
    outputs = len(linears[0].scale)
    group = node.size("output_group")
    require(group % ROWS == 0, f"output_group is {group}")
    return _product(node, [interleave(linears)]) | {
        "activation": node.choice("activation", Activation),
        "gated": len(linears) - 1,
        "factors": node.input(6, outputs) if has_factors else _ABSENT,
        "factor_gains": node.constant(7, np.float32, outputs) if has_factors else _ABSENT,
        "outputs": outputs,
        "group_size": group,
        "hadamard_size": _hadamard_size(node, outputs, group),
        "out_codes": node.output(0, ceil_div(outputs, 4)),
        "out_steps": node.output(1, ceil_div(outputs, group)),
        "scratch": node.scratch(2, _task_panels(linears[0]) * min(group, outputs + ROWS)),
    }


def _count_starts(constant: Array, heads: int) -> int:
    """Returns the number of first tokens, from a constant that has all the heads of each in turn."""
    require(len(constant) % heads == 0, f"the first tokens have {len(constant)} heads")
    return len(constant) // heads


def _positions(node: Node, index: int, starts: int) -> Row:
    """With several first tokens, a second channel tells which of them began each token's window."""
    return node.input(index, 1 if starts == 1 else 2, np.int32)


def _attention(node: Node) -> Arguments:
    """The inputs are query, key, value and positions; the first tokens' keys and values, one token after
    another, and the mean key; and with rotary positions their cosines and sines."""
    centre = node.constant(7, np.float32, None, None)
    key_heads, size = centre.shape
    start_key = node.constant(5, np.float32, None, size)
    starts = _count_starts(start_key, key_heads)
    heads = node.size("heads")
    require(heads % key_heads == 0, f"heads is {heads}")
    angles = node.size("angles", minimum=0)
    require(2 * angles <= size, f"angles is {angles}")
    cap = node.number("cap")
    # A cap, unlike a softmax, tells scores apart that differ by a constant.
    centre = np.zeros_like(centre) if cap else centre
    return {
        "query": node.input(1, heads * size),
        "key": node.input(2, key_heads * size),
        "value": node.input(3, key_heads * size),
        "positions": _positions(node, 4, starts),
        "cos": node.input(8, angles) if angles else _ABSENT,
        "sin": node.input(9, angles) if angles else _ABSENT,
        "start_key": start_key - np.tile(centre, (starts, 1)),
        "start_value": node.constant(6, np.float32, len(start_key), size),
        "key_centre": centre,
        "scale": node.number("scale") * LOG2_E,
        "cap": cap * LOG2_E,
        "sliding_window": node.size("window", minimum=0) or _NO_SLIDING_WINDOW,
        "out": node.output(0, heads * size),
        "scratch": node.scratch(1, *attention_scratch(size)),
    }


def _delta_rule(node: Node) -> Arguments:
    """The inputs are query, key, value, the logits of decay and beta, and positions; the filters of the first
    three; the decay's bias and rate; and the first tokens' query, key, value and state."""
    state = node.constant(15, np.float32, None, None, None)
    _, key_size, value_size = state.shape
    decay_bias = node.constant(10, np.float32, None)
    value_heads = len(decay_bias)
    starts = _count_starts(state, value_heads)
    key_heads = node.size("key_heads")
    require(value_heads % key_heads == 0, f"key_heads is {key_heads}")
    taps = len(node.constant(7, np.float32, None, None))
    arguments: Arguments = {}
    scratch = ceil_div(value_size, LANES) * key_size
    parts = ("query", key_heads, key_size), ("key", key_heads, key_size), ("value", value_heads, value_size)
    for index, (name, heads, size) in enumerate(parts):
        filters = node.constant(7 + index, np.float32, taps, heads * size)
        start = node.constant(12 + index, np.float32, starts, heads * size)
        rows = as_vectors(np.concatenate([filters, start]).reshape(taps + starts, heads, size))
        arguments[name] = node.input(1 + index, heads * size)
        arguments[f"{name}_constants"] = rows.swapaxes(0, 1).reshape(heads, -1, LANES)
        scratch += (LANES + taps) * ceil_div(size, LANES)
    return arguments | {
        "decay": node.input(4, value_heads),
        "beta": node.input(5, value_heads),
        "positions": _positions(node, 6, starts),
        "decay_bias": decay_bias,
        "decay_rate": node.constant(11, np.float32, value_heads),
        "start_state": as_vectors(state).swapaxes(1, 2).reshape(len(state), -1, LANES),
        "epsilon": node.number("epsilon"),
        "out": node.output(0, value_heads * value_size),
        "scratch": node.scratch(1, scratch),
    }


def _sums_per_block(node: Node) -> int:
    return 5 if node.size("moments", minimum=0) else 3


def _logit_sums(node: Node) -> Arguments:
    """The inputs are codes, steps and targets; then weight, scale and bias for each block of logits."""
    first = _int8_linear(node, 4)
    inputs, block_size = first.weight.shape
    blocks = [first, *(_int8_linear(node, index, inputs) for index in range(7, node.input_count, 3))]
    sizes = [len(block.scale) for block in blocks]
    require(set(sizes[:-1]) <= {block_size} and sizes[-1] <= block_size, "the head's blocks differ in size")
    in_base_2 = [Int8Linear(block.weight, block.scale * LOG2_E, block.bias * LOG2_E) for block in blocks]
    return _product(node, in_base_2) | {
        "cap": node.number("cap") * LOG2_E,
        "vocabulary": sum(sizes),
        "block_size": block_size,
        "targets": node.input(3, 1, np.int32),
        "out": node.output(0, len(blocks) * _sums_per_block(node)),
        "scratch": node.scratch(1, _task_panels(first) * (block_size + ROWS)),
    }


def _log_softmax(node: Node) -> Arguments:
    """The input is the output of LogitSums."""
    blocks = node.size("blocks")
    count = _sums_per_block(node)
    return {"x": node.input(1, blocks * count), "blocks": blocks, "out": node.output(0, count - 2)}


_QUANTIZED = np.int32, np.float32, np.float32  # These are the types of codes, steps and scratch.

OPERATORS = {
    "Normalize": Operator("normalize:normalize", (np.float32,), _normalize),
    "Quantize": Operator("quantize:quantize", _QUANTIZED, _quantize),
    "Rotate": Operator("quantize:rotate", (np.float32,), _rotate),
    "Linear": Operator("linear:linear", (np.float32,), _linear),
    "ActivatedLinear": Operator("linear:activated_linear", _QUANTIZED, _activated_linear),
    "Attention": Operator("attention:attention", (np.float32, np.float32), _attention),
    "DeltaRule": Operator("delta_rule:delta_rule", (np.float32, np.float32), _delta_rule),
    "LogitSums": Operator("head:logit_sums", (np.float32, np.float32), _logit_sums),
    "LogSoftmax": Operator("head:log_softmax", (np.float32,), _log_softmax),
}
