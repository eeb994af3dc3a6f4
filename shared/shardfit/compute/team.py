"""Kernels that run on all the pool's threads, which take their work without Python.

Waking a thread through Python takes longer than a tree's small levels do. So within `with team():` the pool's other
threads wait in compiled code, and a `parallel_kernel` hands them runs of its items through atomic counters. The
calling thread takes runs too, and waits only for runs that another has begun. A thread that the system has not
scheduled therefore holds nobody up. numba's own thread pools cannot be shared by several jobs, or survive a fork.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config

from shardfit.compute.arrays import Array
from shardfit.compute.jit import element_address, inlined, inner_kernel, instruction, lean_kernel
from shardfit.compute.threads import lend_threads

_RUNS_A_THREAD = 32

# A team's state is one int64 array. The two counters have cache lines of their own.
_UNCLAIMED, _FINISHED = 0, 8
_THREADS, _FUNCTION, _ARGUMENTS, _ITEMS, _RUNS, _HAS_FAILED, _IS_CLOSED = range(16, 23)

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_BOUND_TASK = ir.FunctionType(_INT64, [_INT64] * 4)  # of its arguments' address, start, stop and thread


def _new_team(threads: int) -> Array:
    state = np.zeros(24, np.int64)
    state[_THREADS] = threads
    return state


_ALONE = _new_team(1)  # never written to, so all threads can share it
_team: ContextVar[Array] = ContextVar("team", default=_ALONE)


@contextmanager
def team(cost: float = np.inf) -> Iterator[int]:
    """Run the block's parallel kernels on all the pool's threads, and yield their number.

    `cost` estimates the work in nanoseconds; cheap work stays on the calling thread. The other threads spin between
    kernels, so keep the block's Python short. An inner block uses the outer one's team.
    """
    state = _team.get()
    if state is not _ALONE or config.DISABLE_JIT:
        yield int(state[_THREADS])
        return
    state = _new_team(1)
    with lend_threads(partial(_help, state), cost) as threads:
        state[_THREADS] = threads
        token = _team.set(state)
        try:
            yield threads
        finally:
            _team.reset(token)
            state[_IS_CLOSED] = 1


def parallel_kernel(task: Callable[..., None]) -> Callable[..., None]:
    """Turn `task(start, stop, thread, *arguments)` into `kernel(items, *arguments)`, which runs on the team.

    The task is called for runs of items that together cover `range(items)`, in any order. `thread` is below the team's
    size, and picks scratch space. On one thread there is one run. A task may not allocate arrays.
    """
    compiled = inner_kernel(task)

    def run(state: Array, items: int, arguments: tuple[Any, ...]) -> bool:
        return _lead(state, items, _bind(compiled, arguments))

    run.__module__, run.__name__, run.__qualname__ = task.__module__, task.__name__, f"{task.__qualname__}.run"
    run.__code__ = run.__code__.replace(co_name=task.__name__)  # as profilers show it
    compiled_run = lean_kernel(run)

    @wraps(task)
    def kernel(items: int, *arguments: Any) -> None:
        if items and compiled_run(_team.get(), items, arguments):
            raise RuntimeError(f"the kernel {task.__name__} failed")

    return kernel


def _emit_bind(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Copy the arguments to the stack, and define a function that calls the task with those at an address."""
    dispatcher, tuple_type = signature.args
    task_signature = dispatcher.get_call_type(context.typing_context, (*[types.int64] * 3, *tuple_type), {})
    task = dispatcher.dispatcher.overloads[task_signature.args]
    context.add_linking_libs([task.library])
    stored = cgutils.alloca_once_value(builder, arguments[1])

    function = ir.Function(builder.module, _BOUND_TASK, builder.module.get_unique_name("bound_task"))
    function.linkage = "internal"
    body = ir.IRBuilder(function.append_basic_block())
    address, *run = function.args
    loaded = cgutils.unpack_tuple(body, body.load(body.inttoptr(address, stored.type)), len(tuple_type))
    status, _ = context.call_internal_no_propagate(body, task.fndesc, task_signature, [*run, *loaded])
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
def _atomic_load(state: Array, index: int) -> int:
    raise NotImplementedError


@instruction(types.int64, _emit_atomic("xchg"))
def _atomic_store(state: Array, index: int, value: int) -> int:
    raise NotImplementedError


@instruction(types.int64, _emit_atomic("add"))
def _atomic_add(state: Array, index: int, amount: int) -> int:
    """Add to an element, and return what it was before."""
    raise NotImplementedError


@instruction(types.void, _emit_yield)
def _yield_core() -> None:
    """Let any other thread that is ready run on this core."""
    raise NotImplementedError


@inlined
def _take_run(state: Array, thread: int) -> None:
    """Claim and do one run of the current kernel. If none is left, yield the core."""
    unclaimed = _atomic_add(state, _UNCLAIMED, -1) if _atomic_load(state, _UNCLAIMED) > 0 else 0
    if unclaimed <= 0:
        _yield_core()
        return
    # The leader changes none of these until every claimed run has finished.
    items, runs = state[_ITEMS], state[_RUNS]
    run = runs - unclaimed
    if _call((state[_FUNCTION], state[_ARGUMENTS]), run * items // runs, (run + 1) * items // runs, thread):
        state[_HAS_FAILED] = 1
    _atomic_add(state, _FINISHED, 1)


@inner_kernel
def _lead(state: Array, items: int, bound: Any) -> bool:
    """Run a bound task over all items, with whichever threads help. Return whether any run failed."""
    if state[_THREADS] == 1:
        return _call(bound, 0, items, 0) != 0
    runs = min(items, _RUNS_A_THREAD * state[_THREADS])
    state[_FUNCTION], state[_ARGUMENTS] = bound
    state[_ITEMS] = items
    state[_RUNS] = runs
    state[_FINISHED] = state[_HAS_FAILED] = 0
    _atomic_store(state, _UNCLAIMED, runs)
    while _atomic_load(state, _FINISHED) < runs:
        _take_run(state, 0)
    return bool(state[_HAS_FAILED] != 0)


@lean_kernel
def _help(state: Array, thread: int) -> None:
    """Take runs of the team's kernels until it closes."""
    while not _atomic_load(state, _IS_CLOSED):
        _take_run(state, thread)
