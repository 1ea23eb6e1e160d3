"""How the threads that run a kernel share its work: through the two atomic counters that lead its arguments."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model

_I64 = ir.IntType(64)


class _Tasks(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("KudioTasks", types.int64)


@register_model(_Tasks)
class _TeamModel(models.StructModel):
    def __init__(self, manager: Any, kind: _Tasks) -> None:
        super().__init__(manager, kind, [("counter", types.CPointer(types.int64)), ("total", types.int64)])


@lower_builtin("iternext", _Tasks)
@iternext_impl(RefType.UNTRACKED)
def _next(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    state = cgutils.create_struct_proxy(_Tasks())(context, builder, args[0])
    task = builder.atomic_rmw("add", state.counter, _I64(1), "monotonic")
    result.set_valid(builder.icmp_signed("<", task, state.total))
    result.yield_(task)


@intrinsic
def share(_: Any, work: Any, total: Any) -> Any:
    """Iterate over this thread's share of `range(total)`: each number goes to the thread that asks first."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        state = cgutils.create_struct_proxy(_Tasks())(context, builder)
        state.counter, state.total = builder.bitcast(args[0], _I64.as_pointer()), args[1]
        return state._getvalue()

    return _Tasks()(work, types.int64), emit


@intrinsic
def seat(_: Any, work: Any) -> Any:
    """A number below the team's size that no other thread gets, for finding its scratch memory. Call it once."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = builder.gep(builder.bitcast(args[0], _I64.as_pointer()), [_I64(1)])
        return builder.atomic_rmw("add", counter, _I64(1), "monotonic")

    return types.int64(work), emit
