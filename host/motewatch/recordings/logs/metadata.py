"""The metadata of a log: the set-up that `motewatch record` writes, and fields that hold a rate."""

import json
import math
import re
from typing import Any

from motewatch.common.errors import InputError
from motewatch.schema.log_options import SECONDS_IN

SETUP_PREFIX = "# motewatch "
_RATE_NAME = re.compile(r"fs|sr|(?:sampl(?:e|ing)(?:rate|freq|frequency))(?:hz)?|ratehz")
_INTERVAL_NAME = re.compile(r"(?:sampl(?:e|ing))?(?:interval|period|dt)(ms|us|s)")


def parse_setup(line: str) -> dict[str, Any] | None:
    """Return the set-up on a log's first line, or None if it is another line."""
    if not line.startswith(SETUP_PREFIX + "{"):
        return None
    try:
        setup: dict[str, Any] = json.loads(line.removeprefix(SETUP_PREFIX).rstrip(",;\t \n"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"line 1, the set-up, is damaged ({error}): fix or delete it") from error
    rate_hz = setup.get("rate_hz")
    if not isinstance(rate_hz, int | float) or not 0 < rate_hz < 1e12:
        raise InputError(f"line 1: rate_hz must be a positive number, got {rate_hz!r}")
    return setup


def parse_rate_field(name: str, value: object) -> float | None:
    """Return the rate in Hz that a field such as `fs` or `interval_ms` states, or None."""
    if not isinstance(value, float) or not 0 < value < math.inf:
        return None
    key = re.sub(r"[_ -]", "", name.rpartition(".")[2].lower())
    if match := _INTERVAL_NAME.fullmatch(key):
        return 1 / value / SECONDS_IN[match[1]]
    return value if _RATE_NAME.fullmatch(key) else None
