"""The one tile product, which serves every linear layer, the head and both products of attention.

    tile[row][lane] = sum over k < depth of dot(words[k][row], vectors[k][lane])

A word is four bytes: four int8, two int16 or one float32. This file is the only one that differs between
CPUs, in the instruction for `dot` and in how much of the tile is held in registers at once.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..layout import LANES, ROWS
from .arrays import Array, ArrayType, emit_prefetch, make_array, on_stack
from .jit import TARGET, intrinsic
from .lanes import FLOATS, INTS, Emit, LanesType, call_llvm, splat

_I8, _I16, _I32, _I64 = map(ir.IntType, (8, 16, 32, 64))
_WIDTH = TARGET.register_lanes
_BITS = 32 * _WIDTH
_BYTES = ir.VectorType(_I8, 4 * _WIDTH)
_SHORTS = ir.VectorType(_I16, 2 * _WIDTH)
_WORDS = ir.VectorType(_I32, _WIDTH)

_HAS_VNNI = TARGET.name.endswith("vnni")
_X86 = "llvm.x86.avx512" if _BITS == 512 else "llvm.x86.avx2"


def _dot_int8(builder: ir.IRBuilder, total: ir.Value, lanes: ir.Value, word: ir.Value) -> ir.Value:
    operands = builder.bitcast(lanes, _BYTES), builder.bitcast(word, _BYTES)
    if TARGET.machine == "aarch64":
        return call_llvm(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", _WORDS, total, *operands)
    if _HAS_VNNI:
        return call_llvm(builder, f"llvm.x86.avx512.vpdpbusd.{_BITS}", _WORDS, total, *operands)
    # This sums pairs of products in 16 bits. The exporter rounds the weights so that they fit.
    name = f"{_X86}.pmaddubs.w.512" if _BITS == 512 else f"{_X86}.pmadd.ub.sw"
    pairs = call_llvm(builder, name, _SHORTS, *operands)
    return _dot_int16(builder, total, pairs, _SHORTS([1] * _SHORTS.count))


def _dot_int16(builder: ir.IRBuilder, total: ir.Value, lanes: ir.Value, word: ir.Value) -> ir.Value:
    if TARGET.machine == "aarch64":
        halves = ir.VectorType(_I16, _WIDTH)
        for shift in (0, 16):
            shifts = _WORDS([shift] * _WIDTH)
            operands = [builder.trunc(builder.lshr(x, shifts), halves) for x in (lanes, word)]
            total = builder.add(total, call_llvm(builder, "llvm.aarch64.neon.smull.v4i32", _WORDS, *operands))
        return total
    operands = [builder.bitcast(x, _SHORTS) for x in (lanes, word)]
    if _HAS_VNNI:
        return call_llvm(builder, f"llvm.x86.avx512.vpdpwssd.{_BITS}", _WORDS, total, *operands)
    name = f"{_X86}.pmaddw.d.512" if _BITS == 512 else f"{_X86}.pmadd.wd"
    return builder.add(total, call_llvm(builder, name, _WORDS, *operands))


def _dot_float32(builder: ir.IRBuilder, total: ir.Value, lanes: ir.Value, word: ir.Value) -> ir.Value:
    return call_llvm(builder, f"llvm.fma.v{_WIDTH}f32", total.type, lanes, word, total)


def _tile_product(dot: Emit, result: LanesType, prefetch_bytes: int = 0) -> Callable[..., Array]:
    """Returns `multiply(words, depth_stride, row_stride, vectors)`, which gives a tile of ROWS vectors.

    The strides are in bytes, from the start of the array `words`. The depth is the length of `vectors`.
    """
    register = ir.VectorType(result.vector.element, _WIDTH)
    row_registers = LANES // _WIDTH
    kind = ArrayType(result, 1)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        words = context.make_array(signature.args[0])(context, builder, values[0])
        depth_stride, row_stride = values[1:3]
        vectors = context.make_array(signature.args[3])(context, builder, values[3])
        tile = on_stack(builder, register, ROWS * row_registers)

        def pointer(base: ir.Value, offset: ir.Value, element: ir.Type) -> ir.Value:
            address = builder.gep(builder.bitcast(base, _I8.as_pointer()), [offset])
            return builder.bitcast(address, element.as_pointer())

        def emit_part(rows: range, columns: range) -> None:
            """Emits the loop for as much of the tile as the registers hold."""
            cells = product(rows, columns)
            totals = {cell: cgutils.alloca_once_value(builder, register(None)) for cell in cells}
            with cgutils.for_range(builder, builder.extract_value(vectors.shape, 0)) as loop:
                first_word = pointer(words.data, builder.mul(loop.index, depth_stride), _I8)
                vector = pointer(vectors.data, builder.mul(loop.index, _I64(4 * LANES)), register)
                if prefetch_bytes and rows[0] == columns[0] == 0:
                    emit_prefetch(builder, pointer(first_word, _I64(prefetch_bytes), _I8))
                loaded = [builder.load(builder.gep(vector, [_I64(column)]), align=4) for column in columns]
                for row in rows:
                    address = pointer(first_word, builder.mul(row_stride, _I64(row)), register.element)
                    word = splat(builder, builder.load(address, align=1), _WIDTH)
                    for column, lanes in zip(columns, loaded, strict=True):
                        total = totals[row, column]
                        builder.store(dot(builder, builder.load(total), lanes, word), total)
            for (row, column), total in totals.items():
                destination = builder.gep(tile, [_I64(0), _I64(row * row_registers + column)])
                builder.store(builder.load(total), destination)

        for column in range(0, row_registers, TARGET.registers):
            for row in range(0, ROWS, TARGET.rows):
                emit_part(range(row, row + TARGET.rows), range(column, column + TARGET.registers))
        return make_array(context, builder, kind, tile, [_I64(ROWS)])

    def multiply(_: object, words: ArrayType, depth_stride: object, row_stride: object, vectors: Any) -> Any:
        return kind(words, types.intp, types.intp, vectors), emit

    return intrinsic(multiply)


# Weights are read in the order in which they lie, so those of later tiles can be prefetched.
multiply_int8 = _tile_product(_dot_int8, INTS, prefetch_bytes=8192)
multiply_int16 = _tile_product(_dot_int16, INTS)
multiply_float32 = _tile_product(_dot_float32, FLOATS)
