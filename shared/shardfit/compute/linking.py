"""Compiles the functions that kernels call, as LLVM code that is only linked into those kernels.

numba would optimise each such function, make machine code for it, and then do both again in every caller. With calls
several deep, that is most of the time that a first run takes. Its own inlining, before typing, is slower still.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba.core import compiler, registry, targetconfig
from numba.core.codegen import JITCodeLibrary


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


def link(context: Any, compiled: Any) -> None:
    """Add a function from `compile_for_linking`, and all that it calls, to the code that numba is compiling."""
    context.add_linking_libs([compiled.library, *dict.fromkeys(compiled.library._linking_libraries)])


def caller_counts_references() -> bool:
    """Return whether the kernel that is being compiled counts references to arrays, and so may allocate them."""
    return bool(targetconfig.ConfigStack().top().nrt)


@cache
def compile_for_linking(function: Callable[..., Any], arguments: tuple[Any, ...], counts: bool, inline: bool) -> Any:
    """Return numba's result of compiling a function for these types. With `counts` it counts references."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.forceinline, flags.error_model = counts, inline, "numpy"
    typing, context = registry.cpu_target.typing_context, registry.cpu_target.target_context
    library = _LinkOnlyLibrary(context.codegen(), function.__qualname__)
    with targetconfig.ConfigStack().enter(flags.copy()):
        return compiler.compile_extra(typing, context, function, arguments, None, flags, {}, library)
