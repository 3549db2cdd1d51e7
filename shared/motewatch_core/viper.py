"""The names that viper code needs, for interpreters that lack them.

Rules for a kernel module, whose name ends in `kernels`:

- The compiler matches the literal text of the decorator, and knows `ptr16` and `ptr32` only in
  annotations. A port with no native emitter rejects the decorator, and loads a copy without it.
- Pointer loads are unsigned and unchecked, so stored state is never negative.
- Every value stays within +-2**30, where no port allocates.
- A kernel calls nothing, so the same source also compiles under numba and runs in an emulator.
  A plain function of the module may call its kernels; numba compiles that too.
- The first three locals, arguments included, are kept in registers (two under mpy-cross).
- MicroPython 1.26 and 1.27 shift such a local in place when it alone indexes a `ptr16` or `ptr32`
  (on Thumb and RV32). Write `x[i + 0]`, or `x[0 + i]`, which is one instruction shorter. Test
  loops with `<` or `>`, so that a miscompiled one ends.
- State is an array, indexed through `const()` names.
- `check_kernels() -> bool` runs each kernel on a known answer: see `native.load_kernels`.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from array import array
    from typing import TypeAlias, TypeVar

    ptr8: TypeAlias = bytearray
    ptr16: TypeAlias = "array[int]"
    ptr32: TypeAlias = "array[int]"
    F = TypeVar("F")
else:
    ptr8 = ptr16 = ptr32 = object

if TYPE_CHECKING or sys.implementation.name != "micropython":

    class micropython:
        @staticmethod
        def viper(function: "F") -> "F":
            return function

else:
    import micropython

const = int  # MicroPython's compiler evaluates `NAME = const(...)` itself

__all__ = ["const", "micropython", "ptr8", "ptr16", "ptr32"]
