"""Loops within a kernel that run on all the pool's threads, which take their work without Python.

Waking a thread through Python takes longer than a tree's small levels do. So within `open_team` the pool's other
threads wait in compiled code, and `for_each` hands them runs of a loop's items through atomic counters. The calling
thread takes runs too, and waits only for runs that another has begun. A thread that the system has not
scheduled therefore holds nobody up. numba's own thread pools cannot be shared by several jobs, or survive a fork.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config

from shardfit.compute.arrays import Array
from shardfit.compute.jit import element_address, inlined, inner_kernel, instruction, lean_kernel
from shardfit.compute.linking import compile_for_linking, link
from shardfit.compute.threads import lend_threads

_RUNS_A_THREAD = 32

# A team's state is one int64 array. The two counters have cache lines of their own.
_UNCLAIMED, _FINISHED = 0, 8
_THREADS, _FUNCTION, _ARGUMENTS, _ITEMS, _RUNS, _HAS_FAILED, _IS_CLOSED = range(16, 23)

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_BOUND_TASK = ir.FunctionType(_INT64, [_INT64] * 4)  # of its arguments' address, start, stop and thread


@contextmanager
def open_team(cost: float = np.inf) -> Iterator[Array]:
    """Yield the pool's threads as a team, for the block's kernels to pass to `for_each`.

    `cost` estimates the work in nanoseconds; cheap work stays on the calling thread. The other threads spin between
    loops, so keep the block's Python short.
    """
    team = np.zeros(24, np.int64)
    with lend_threads(partial(_help, team), 0 if config.DISABLE_JIT else cost) as threads:
        team[_THREADS] = threads
        try:
            yield team
        finally:
            team[_IS_CLOSED] = 1


@inner_kernel
def team_size(team: Array) -> int:
    return int(team[_THREADS])


@inner_kernel
def for_each(team: Array, items: int, task: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    """Call `task(start, stop, thread, *arguments)` for runs of items that together cover `range(items)`, in any order.

    `task` is an `inner_kernel` that allocates no array. `thread` is below the team's size, and picks scratch space. A
    team of one thread makes one run.
    """
    if items and _lead(team, items, _bind(task, arguments)):
        raise RuntimeError("a kernel's task failed")


def _emit_bind(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Copy the arguments to the stack, and define a function that calls the task with those at an address."""
    task_type, tuple_type = signature.args
    task = compile_for_linking(task_type.typing_key, (*[types.int64] * 3, *tuple_type), False, False)
    link(context, task)
    stored = cgutils.alloca_once_value(builder, arguments[1])

    function = ir.Function(builder.module, _BOUND_TASK, builder.module.get_unique_name("bound_task"))
    function.linkage = "internal"
    body = ir.IRBuilder(function.append_basic_block())
    address, *run = function.args
    loaded = cgutils.unpack_tuple(body, body.load(body.inttoptr(address, stored.type)), len(tuple_type))
    status, _ = context.call_internal_no_propagate(body, task.fndesc, task.signature, [*run, *loaded])
    body.ret(body.zext(status.is_error, _INT64))
    return context.make_tuple(builder, signature.return_type, [builder.ptrtoint(p, _INT64) for p in (function, stored)])


def _emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    function, address = cgutils.unpack_tuple(builder, arguments[0], 2)
    return builder.call(builder.inttoptr(function, _BOUND_TASK.as_pointer()), [address, *arguments[1:]])


def _emit_atomic_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load_atomic(element_address(context, builder, signature, arguments), "seq_cst", 8)


def _emit_atomic(operation: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = element_address(context, builder, signature, arguments)
        return builder.atomic_rmw(operation, address, arguments[2], "seq_cst")

    return emit


def _emit_yield(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
    builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(_INT32, []), name), [])
    return context.get_dummy_value()


@instruction(types.UniTuple(types.int64, 2), _emit_bind)
def _bind(task: Any, arguments: tuple[Any, ...]) -> Any:
    """Return the task with its arguments, as two addresses that are valid until the calling kernel returns."""
    return task, arguments


@instruction(types.int64, _emit_call)
def _call(bound: Any, start: int, stop: int, thread: int) -> int:
    """Call a bound task. Return 1 if it raised an exception, and otherwise 0."""
    bound[0](start, stop, thread, *bound[1])
    return 0


# Plain Python runs on one thread, and never reaches these four.


@instruction(types.int64, _emit_atomic_load)
def _atomic_load(team: Array, index: int) -> int:
    raise NotImplementedError


@instruction(types.int64, _emit_atomic("xchg"))
def _atomic_store(team: Array, index: int, value: int) -> int:
    raise NotImplementedError


@instruction(types.int64, _emit_atomic("add"))
def _atomic_add(team: Array, index: int, amount: int) -> int:
    """Add to an element, and return what it was before."""
    raise NotImplementedError


@instruction(types.void, _emit_yield)
def _yield_core() -> None:
    """Let any other thread that is ready run on this core."""
    raise NotImplementedError


@inlined
def _take_run(team: Array, thread: int) -> None:
    """Claim and do one run of the current loop. If none is left, yield the core."""
    unclaimed = _atomic_add(team, _UNCLAIMED, -1) if _atomic_load(team, _UNCLAIMED) > 0 else 0
    if unclaimed <= 0:
        _yield_core()
        return
    # The leader changes none of these until every claimed run has finished.
    items, runs = team[_ITEMS], team[_RUNS]
    run = runs - unclaimed
    if _call((team[_FUNCTION], team[_ARGUMENTS]), run * items // runs, (run + 1) * items // runs, thread):
        team[_HAS_FAILED] = 1
    _atomic_add(team, _FINISHED, 1)


@inner_kernel
def _lead(team: Array, items: int, bound: Any) -> bool:
    """Run a bound task over all items, with whichever threads help. Return whether any run failed."""
    if team[_THREADS] == 1:
        return _call(bound, 0, items, 0) != 0
    runs = min(items, _RUNS_A_THREAD * team[_THREADS])
    team[_FUNCTION], team[_ARGUMENTS] = bound
    team[_ITEMS] = items
    team[_RUNS] = runs
    team[_FINISHED] = team[_HAS_FAILED] = 0
    _atomic_store(team, _UNCLAIMED, runs)
    while _atomic_load(team, _FINISHED) < runs:
        _take_run(team, 0)
    return bool(team[_HAS_FAILED] != 0)


@lean_kernel
def _help(team: Array, thread: int) -> None:
    """Take runs of the team's loops until it closes."""
    while not _atomic_load(team, _IS_CLOSED):
        _take_run(team, thread)
