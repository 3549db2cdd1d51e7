"""Exceptions as one line of text for the host."""

import io
import sys

SENSOR_ERRORS = (Exception, SystemExit)  # some drivers exit when their chip does not respond
SOURCE_MAP = ""  # the linker lists each module that it joins into `node`, as "core.wire:LINE_COUNT"


def format_exception(error: BaseException) -> str:
    """Return the exception's type, message and innermost source location."""
    traceback = io.StringIO()
    sys.print_exception(error, traceback)
    location = ""
    for line in traceback.getvalue().split("\n"):
        if line.startswith("  File"):
            location = " (%s)" % line.strip()
    if "motewatch_node/node." in location or "motewatch_core/setup_code." in location:
        line_number = int(location.split(",")[1].split()[1])
        for entry in SOURCE_MAP.split():
            module, line_count = entry.split(":")
            if line_number <= int(line_count):
                location = " (motewatch_%s, line %d)" % (module, line_number)
                break
            line_number -= int(line_count)
    return "%s: %s%s" % (type(error).__name__, error, location)
