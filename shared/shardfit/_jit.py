"""numba as the kernels use it, and the few machine instructions that it does not expose.

Each instruction has a plain Python body, which runs under NUMBA_DISABLE_JIT=1.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, overload

from shardfit.messages._arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# numba tests every signed index for wraparound, so hot loops index with this.
unsigned: Callable[[Any], Any] = np.uint64
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]

_INT32 = ir.IntType(32)


def kernel(function: Function) -> Function:
    """Compiled on first use, cached on disk, and run without the GIL."""
    return cast(Function, njit(cache=True, nogil=True, error_model="numpy")(function))


def lean_kernel(function: Function) -> Function:
    """One that makes no array. It counts no references, which in branching loops is a third of the time."""
    return cast(Function, njit(cache=True, nogil=True, error_model="numpy", _nrt=False)(function))


def inlined(function: Function) -> Function:
    """A helper of kernels. Inlining it lets the loop around it vectorise."""
    return cast(Function, njit(inline="always", error_model="numpy")(function))


def _instruction(returns: Any, emit: Callable[..., Any]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        def signature(typing_context: Any, arguments: Any) -> Any:
            return returns(arguments), emit

        lowered = intrinsic(signature)
        overload(function, strict=False, inline="never", jit_options={"forceinline": True})(
            lambda *arguments: lambda *arguments: lowered(arguments)
        )
        return function

    return register


def _element_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0][0])(context, builder, builder.extract_value(arguments[0], 0))
    return builder.gep(array.data, [builder.extract_value(arguments[0], 1)])


def _emit_add_pair(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    lanes = ir.VectorType(ir.IntType(64), 2)
    address = builder.bitcast(_element_address(context, builder, signature, arguments), lanes.as_pointer())
    addend = ir.Constant(lanes, ir.Undefined)
    for lane in range(2):
        addend = builder.insert_element(addend, builder.extract_value(arguments[0], 2 + lane), _INT32(lane))
    builder.store(builder.add(builder.load(address, align=8), addend), address, align=8)
    return context.get_dummy_value()


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = ir.IntType(8).as_pointer()
    address = builder.bitcast(_element_address(context, builder, signature, arguments), pointer)
    prototype = ir.FunctionType(ir.VoidType(), [pointer, _INT32, _INT32, _INT32])
    for_reading, every_cache_level, data_cache = _INT32(0), _INT32(3), _INT32(1)
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], prototype)
    builder.call(function, [address, for_reading, every_cache_level, data_cache])
    return context.get_dummy_value()


def _emit_load_word(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _element_address(context, builder, signature, arguments)
    return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)


def _emit_count_zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.cttz(builder.extract_value(arguments[0], 0), ir.IntType(1)(1))


def _emit_bitcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    target = context.get_value_type(signature.return_type)
    return builder.bitcast(builder.extract_value(arguments[0], 0), target)


@_instruction(types.void, _emit_add_pair)
def add_pair(array: Array, index: int, first: int, second: int) -> None:
    """Add to two neighbouring elements of a flat int64 array with one vector add."""
    array[index : index + 2] += (first, second)


@_instruction(types.void, _emit_prefetch)
def prefetch(array: Array, index: int) -> None:
    """Start loading an element of a flat array into the cache."""


@_instruction(types.int64, _emit_load_word)
def word_at(text: Array, position: int) -> int:
    """Eight bytes, with the first lowest."""
    return int.from_bytes(text[position : position + 8].tobytes(), "little", signed=True)


@_instruction(types.int64, _emit_count_zeros)
def lowest_bit(word: int) -> int:
    """The position of the lowest 1 in a 64-bit word that has one."""
    return (int(word) & -int(word)).bit_length() - 1


@_instruction(types.int64, _emit_bitcast)
def bits_of(number: float) -> int:
    return int(np.float64(number).view(np.int64))


@_instruction(types.float64, _emit_bitcast)
def float_of(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))
