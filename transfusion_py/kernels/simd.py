"""SIMD and bit operations that numba lacks, as intrinsics for the kernels.

They are written in LLVM's own vector types, so they become SSE or AVX on x86 and NEON on Arm.
Offsets are in bytes from an array's start, need no alignment, and are not checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# The processor's own prefetch stops at each page boundary, so kernels prefetch this far ahead.
AHEAD_BYTES = 4096

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_FLOATS = ir.VectorType(ir.FloatType(), 4)
_INTEGERS = ir.VectorType(_I32, 4)


class _Emitter:
    """A helper around LLVM's IR builder that reads and writes an intrinsic's array arguments."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context, self.builder = context, builder
        self._types, self.arguments = signature.args, arguments

    def pointer(self, argument: int, offset: Any, kind: Any) -> Any:
        array = self.context.make_array(self._types[argument])
        start = array(self.context, self.builder, self.arguments[argument]).data
        offset = _I64(offset) if isinstance(offset, int) else offset
        address = self.builder.gep(self.builder.bitcast(start, _I8.as_pointer()), [offset])
        return self.builder.bitcast(address, kind.as_pointer())

    def load(self, argument: int, offset: Any, kind: Any = _FLOATS) -> Any:
        return self.builder.load(self.pointer(argument, offset, kind), align=1)

    def store(self, argument: int, offset: Any, value: Any) -> None:
        self.builder.store(value, self.pointer(argument, offset, value.type), align=1)

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), values
        )

    def bits(self, flags: Any) -> Any:
        """Pack a vector of comparison results into an integer, one bit each."""
        packed = self.builder.bitcast(flags, ir.IntType(flags.type.count))
        return packed if flags.type.count == 64 else self.builder.zext(packed, _I64)


def _define_intrinsic(signature: Any, body: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, resolved: Any, arguments: Any) -> Any:
        result = body(_Emitter(context, builder, resolved, arguments), *arguments)
        return context.get_dummy_value() if result is None else result

    return signature, emit


_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


@_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Compute a * b + c in float32, rounded once, as CUDA computes it."""
    return _define_intrinsic(
        types.float32(*[types.float32] * 3), lambda e, *values: e.builder.fma(*values)
    )


@_intrinsic
def load(_: Any, data: Any, offset: Any, kind: Any) -> Any:
    """Load one value of a type such as np.float32."""
    scalar = kind.instance_type
    return _define_intrinsic(
        scalar(data, types.int64, kind),
        lambda e, _, at, __: e.load(0, at, e.context.get_value_type(scalar)),
    )


@_intrinsic
def copy16(_: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    """Copy 16 bytes."""
    return _define_intrinsic(
        types.void(target, types.int64, source, types.int64),
        lambda e, _, to, __, start: e.store(0, to, e.load(2, start)),
    )


@_intrinsic
def prefetch(_: Any, data: Any, offset: Any) -> Any:
    """Start to fetch a cache line. Any address is safe."""

    def body(e: _Emitter, _: Any, at: Any) -> None:
        e.call("llvm.prefetch.p0", ir.VoidType(), e.pointer(0, at, _I8), _I32(0), _I32(3), _I32(1))

    return _define_intrinsic(types.void(data, types.int64), body)


@_intrinsic
def count_ones(_: Any, word: Any) -> Any:
    """Count the set bits."""
    return _define_intrinsic(types.int64(types.uint64), lambda e, value: e.builder.ctpop(value))


@_intrinsic
def lowest_one(_: Any, word: Any) -> Any:
    """Return the position of the lowest set bit."""
    return _define_intrinsic(
        types.int64(types.uint64), lambda e, value: e.builder.cttz(value, ir.IntType(1)(0))
    )


@_intrinsic
def nonzero_bytes(_: Any, data: Any, offset: Any) -> Any:
    """Return a mask with a bit for each of 64 bytes, set where the byte is not zero."""

    def body(e: _Emitter, _: Any, at: Any) -> Any:
        block = ir.VectorType(_I8, 64)
        return e.bits(e.builder.icmp_unsigned("!=", e.load(0, at, block), block(None)))

    return _define_intrinsic(types.uint64(data, types.int64), body)


@_intrinsic
def finite_and_zero(_: Any, data: Any, offset: Any) -> Any:
    """Load four floats, and tell whether the first three are all finite, and all zero."""

    def body(e: _Emitter, _: Any, at: Any) -> Any:
        values, b = e.load(0, at), e.builder
        finite = e.bits(b.fcmp_ordered("==", b.fsub(values, values), _FLOATS(None)))
        zero = e.bits(b.fcmp_ordered("==", values, _FLOATS(None)))
        return cgutils.pack_array(
            b, [b.icmp_unsigned("==", b.and_(m, _I64(7)), _I64(7)) for m in (finite, zero)]
        )

    return _define_intrinsic(types.UniTuple(types.boolean, 2)(data, types.int64), body)


@_intrinsic
def transform(_: Any, target: Any, source: Any, offset: Any, columns: Any) -> Any:
    """Transform one point as fma(c2, z, fma(c0, x, c1 * y)) + c3, and copy its fourth float."""

    def body(e: _Emitter, _: Any, __: Any, at: Any, ___: Any) -> None:
        point, b = e.load(1, at), e.builder
        x, y, z = (b.shuffle_vector(point, point, _INTEGERS([i] * 4)) for i in range(3))
        c0, c1, c2, c3 = (e.load(3, 16 * i) for i in range(4))
        inner = e.call("llvm.fma.v4f32", _FLOATS, c0, x, b.fmul(c1, y))
        moved = b.fadd(e.call("llvm.fma.v4f32", _FLOATS, c2, z, inner), c3)
        e.store(0, at, b.shuffle_vector(moved, point, _INTEGERS([0, 1, 2, 7])))

    return _define_intrinsic(types.void(target, source, types.int64, columns), body)


@_intrinsic
def locate8(_: Any, cells: Any, to: Any, rows: Any, start: Any, grid: Any, outside: Any) -> Any:
    """Write the grid cells of eight points, or `outside` for a point that is not strictly in range.

    `grid` has four rows of x, y and z: the minimum, the maximum, the cell size and the last cell.
    """
    integers = ir.VectorType(_I32, 8)

    def body(e: _Emitter, _: Any, to: Any, __: Any, start: Any, ___: Any, outside: Any) -> None:
        b, block = e.builder, e.load(2, start, ir.VectorType(ir.FloatType(), 40))

        def broadcast(value: Any) -> Any:
            one = b.insert_element(ir.VectorType(value.type, 8)(None), value, _I32(0))
            return b.shuffle_vector(one, one, integers(None))

        inside, indices, lasts = ir.VectorType(ir.IntType(1), 8)([1] * 8), [], []
        for axis in range(3):
            values = b.shuffle_vector(block, block, integers(list(range(axis, 40, 5))))
            low, high, size, last = (
                broadcast(e.load(4, 12 * i + 4 * axis, ir.FloatType())) for i in range(4)
            )
            for sign, bound in ((">", low), ("<", high)):
                inside = b.and_(inside, b.fcmp_ordered(sign, values, bound))
            index = b.fdiv(b.fsub(values, low), size)
            indices.append(
                b.fptosi(b.select(b.fcmp_ordered("<", index, last), index, last), integers)
            )
            lasts.append(b.fptosi(last, integers))
        cell = b.add(b.mul(indices[1], b.add(lasts[0], integers([1] * 8))), indices[0])
        e.store(0, to, b.select(inside, cell, broadcast(outside)))

    return _define_intrinsic(
        types.void(cells, types.int64, rows, types.int64, grid, types.uint32), body
    )
