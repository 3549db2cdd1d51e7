"""Loads a module of kernels as machine code where that works, and as bytecode elsewhere."""

import sys

from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeAlias

    KernelLoader: TypeAlias = "Callable[[str], Any]"

BYTECODE_SUFFIX = "_plain"  # of the generated copy of a module that has no viper decorators


def import_module(name: str, package: str = "motewatch_core") -> "Any":
    """Return the module `name` of `package`."""
    name = package + "." + name
    __import__(name)
    return sys.modules[name]


def unload_module(name: str, package: str = "motewatch_core") -> None:
    """Let the garbage collector free an imported module."""
    del sys.modules[package + "." + name]
    delattr(sys.modules[package], name)


def call_with_setup_code(function: "Any", *arguments: "Any") -> "Any":
    """Call `function` while the constructors in `setup_code` are loaded."""
    is_imported = "motewatch_core.setup_code" in sys.modules
    setup_code = import_module("setup_code")
    try:
        return function(*arguments)
    finally:
        if not is_imported:
            setup_code.unload_setup_code()


def load_kernels(name: str, package: str = "motewatch_core") -> "Any":
    """Return the kernel module `name`, or its bytecode copy if machine code is absent or wrong.

    The first call runs the module's known-answer test, `check_kernels() -> bool`, and deletes it
    to free its memory.
    """
    if package + "." + name + BYTECODE_SUFFIX not in sys.modules:
        try:
            module = import_module(name, package)
        except (SyntaxError, ImportError):  # no native emitter, or only the copy is installed
            pass
        else:
            if _run_self_test(module):
                return module
            unload_module(name, package)
    try:
        module = import_module(name + BYTECODE_SUFFIX, package)
    except ImportError:  # mip installs no generated files
        module = import_module("bytecode_copy").compile_bytecode_copy(name, package)
    _run_self_test(module)  # only to delete it: there is no further fallback
    return module


def _run_self_test(module: "Any") -> bool:
    if not hasattr(module, "check_kernels"):
        return True
    try:
        is_correct: bool = module.check_kernels()
    except Exception:
        is_correct = False
    del module.check_kernels
    return is_correct
