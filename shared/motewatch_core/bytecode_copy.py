"""The bytecode copy of a kernel module, for an installation that has only its source."""

import sys

from motewatch_core.native import BYTECODE_SUFFIX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def compile_bytecode_copy(name: str, package: str) -> "Any":
    """Compile the kernel module `name` without its decorators, and register it as a module."""
    package_path = str(sys.modules[package].__file__)
    with open(package_path[: package_path.rindex("__init__")] + name + ".py") as file:
        source_code = file.read().replace("@micropython.viper", "")
    namespace: dict[str, Any] = {"__name__": package + "." + name + BYTECODE_SUFFIX}
    exec(source_code, namespace)
    module: Any = type(namespace["__name__"], (), namespace)  # a board cannot create a module
    sys.modules[namespace["__name__"]] = module
    return module
