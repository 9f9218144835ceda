"""The queue from which a node's workers claim tasks. A task's result never depends on who claims it."""

from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from .arrays import ArrayType
from .jit import intrinsic

QUEUE = ArrayType(types.int64, 1)  # It holds the number of the next task and the address of the stop flag.
Queue = Annotated[Any, QUEUE]


class _TasksType(types.SimpleIteratorType):  # type: ignore[misc]
    """Numba's type for the result of `tasks`."""


@register_model(_TasksType)
class _TasksModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _TasksType) -> None:
        super().__init__(manager, kind, [("queue", types.CPointer(types.int64)), ("count", types.int64)])


_TASKS = _TasksType("tasks", types.int64)


@intrinsic
def tasks(_: object, queue: types.Array, count: object) -> Any:
    """Yields the numbers below `count` that no other worker claims, until the run is told to stop."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        state = context.make_helper(builder, _TASKS)
        state.queue = context.make_array(queue)(context, builder, values[0]).data
        state.count = values[1]
        return state._getvalue()

    return _TASKS(queue, types.int64), emit


def _claim(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value], result: Any) -> None:
    one = ir.IntType(64)(1)
    state = context.make_helper(builder, _TASKS, values[0])
    flag = builder.inttoptr(builder.load(builder.gep(state.queue, [one])), ir.IntType(32).as_pointer())
    stop = builder.load_atomic(flag, "monotonic", align=4)
    task = builder.atomic_rmw("add", state.queue, one, "monotonic")
    is_running = builder.icmp_signed("==", stop, stop.type(0))
    result.set_valid(builder.and_(is_running, builder.icmp_signed("<", task, state.count)))
    result.yield_(task)


lower_builtin("iternext", _TasksType)(iternext_impl(RefType.UNTRACKED)(_claim))
