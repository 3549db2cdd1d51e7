"""Start-up code, which a program unloads to free its memory.

`motewatch.boards.linker` moves constructors and other start-up functions here from the modules that
it joins, with a call of `attach_function` for each. Without the linker there are none to unload.
"""

from motewatch_core import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_attached: "list[tuple[Any, str]]" = []


def attach_function(function: "Any", owner: "Any") -> None:
    """Put `function` back in its class or module."""
    setattr(owner, function.__name__, function)
    _attached.append((owner, function.__name__))


def unload_setup_code() -> None:
    """Delete the attached functions and this module. Importing it again restores them."""
    for owner, name in _attached:
        setattr(owner, name, None)  # a class keeps a reference to the value of a deleted attribute
        delattr(owner, name)
    native.unload_module("setup_code")
