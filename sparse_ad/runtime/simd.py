"""Eight-lane vectors for Numba kernels, as portable LLVM vector types.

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

from sparse_ad.runtime.compiling import IS_INTERPRETED

LANES = 8


def _intrinsic(in_numpy: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda typing_function: in_numpy if IS_INTERPRETED else extending.intrinsic(typing_function)


def _lanes(array: np.ndarray, offset: int) -> np.ndarray:
    return array.reshape(-1)[int(offset) : int(offset) + LANES]


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, arguments[0])
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for index in (offset, builder.add(offset, offset.type(LANES - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    vector = context.get_value_type(Vector(array_type.dtype))
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


@_intrinsic(lambda array, offset: _lanes(array, offset).copy())
def load(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return (Vector(array.dtype)(array, offset), generate) if array.layout == "C" else None


@_intrinsic(lambda array, offset, vector: np.copyto(_lanes(array, offset), vector))
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)

    return (types.void(array, offset, vector), generate) if array.layout == "C" else None


@_intrinsic(lambda value, like: np.full(LANES, value, like.dtype))
def splat(_: Any, value: Any, like: Any) -> Any:
    """``value`` in every lane, in the element type of the array ``like``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalar = context.cast(builder, arguments[0], value, like.dtype)
        blank = ir.Constant(context.get_value_type(signature.return_type), None)
        first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
        return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))

    return Vector(like.dtype)(value, like), generate


@_intrinsic(np.subtract)
def subtract(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda context, builder, signature, arguments: builder.fsub(*arguments)


@_intrinsic(lambda a, b, c: a * b + c)
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``, fused where the processor can."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0].type
        name = f"llvm.fmuladd.v{LANES}f{a.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector, [vector] * 3), name)
        return builder.call(function, arguments)

    return a(a, b, c), generate


@_intrinsic(lambda a, b, then, otherwise: np.where(a < b, then, otherwise))
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return then(a, b, then, otherwise), generate


@_intrinsic(lambda a, b: int(np.packbits(a < b, bitorder="little")[0]))
def less_bits(_: Any, a: Any, b: Any) -> Any:
    """An integer with bit i set where lane i of ``a`` is below that of ``b``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<", *arguments), ir.IntType(LANES)), ir.IntType(64))

    return types.int64(a, b), generate


@_intrinsic(lambda bits: int(bits & -bits).bit_length() - 1)
def lowest_bit(_: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, arguments: builder.cttz(arguments[0], ir.IntType(1)(1))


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
