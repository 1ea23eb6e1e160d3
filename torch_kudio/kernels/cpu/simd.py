"""An explicit vector type for numba, for loops that LLVM does not vectorise well by itself.

LLVM splits a vector into whatever registers the processor has. Arithmetic works lane by lane, also with a scalar on
the right.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

VECTOR_BYTES = 64
FLOAT64_LANES = VECTOR_BYTES // 8
_I32 = ir.IntType(32)


class Vector(types.Type):
    """`lanes` floats."""

    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}x{lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), kind.lanes))


def _filled(context: Any, builder: Any, value: Any, given: Any, kind: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = context.get_value_type(kind)(ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, kind.element), _I32(0))
    return _shuffle(builder, first, empty, [0] * kind.lanes)


def _shuffle(builder: Any, a: Any, b: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(picks)), picks))


def _address(context: Any, builder: Any, pointer: Any, index: Any, kind: Vector) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), context.get_value_type(kind).as_pointer())


def _arithmetic(operation: Any, instruction: str) -> None:
    @infer_global(operation)
    class Template(AbstractTemplate):
        def generic(self, args: Any, kwargs: Any) -> Any:
            if isinstance(args[0], Vector) and (args[1] == args[0] or isinstance(args[1], types.Number)):
                return args[0](*args)
            return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        right = _filled(context, builder, args[1], signature.args[1], signature.args[0])
        return getattr(builder, instruction)(args[0], right, flags=("contract",))

    for right in (Vector, types.Number):
        lower_builtin(operation, Vector, right)(emit)


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _arithmetic(getattr(operator, _name), _instruction)
    _arithmetic(getattr(operator, f"i{_name}"), _instruction)


def built_in(builder: Any, name: str, kind: Vector, value: Any) -> Any:
    """Emit one of LLVM's functions of a vector."""
    signature, name = ir.FunctionType(value.type, [value.type]), f"llvm.{name}.v{kind.lanes}f{kind.element.bitwidth}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [value])


def _natural(pointer: Any) -> Vector:
    return Vector(pointer.dtype, 8 * VECTOR_BYTES // pointer.dtype.bitwidth)


def _loader(kind: Vector, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, args[0], args[1], kind), align=4)

    return kind(pointer, types.int64), emit


@intrinsic
def load(_: Any, pointer: Any, index: Any) -> Any:
    """The `lanes(pointer)` elements from an index on."""
    return _loader(_natural(pointer), pointer)


@intrinsic
def load16(_: Any, pointer: Any, index: Any) -> Any:
    """The 16 elements from an index on, whatever their width."""
    return _loader(Vector(pointer.dtype, 16), pointer)


@intrinsic
def store(_: Any, pointer: Any, index: Any, vector: Any) -> Any:
    """Write a vector from an index on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, args[0], args[1], vector), align=4)
        return context.get_dummy_value()

    return (types.void(pointer, types.int64, vector), emit) if vector.element == pointer.dtype else None


@intrinsic
def lanes(_: Any, pointer: Any) -> Any:
    """How many of the pointer's elements a vector holds: a constant."""
    return types.int64(pointer), lambda context, builder, signature, args: ir.IntType(64)(_natural(pointer).lanes)


@intrinsic
def zeros_like(_: Any, vector: Any) -> Any:
    """A vector of zeros."""
    return vector(vector), lambda context, builder, signature, args: args[0].type(None)


@intrinsic
def where_at_most(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a <= b, else `otherwise`. All but `a` may be scalars."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, y, yes, no = (_filled(context, builder, *pair, a) for pair in zip(args, signature.args, strict=True))
        return builder.select(builder.fcmp_ordered("<=", x, y), yes, no)

    return a(a, b, then, otherwise), emit


@intrinsic
def inverse_root(_: Any, power: Any, zero: Any) -> Any:
    """1 / sqrt(power) in the lanes above `zero`, and 0 in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, root = args[0].type, built_in(builder, "sqrt", power, args[0])
        live = builder.fcmp_ordered(">", args[0], _filled(context, builder, args[1], zero, power))
        return builder.select(live, builder.fdiv(kind([1.0] * power.lanes), root), kind(None))

    return power(power, zero), emit


@intrinsic
def transpose(_: Any, source: Any, source_stride: Any, target: Any, target_stride: Any) -> Any:
    """Copy a square of `lanes` rows, which lie a stride apart, turning its rows into columns."""
    kind = _natural(source)
    size, half = kind.lanes, kind.lanes // 2

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def row(pointer: Any, stride: Any, index: int) -> Any:
            return _address(context, builder, pointer, builder.mul(stride, stride.type(index)), kind)

        rows = [builder.load(row(args[0], args[1], index), align=4) for index in range(size)]
        zips = [[start + lane // 2 + size * (lane % 2) for lane in range(size)] for start in (0, half)]
        for _ in range(size.bit_length() - 1):  # log2(size) perfect shuffles are a transposition.
            rows = [_shuffle(builder, rows[i], rows[i + half], picks) for i in range(half) for picks in zips]
        for index, vector in enumerate(rows):
            builder.store(vector, row(args[2], args[3], index), align=4)
        return context.get_dummy_value()

    return (types.void(source, types.int64, target, types.int64), emit) if source == target else None
