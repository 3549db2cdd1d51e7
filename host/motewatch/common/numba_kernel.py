"""One viper kernel compiled with numba, with its buffers passed as pointers, as on a board.

A numba array tests each index for a negative value, which slows these loops and keeps LLVM from
vectorizing them. A pointer does not.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import NativeValue, register_jitable, unbox


def compile_kernel(kernel: FunctionType) -> Callable[..., Any]:
    """Return `kernel` as machine code. Its arguments are integers and contiguous buffers."""
    # Viper's variables are signed integers. By default, numba makes a difference of two codes
    # unsigned, and its sum with a signed number a float.
    types = kernel.__annotations__
    integers = [key for key in kernel.__code__.co_varnames if types.get(key, int) is int]
    local_types = dict.fromkeys(integers, numba.int64)
    register_jitable(locals=local_types)(kernel)  # for calls in the module
    dispatcher = numba.njit(cache=True, locals=local_types)(kernel)

    @cache
    def compile_entry_point(*formats: str) -> Any:
        return dispatcher.compile(tuple(map(_get_argument_type, formats)))

    def run_kernel(*args: Any) -> Any:
        return compile_entry_point(*map(_get_buffer_format, args))(*args)

    return run_kernel


def _get_buffer_format(argument: Any) -> str:
    """Return the `struct` format of a buffer's items, or "" for an integer."""
    if isinstance(argument, (int, np.integer)):
        return ""
    view = memoryview(argument)
    if not view.c_contiguous:
        raise ValueError(f"a kernel's buffer must be contiguous, got strides {view.strides}")
    return view.format


def _get_argument_type(buffer_format: str) -> Any:
    """Return a pointer type for a `struct` format, or an integer type for an empty one."""
    if not buffer_format:
        return numba.int64
    return numba.types.CPointer(numba.from_dtype(np.dtype(buffer_format)))


@unbox(numba.types.CPointer)  # type: ignore[untyped-decorator]
def _unbox_pointer(pointer_type: Any, buffer_object: Any, unboxer: Any) -> Any:
    """Emit the code that takes a buffer's address, which is the first field of a `Py_buffer`."""
    builder, buffer = unboxer.builder, unboxer.pyapi.alloca_buffer()
    status = unboxer.pyapi.get_buffer(buffer_object, buffer)
    field_type = unboxer.context.get_value_type(pointer_type).as_pointer()
    return NativeValue(
        builder.load(builder.bitcast(buffer, field_type)),
        is_error=cgutils.is_not_null(builder, status),
        cleanup=lambda: unboxer.pyapi.release_buffer(buffer),
    )
