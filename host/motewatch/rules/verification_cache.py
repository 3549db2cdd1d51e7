"""A record of the rules whose slow certificates this machine has checked.

Each entry is an empty file in the user's cache directory, named by the SHA-256 of the release, the
rule and the signal's scale. An edited rule therefore has no entry, and is checked in full.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from motewatch.common.version import __version__
from motewatch.schema.design import Rule
from motewatch.schema.signal import Signal

_verified_paths: set[Path] = set()  # also holds the entries that could not be written


def is_verified(rule: Rule, signal: Signal) -> bool:
    path = _get_entry_path(rule, signal)
    with suppress(OSError):
        return path in _verified_paths or path.exists()
    return False


def mark_verified(rule: Rule, signal: Signal) -> None:
    _verified_paths.add(path := _get_entry_path(rule, signal))
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def discard_entry(rule: Rule, signal: Signal) -> None:
    """Make the next verification of `rule` a full one."""
    _verified_paths.discard(path := _get_entry_path(rule, signal))
    with suppress(OSError):
        path.unlink()


def _get_entry_path(rule: Rule, signal: Signal) -> Path:
    text = __version__ + rule.model_dump_json() + signal.scale.model_dump_json()
    return user_cache_path("motewatch") / "verified" / hashlib.sha256(text.encode()).hexdigest()
