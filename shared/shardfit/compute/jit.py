"""numba as the kernels use it, and the few machine instructions that it does not expose.

Each instruction has a plain Python body, which runs under NUMBA_DISABLE_JIT=1.
"""

import ctypes
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import is_jitted, lower_builtin, type_callable

from shardfit.compute.arrays import Array, frozen
from shardfit.compute.kernel_cache import KernelCache
from shardfit.compute.linking import KernelCompiler, caller_counts_references, compile_for_linking, link

Function = TypeVar("Function", bound=Callable[..., Any])

# numba tests every signed index for wraparound, so hot loops index with this.
unsigned: Callable[[Any], Any] = np.uint64
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]

_INT32 = ir.IntType(32)


def kernel(function: Function) -> Function:
    """Compile a function on first use, cache it on disk, and run it without the GIL."""
    return _compile_lazily(function)


def lean_kernel(function: Function) -> Function:
    """As `kernel`, for a function that allocates no array.

    It is compiled without reference counting, which takes a third of the time in loops that branch.
    """
    return _compile_lazily(function, _nrt=False)


def inner_kernel(function: Function) -> Function:
    """Let kernels call a function, which is compiled and cached as part of each. Python calls the plain function.

    Like a lean kernel it counts no references, so it may neither allocate nor return an array.
    """
    return _link_into_callers(function, lambda: False, inline=False)


def allocating_kernel(function: Function) -> Function:
    """As `inner_kernel`, for a function that allocates or returns arrays. A lean kernel cannot call it."""
    return _link_into_callers(function, lambda: True, inline=False)


def inlined(function: Function) -> Function:
    """Compile a helper into each kernel that calls it, which lets the loop around it vectorise."""
    return _link_into_callers(function, caller_counts_references, inline=True)


def inlined_view(function: Function) -> Function:
    """As `inlined`, for a function that returns a view of an array, which numba allows in a lean kernel only so."""
    return cast(Function, njit(inline="always", error_model="numpy")(function))


def _link_into_callers(function: Function, counts_references: Callable[[], bool], inline: bool) -> Function:
    def compile_for(given: tuple[Any, ...]) -> Any:
        defaults = [one.default for one in inspect.signature(function).parameters.values()][len(given) :]
        return compile_for_linking(function, (*given, *map(types.Omitted, defaults)), counts_references(), inline)

    def result_type(*arguments: Any) -> Any:
        compiled = compile_for(arguments)
        returned = compiled.signature.return_type
        has_arrays = compiled.target_context.data_model_manager[returned].contains_nrt_meminfo()
        assert counts_references() == caller_counts_references() or not has_arrays, "its arrays would be miscounted"
        return returned

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        compiled = compile_for(signature.args)
        link(context, compiled)
        omitted = [context.get_dummy_value()] * (len(compiled.signature.args) - len(arguments))
        return context.call_internal(builder, compiled.fndesc, compiled.signature, [*arguments, *omitted])

    return instruction(result_type, emit)(function)


def _compile_lazily(function: Function, **options: bool) -> Function:
    options |= {"nogil": True, "no_cfunc_wrapper": True}
    dispatcher = njit(error_model="numpy", pipeline_class=KernelCompiler, **options)(function)
    if is_jitted(dispatcher):  # it is the plain function under NUMBA_DISABLE_JIT=1
        dispatcher._cache = KernelCache(dispatcher)
    return cast(Function, dispatcher)


def instruction(returns: Any, emit: Callable[..., Any]) -> Callable[[Function], Function]:
    """Return a decorator that makes kernels use the LLVM code from `emit` in place of a function's body.

    `returns` is the result's numba type, or a function from the arguments' types to it.
    """

    def register(function: Function) -> Function:
        @wraps(function)
        def result_type(*arguments: Any) -> Any:
            return returns if isinstance(returns, types.Type) else returns(*arguments)

        type_callable(function)(lambda context: result_type)
        lower_builtin(function, types.VarArg(types.Any))(emit)
        vars(function)["compiled_from"] = (instruction, returns, emit)  # for the fingerprints of its callers
        return function

    return register


def element_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the address of an element, given an instruction whose first arguments are a flat array and an index."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _emit_add_pair(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    lanes = ir.VectorType(ir.IntType(64), 2)
    address = builder.bitcast(element_address(context, builder, signature, arguments), lanes.as_pointer())
    addend = ir.Constant(lanes, ir.Undefined)
    for lane in range(2):
        addend = builder.insert_element(addend, arguments[2 + lane], _INT32(lane))
    builder.store(builder.add(builder.load(address, align=8), addend), address, align=8)
    return context.get_dummy_value()


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = ir.IntType(8).as_pointer()
    address = builder.bitcast(element_address(context, builder, signature, arguments), pointer)
    prototype = ir.FunctionType(ir.VoidType(), [pointer, _INT32, _INT32, _INT32])
    for_reading, every_cache_level, data_cache = _INT32(0), _INT32(3), _INT32(1)
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], prototype)
    builder.call(function, [address, for_reading, every_cache_level, data_cache])
    return context.get_dummy_value()


def _emit_load_word(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = element_address(context, builder, signature, arguments)
    return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)


def _emit_store_word(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = element_address(context, builder, signature, arguments)
    builder.store(arguments[2], builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)
    return context.get_dummy_value()


def _emit_find_bytes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    lanes = ir.VectorType(ir.IntType(8), 64)
    address = builder.bitcast(element_address(context, builder, signature, arguments), lanes.as_pointer())
    byte = context.cast(builder, arguments[2], signature.args[2], types.uint8)
    first = builder.insert_element(ir.Constant(lanes, ir.Undefined), byte, _INT32(0))
    repeated = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT32, 64), None))
    return builder.bitcast(builder.icmp_unsigned("==", builder.load(address, align=1), repeated), ir.IntType(64))


def _emit_copy_bytes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    source = context.make_array(signature.args[2])(context, builder, arguments[2])
    destination = element_address(context, builder, signature, arguments)
    cgutils.raw_memcpy(builder, destination, builder.gep(source.data, [arguments[3]]), arguments[4], 1)
    return context.get_dummy_value()


def _emit_count_zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.cttz(arguments[0], ir.IntType(1)(1))


def _emit_bitcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


def _emit_same_array(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return impl_ret_borrowed(context, builder, signature.return_type, arguments[0])


def _emit_view(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    view = context.make_array(signature.return_type)(context, builder)
    width = context.get_constant(types.intp, signature.return_type.dtype.bitwidth // 8)
    size = context.cast(builder, arguments[1], signature.args[1], types.intp)
    data = builder.inttoptr(arguments[0], view.data.type)
    context.populate_array(view, data=data, shape=[size], strides=[width], itemsize=width, meminfo=None)
    return view._getvalue()


@instruction(types.void, _emit_add_pair)
def add_pair(array: Array, index: int, first: int, second: int) -> None:
    """Add to two neighbouring elements of a flat int64 array with one vector add."""
    array[index : index + 2] += (first, second)


@instruction(types.void, _emit_prefetch)
def prefetch(array: Array, index: int) -> None:
    """Start loading an element of a flat array into the cache."""


@instruction(types.int64, _emit_load_word)
def word_at(text: Array, position: int) -> int:
    """Return the eight bytes at a position as a little-endian int64."""
    return int.from_bytes(text[position : position + 8].tobytes(), "little", signed=True)


@instruction(types.void, _emit_store_word)
def store_word(out: Array, position: int, word: int) -> None:
    """Write an int64 as the eight bytes from a position on, as `word_at` reads them."""
    out[position : position + 8] = np.array([word], "<i8").view(np.uint8)


@instruction(types.uint64, _emit_find_bytes)
def find_bytes(array: Array, position: int, byte: int) -> int:
    """Return a uint64 with a 1 for each of the 64 bytes from `position` on that equals `byte`."""
    word: int = np.packbits(array[position : position + 64] == byte, bitorder="little").view("<u8")[0]
    return word


@instruction(types.void, _emit_copy_bytes)
def copy_bytes(destination: Array, to: int, source: Array, start: int, count: int) -> None:
    """Copy bytes between two flat arrays with memcpy. numba's assignment of a slice goes one at a time."""
    destination[to : to + count] = source[start : start + count]


@instruction(types.int64, _emit_count_zeros)
def lowest_bit(word: int) -> int:
    """Return the position of the lowest 1 in a 64-bit word, which must not be 0."""
    return (int(word) & -int(word)).bit_length() - 1


@instruction(types.int64, _emit_bitcast)
def bits_of(number: float) -> int:
    """Reinterpret a float64 as an int64."""
    return int(np.float64(number).view(np.int64))


@instruction(types.float64, _emit_bitcast)
def float_of(bits: int) -> float:
    """Reinterpret an int64 as a float64."""
    return float(np.int64(bits).view(np.float64))


@instruction(lambda address, size, element: element.dtype[::1], _emit_view)
def array_at(address: int, size: int, element: Any) -> Array:
    """Return a view of `size` elements at an address. The caller must keep that memory alive."""
    memory = (ctypes.c_char * (int(size) * np.dtype(element).itemsize)).from_address(int(address))
    return np.frombuffer(memory, element) if size else np.empty(0, element)


@instruction(lambda array: array.copy(readonly=True), _emit_same_array)
def read_only(array: Array) -> Array:
    """Return a read-only view. Such are the arrays of messages, and numba compiles anew for each kind of array."""
    return frozen(array)
