"""Just-in-time compilation of the core's kernels with numba, for long runs on the host."""

import inspect
from functools import cache
from importlib.util import find_spec
from types import SimpleNamespace
from typing import TYPE_CHECKING

from motewatch_core import native

if TYPE_CHECKING:
    from motewatch_core.native import KernelLoader

MIN_JIT_ITERATIONS = 3_000_000  # of a kernel's loop; fewer take less time than loading numba


def select_kernel_loader(iteration_count: int) -> KernelLoader:
    """Return the faster kernel loader for a job of `iteration_count` loop iterations."""
    is_imported = load_compiled_kernels.cache_info().currsize > 0
    if is_imported or (iteration_count >= MIN_JIT_ITERATIONS and find_spec("numba")):
        return load_compiled_kernels
    return native.load_kernels


@cache
def load_compiled_kernels(name: str) -> SimpleNamespace:
    """Return the kernels of the core's module `name`, compiled for the host."""
    from motewatch.common.numba_kernel import compile_kernel

    functions = inspect.getmembers(native.load_kernels(name), inspect.isfunction)
    return SimpleNamespace(**{key: compile_kernel(kernel) for key, kernel in functions})
