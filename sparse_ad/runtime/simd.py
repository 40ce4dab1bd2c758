"""Vectors of eight or sixteen lanes for Numba kernels, as portable LLVM vector types.

LLVM does not find these forms by itself in loops that gather rows or keep several sums in
registers. Arrays must be C-contiguous, and offsets count elements from their start.
Each operation names its meaning in NumPy, which is what runs under ``NUMBA_DISABLE_JIT=1``.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from sparse_ad.runtime.compiling import IS_INTERPRETED, helper

LANES, WIDE = 8, 16  # a wide vector is one register with AVX-512, and two without


def _intrinsic(in_numpy: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda typing_function: in_numpy if IS_INTERPRETED else extending.intrinsic(typing_function)


def _lanes(array: np.ndarray, offset: int, lanes: int = LANES) -> np.ndarray:
    return array.reshape(-1)[int(offset) : int(offset) + lanes]


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, lanes: int) -> Any:
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, arguments[0])
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for index in (offset, builder.add(offset, offset.type(lanes - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    vector = context.get_value_type(Vector(array_type.dtype, lanes))
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


def _load(vector: Vector, signature: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, vector.lanes), align=1)

    return (vector(*signature), generate) if signature[0].layout == "C" else None


@_intrinsic(lambda array, offset: _lanes(array, offset).copy())
def load(_: Any, array: Any, offset: Any) -> Any:
    return _load(Vector(array.dtype), (array, offset))


@_intrinsic(lambda array, offset: _lanes(array, offset, WIDE).copy())
def load_wide(_: Any, array: Any, offset: Any) -> Any:
    return _load(Vector(array.dtype, WIDE), (array, offset))


@_intrinsic(lambda array, offset, vector: _lanes(array, offset, len(vector)).copy())
def load_like(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    return _load(vector, (array, offset, vector))


@_intrinsic(lambda array, offset, vector: np.copyto(_lanes(array, offset, len(vector)), vector))
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, vector.lanes), align=1)

    return (types.void(array, offset, vector), generate) if array.layout == "C" else None


def _splat(vector: Vector, value: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalar = context.cast(builder, arguments[0], value, vector.dtype)
        blank = ir.Constant(context.get_value_type(vector), None)
        first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
        return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(ir.IntType(32), vector.lanes), None))

    return vector(value, like), generate


@_intrinsic(lambda value, array: np.full(LANES, value, array.dtype))
def splat(_: Any, value: Any, array: Any) -> Any:
    """``value`` in every lane, in the element type of ``array``."""
    return _splat(Vector(array.dtype), value, array)


@_intrinsic(lambda value, array: np.full(WIDE, value, array.dtype))
def splat_wide(_: Any, value: Any, array: Any) -> Any:
    return _splat(Vector(array.dtype, WIDE), value, array)


@_intrinsic(lambda value, vector: np.full_like(vector, value))
def splat_like(_: Any, value: Any, vector: Any) -> Any:
    return _splat(vector, value, vector)


@_intrinsic(np.subtract)
def subtract(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda context, builder, signature, arguments: builder.fsub(*arguments)


@_intrinsic(np.bitwise_or)
def bitwise_or(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda context, builder, signature, arguments: builder.or_(*arguments)


@_intrinsic(lambda a, b, c: a * b + c)
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``, fused where the processor can."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0].type
        name = f"llvm.fmuladd.v{a.lanes}f{a.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector] * 3), name)
        return builder.call(function, arguments)

    return a(a, b, c), generate


@_intrinsic(lambda a, b, then, otherwise: np.where(a < b, then, otherwise))
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return then(a, b, then, otherwise), generate


def _lane_bits(a: Vector, b: Vector, compare: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(compare(builder, *arguments), ir.IntType(a.lanes)), ir.IntType(64))

    return types.int64(a, b), generate


@_intrinsic(lambda a, b: int((a < b) @ 2 ** np.arange(len(a))))
def less_bits(_: Any, a: Any, b: Any) -> Any:
    """An integer with bit i set where lane i of ``a`` is below that of ``b``."""
    compare = "icmp_signed" if isinstance(a.dtype, types.Integer) else "fcmp_ordered"
    return _lane_bits(a, b, lambda builder, *lanes: getattr(builder, compare)("<", *lanes))


@_intrinsic(lambda a, b: int((a == b) @ 2 ** np.arange(len(a))))
def equal_bits(_: Any, a: Any, b: Any) -> Any:
    """The same where two vectors of integers are equal."""
    return _lane_bits(a, b, lambda builder, *lanes: builder.icmp_signed("==", *lanes))


@_intrinsic(np.min)
def least_lane(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        least, word, step = arguments[0], ir.IntType(32), vector.lanes
        while step := step // 2:
            swap = ir.Constant(ir.VectorType(word, vector.lanes), [lane ^ step for lane in range(vector.lanes)])
            other = builder.shuffle_vector(least, least, swap)
            least = builder.select(builder.fcmp_ordered("<", other, least), other, least)
        return builder.extract_element(least, word(0))

    return vector.dtype(vector), generate


@_intrinsic(lambda vector, first: np.r_[first[:1], vector[:-1]])
def shifted(_: Any, vector: Any, first: Any) -> Any:
    """Each lane moved up by one, behind lane 0 of ``first``."""
    lanes = ir.Constant(ir.VectorType(ir.IntType(32), vector.lanes), [vector.lanes, *range(vector.lanes - 1)])
    return vector(vector, first), lambda context, builder, _, arguments: builder.shuffle_vector(*arguments, lanes)


@_intrinsic(lambda vector: vector[-1])
def last_lane(_: Any, vector: Any) -> Any:
    last = ir.IntType(32)(vector.lanes - 1)
    return vector.dtype(vector), lambda context, builder, _, arguments: builder.extract_element(arguments[0], last)


@_intrinsic(lambda bits: (int(bits) & -int(bits) or 2**64).bit_length() - 1)
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set; 64 if none is."""
    return bits(bits), lambda context, builder, signature, arguments: builder.cttz(arguments[0], ir.IntType(1)(0))


@_intrinsic(lambda array, offset: None)
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching the cache line at ``offset``. It never faults, so the offset may be out of range."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])

    return types.void(array, offset), generate


@helper
def edges_of(indptr: np.ndarray, row: int) -> range:
    """The places of a CSR row's entries. Numba tests every signed index for a negative one, so these are unsigned."""
    return range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))


@helper
def add_product(value: float, lanes: np.ndarray, total: np.ndarray) -> np.ndarray:
    """``total + value * lanes``"""
    return multiply_add(splat_like(value, lanes), lanes, total)
