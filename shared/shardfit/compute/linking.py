"""Compiles the functions that kernels call, as LLVM code that is only linked into those kernels.

numba would optimise each such function, make machine code for it, and then do both again in every caller. With calls
several deep, that is most of the time that a first run takes. Its own inlining, before typing, is slower still.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba.core import compiler, registry, targetconfig
from numba.core.codegen import JITCodeLibrary
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

# These fuse array expressions and inline closures, which kernels do not have.
_SKIPPED_PASSES = (NopythonRewrites, InlineClosureLikes)


class KernelCompiler(compiler.CompilerBase):  # type: ignore[misc]
    """numba's compiler, without the passes that cost kernels time and gain them nothing."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        return super().compile_extra(function)

    # CPython maps its frames in blocks of 16 kB, and unmaps a block as soon as it is empty. The compiler's recursion
    # crosses their edges so often that this takes a tenth of its time. One huge frame gets a block with room for all.
    compile_extra.__code__ = compile_extra.__code__.replace(co_stacksize=1 << 16)

    def define_pipelines(self) -> list[Any]:
        state = self.state
        if state.library is None:
            state.library = _KernelLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
            state.library.enable_object_caching()
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
        pipeline.passes = [(step, name) for step, name in pipeline.passes if step not in _SKIPPED_PASSES]
        pipeline.finalize()
        return [pipeline]


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Leave all optimising until the whole kernel is linked."""
        module.data_layout = self._codegen._data_layout


class _LinkOnlyLibrary(_KernelLibrary):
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
        return compiler.compile_extra(typing, context, function, arguments, None, flags, {}, library, KernelCompiler)
