"""Extracts MicroPython tracebacks from the lines that are not frames."""

HEADER = "Traceback (most recent call last):"
MAX_LINES = 40


class TracebackParser:
    def __init__(self) -> None:
        self._lines: list[str] = []

    def add_line(self, line: str) -> str | None:
        """Return the traceback that `line` completes, or None."""
        if line.endswith(HEADER):  # it may follow a prompt, or a truncated frame
            self._lines = [HEADER]
        elif self._lines and line.startswith(" "):
            del self._lines[1 : -MAX_LINES + 3]  # keep the innermost calls
            self._lines.append(line)
        elif self._lines and line:
            lines, self._lines = self._lines, []
            return "\n".join([*lines, line])
        return None
