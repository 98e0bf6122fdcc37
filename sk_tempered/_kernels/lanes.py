"""An explicit SIMD value, for loops that LLVM will not vectorise well by itself.

A *lanes* value is ``LANES`` floats that arithmetic treats side by side, in whichever
registers the processor has. It exists only inside kernels, which move it to and from
C-ordered float64 arrays, without bounds checks.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from sk_tempered._kernels.jit import inline, kernel
from sk_tempered._typing import Array

LANES = 8

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_RIFFLE = [
    ir.VectorType(ir.IntType(32), LANES)(half.tolist())
    for half in np.arange(2 * LANES).reshape(2, LANES).T.reshape(2, LANES)
]


class _LanesType(types.Type):
    pass


_lanes = _LanesType("sk_tempered.lanes")
register_model(_LanesType)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, args: Any, unit: Any) -> Any:
    """Point ``args[1]`` units into the array ``args[0]``."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    start = data if unit is None else builder.bitcast(data, unit.as_pointer())
    return builder.bitcast(builder.gep(start, [args[1]]), _VECTOR.as_pointer())


def _accessors(unit: Any) -> tuple[Any, Any]:
    def read(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, unit), align=8)

    def write(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(
            args[2], _address(context, builder, signature, args, unit), align=8
        )

    def load(_context: Any, array: Any, _index: Any) -> Any:
        return _lanes(array, types.intp), read

    def store(_context: Any, array: Any, _index: Any, _value: Any) -> Any:
        return types.void(array, types.intp, _lanes), write

    return intrinsic(load), intrinsic(store)


#: ``load(array, i)`` and ``store(array, i, value)`` reach row i of an (n, LANES) array.
load, store = _accessors(_VECTOR)

#: These two reach ``array.flat[i : i + LANES]``, of an array of any shape.
load_at, store_at = _accessors(None)


@intrinsic
def prefetch(_context: Any, array: Any, _index: Any) -> Any:
    """Ask for the cache line of ``array.flat[index]``, which may lie past the end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        address = _address(context, builder, signature, args, None)
        read, nearest_cache, data = word(0), word(3), word(1)
        builder.call(
            function, [builder.bitcast(address, pointer), read, nearest_cache, data]
        )

    return types.void(array, types.intp), generate


@intrinsic
def splat(_context: Any, _value: Any) -> Any:
    """Return a float in every lane."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        vector = _VECTOR(ir.Undefined)
        for lane in range(LANES):
            vector = builder.insert_element(vector, args[0], ir.IntType(32)(lane))
        return vector

    return _lanes(types.float64), generate


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=["contract"])

    @intrinsic
    def apply(_context: Any, _left: Any, _right: Any) -> Any:
        return _lanes(_lanes, _lanes), generate

    @overload(operation, strict=False)
    def choose(left, right):  # type: ignore[no-untyped-def]
        if left == right == _lanes:
            return lambda left, right: apply(left, right)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def workspaces(sizes: Sequence[int]) -> list[Array]:
    """Return ``(size, LANES)`` arrays in which no row straddles a cache line."""
    memory = np.empty((sum(sizes) + 1) * LANES)
    skip = -memory.ctypes.data // memory.itemsize % LANES
    rows = memory[skip : skip - LANES].reshape(-1, LANES)
    return [rows[first:last] for first, last in pairwise(accumulate(sizes, initial=0))]


@intrinsic
def _transpose_tile(
    _context: Any, source: Any, _i: Any, _j: Any, target: Any, _a: Any, _b: Any
) -> Any:
    """Copy the square tile at ``source[i, j]``, transposed, to ``target[a, b]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def tile(kind: Any, array: Any, row: Any, column: Any) -> Iterator[Any]:
            array = context.make_array(kind)(context, builder, array)
            width = builder.extract_value(array.shape, 1)
            for k in range(LANES):
                start = builder.mul(builder.add(row, row.type(k)), width)
                entry = builder.gep(array.data, [builder.add(start, column)])
                yield builder.bitcast(entry, _VECTOR.as_pointer())

        rows = [builder.load(p, align=8) for p in tile(signature.args[0], *args[:3])]
        for _ in range(LANES.bit_length() - 1):  # so many riffle shuffles transpose
            pairs = zip(rows[: LANES // 2], rows[LANES // 2 :], strict=True)
            rows = [builder.shuffle_vector(*p, mask) for p in pairs for mask in _RIFFLE]
        for row, pointer in zip(rows, tile(signature.args[3], *args[3:]), strict=True):
            builder.store(row, pointer, align=8)

    index = types.intp
    return types.void(source, index, index, target, index, index), generate


@kernel
def to_lanes(source: Array, first: int, target: Array) -> None:
    """Transpose ``LANES`` rows into ``target``, repeating the last if they run out."""
    tiled = _tiled_width(source, first)
    for k in range(0, tiled, LANES):
        _transpose_tile(source, first, k, target, k, 0)
    for k in range(tiled, source.shape[1]):
        for lane in range(LANES):
            target[k, lane] = source[min(first + lane, len(source) - 1), k]


@kernel
def from_lanes(source: Array, first: int, target: Array) -> None:
    """Undo :func:`to_lanes`."""
    tiled = _tiled_width(target, first)
    for k in range(0, tiled, LANES):
        _transpose_tile(source, k, 0, target, first, k)
    for k in range(tiled, target.shape[1]):
        for lane in range(min(LANES, len(target) - first)):
            target[first + lane, k] = source[k, lane]


@inline
def _tiled_width(array: Array, first: int) -> int:
    return array.shape[1] // LANES * LANES if first + LANES <= len(array) else 0
