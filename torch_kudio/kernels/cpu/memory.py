"""Raw pointers for numba, with half precision read and written in place.

numba has no 16-bit floats, so a pointer to uint16 stands for bfloat16 and one to int16 for float16.
"""

import platform
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

ELEMENTS = {
    torch.float64: types.float64,
    torch.float32: types.float32,
    torch.bfloat16: types.uint16,
    torch.float16: types.int16,
    torch.int64: types.int64,
    torch.int32: types.int32,
    torch.bool: types.uint8,
}
_FLOAT, _HALF, _I16, _I32 = ir.FloatType(), ir.HalfType(), ir.IntType(16), ir.IntType(32)


@intrinsic
def at(_: Any, pointer: Any, offset: Any) -> Any:
    """The pointer `offset` elements further on."""
    return pointer(pointer, types.int64), lambda context, builder, signature, args: builder.gep(args[0], [args[1]])


@intrinsic
def null(_: Any, pointer: Any) -> Any:
    """A null pointer of the same type."""
    return pointer(pointer), lambda context, builder, signature, args: args[0].type(None)


@intrinsic
def is_null(_: Any, pointer: Any) -> Any:
    """Whether the launcher was given None for this pointer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.icmp_unsigned("==", args[0], args[0].type(None))

    return types.boolean(pointer), emit


@intrinsic
def get(_: Any, pointer: Any, index: Any) -> Any:
    """The sample at an index; half precision comes as float32."""
    element = pointer.dtype

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(builder.gep(args[0], [args[1]]))
        if element == types.uint16:
            return builder.bitcast(builder.shl(builder.zext(value, _I32), _I32(16)), _FLOAT)
        if element == types.int16:
            return builder.fpext(builder.bitcast(value, _native_half(context)), _FLOAT)
        return value

    return (types.float64 if element == types.float64 else types.float32)(pointer, types.int64), emit


@intrinsic
def put(_: Any, pointer: Any, index: Any, sample: Any) -> Any:
    """Store a sample, rounded to the nearest value of the pointer's format."""
    element = pointer.dtype

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[2]
        if element == types.uint16:
            bits = builder.bitcast(value, _I32)
            half_up = builder.add(builder.and_(builder.lshr(bits, _I32(16)), _I32(1)), _I32(0x7FFF))
            rounded = builder.trunc(builder.lshr(builder.add(bits, half_up), _I32(16)), _I16)
            value = builder.select(builder.fcmp_unordered("uno", value, value), _I16(0x7FC0), rounded)
        elif element == types.int16:
            value = builder.bitcast(builder.fptrunc(value, _native_half(context)), _I16)
        builder.store(value, builder.gep(args[0], [args[1]]))
        return context.get_dummy_value()

    return types.void(pointer, types.int64, types.float64 if element == types.float64 else types.float32), emit


def _native_half(context: Any) -> Any:
    # Without the instruction LLVM would call a library function that is not there, and abort the process.
    if platform.machine().lower() in ("x86_64", "amd64") and "+f16c" not in context.codegen().magic_tuple()[2]:
        raise NotImplementedError("this processor has no float16 conversion")
    return _HALF
