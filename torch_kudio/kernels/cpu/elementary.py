"""Roots, logarithms and exponentials of vectors, to the precision of their elements. libm has them only for scalars."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .simd import Vector, built_in

_FUSE = ("contract",)


@intrinsic
def root(_: Any, x: Any) -> Any:
    """The square root."""
    return x(x), lambda context, builder, signature, args: built_in(builder, "sqrt", x, args[0])


@intrinsic
def size(_: Any, x: Any) -> Any:
    """The absolute value."""
    return x(x), lambda context, builder, signature, args: built_in(builder, "fabs", x, args[0])


@intrinsic
def with_sign_of(_: Any, x: Any, sign: Any) -> Any:
    """x, negated in the lanes where `sign` has its sign bit set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats, whole, _ = _formats(x, args[0])
        bits, signs, sign_bit = (builder.bitcast(value, whole(0).type) for value in (*args, floats(-0.0)))
        return builder.bitcast(builder.xor(bits, builder.and_(signs, sign_bit)), args[0].type)

    return x(x, x), emit


@intrinsic
def split(_: Any, x: Any) -> Any:
    """m and n with x = m 2^n and m from 1 to 2, for positive, normal numbers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats, whole, mantissa = _formats(x, args[0])
        bits, one = builder.bitcast(args[0], whole(0).type), builder.bitcast(floats(1), whole(0).type)
        m = builder.bitcast(builder.or_(builder.and_(bits, whole(2**mantissa - 1)), one), args[0].type)
        n = builder.trunc(builder.ashr(builder.sub(bits, one), whole(mantissa)), ir.VectorType(ir.IntType(32), x.lanes))
        return context.make_tuple(builder, signature.return_type, [m, builder.sitofp(n, args[0].type)])

    return types.UniTuple(x, 2)(x), emit


@intrinsic
def log(_: Any, x: Any) -> Any:
    """The natural logarithm of positive, normal numbers. Of inf and NaN it is NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # x = 2^n m with m within a factor of root 2 from 1, and ln m = 2 atanh((m - 1) / (m + 1)).
        floats, whole, mantissa = _formats(x, args[0])
        least = int(np.array(math.sqrt(0.5), f"f{x.element.bitwidth // 8}").view(f"i{x.element.bitwidth // 8}"))
        bits = builder.bitcast(args[0], whole(0).type)
        n = builder.ashr(builder.sub(bits, whole(least)), whole(mantissa))
        m = builder.bitcast(builder.sub(bits, builder.shl(n, whole(mantissa))), args[0].type)
        s = builder.fdiv(builder.fsub(m, floats(1)), builder.fadd(m, floats(1)))
        terms = [2 / (2 * k + 1) for k in range(4 if mantissa == 23 else 10)]
        series = builder.fmul(_polynomial(builder, builder.fmul(s, s), terms, floats), s, flags=_FUSE)
        n = builder.sitofp(builder.trunc(n, ir.VectorType(ir.IntType(32), x.lanes)), args[0].type)
        result = builder.fadd(series, builder.fmul(n, floats(math.log(2)), flags=_FUSE), flags=_FUSE)
        return builder.fadd(result, builder.fsub(args[0], args[0]))

    return x(x), emit


@intrinsic
def exp(_: Any, x: Any) -> Any:
    """The exponential, of numbers for which it is normal."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats, whole, mantissa = _formats(x, args[0])
        # Adding 1.5 x 2^mantissa rounds to a whole number n, which the sum's last bits then hold.
        shifted = builder.fadd(builder.fmul(args[0], floats(1 / math.log(2))), floats(1.5 * 2**mantissa))
        n = builder.fsub(shifted, floats(1.5 * 2**mantissa))
        rest = builder.fsub(args[0], builder.fmul(n, floats(math.log(2)), flags=_FUSE), flags=_FUSE)
        bits = builder.shl(builder.bitcast(shifted, whole(0).type), whole(mantissa))
        scale = builder.bitcast(builder.add(bits, builder.bitcast(floats(1), bits.type)), args[0].type)
        terms = [1 / math.factorial(k) for k in range(8 if mantissa == 23 else 13)]
        return builder.fmul(_polynomial(builder, rest, terms, floats), scale)

    return x(x), emit


def _formats(kind: Vector, value: Any) -> tuple[Any, Any, int]:
    """Makers of constant vectors of floats and of integers as wide, and the bits of the mantissa."""
    integers = ir.VectorType(ir.IntType(kind.element.bitwidth), kind.lanes)
    mantissa = 23 if kind.element.bitwidth == 32 else 52
    return lambda x: value.type([float(x)] * kind.lanes), lambda x: integers([x] * kind.lanes), mantissa


def _polynomial(builder: Any, x: Any, terms: Sequence[float], floats: Any) -> Any:
    result = floats(terms[-1])
    for term in terms[-2::-1]:
        result = builder.fadd(builder.fmul(result, x, flags=_FUSE), floats(term), flags=_FUSE)
    return result
