"""Sensor alarms with a certified false-alarm rate.

`motewatch.moments` and `motewatch.minimax` hold the mathematics, for use on arrays.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from motewatch.common.errors import InputError, MotewatchError, PromiseError
from motewatch.common.version import __version__ as __version__

if TYPE_CHECKING:
    from motewatch.design_io import load, save
    from motewatch.evaluation import Evaluation, evaluate
    from motewatch.playback import Decision, replay
    from motewatch.recordings.logs import read_log
    from motewatch.schema.design import Design, Promise
    from motewatch.synthesis import design

__all__ = [
    "Decision",
    "Design",
    "Evaluation",
    "InputError",
    "MotewatchError",
    "Promise",
    "PromiseError",
    "design",
    "evaluate",
    "load",
    "read_log",
    "replay",
    "save",
]

# Imported on first use, so that commands that need no numerics start quickly.
_LAZY_EXPORTS = {
    "design_io": ("load", "save"),
    "evaluation": ("Evaluation", "evaluate"),
    "playback": ("Decision", "replay"),
    "recordings.logs": ("read_log",),
    "schema.design": ("Design", "Promise"),
    "synthesis": ("design",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _LAZY_EXPORTS.items():
            if name in names:
                return getattr(import_module(f"motewatch.{module}"), name)
        raise AttributeError(f"module 'motewatch' has no attribute {name!r}")
