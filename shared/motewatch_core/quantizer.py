"""Conversion of a sample in the user's units to an integer code."""

from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

INVALID_CODE = -1
_INTEGER_TYPES = (int, bool)
_MISSING_TOLERANCE = 2**-22  # relative: a board's single precision, after a driver's arithmetic


class Quantizer:
    """code = round((value - offsets[channel]) / steps[channel]), clamped to 0..max_code."""

    def __init__(self, settings: "dict[str, Any]") -> None:
        self.offsets: list[float] = settings["offsets"]
        self.steps: list[float] = settings.get("steps") or [settings["step"]] * len(self.offsets)
        self.half_steps = [step / 2 for step in self.steps]
        self.max_code: int = settings["top"]
        # A design that allows missing channels takes them as code 0.
        self.invalid_code = 0 if settings.get("allows_missing") else INVALID_CODE
        # With an integer step and offset, an integer sample needs no floats, which allocate.
        self.integer_steps: list[int] = []  # 0 for the other channels
        self.integer_offsets: list[int] = []
        for offset, step in zip(self.offsets, self.steps):
            is_integer = offset == int(offset) and step == int(step)
            self.integer_steps.append(int(step) if is_integer else 0)
            self.integer_offsets.append(int(offset) - int(step) // 2 if is_integer else 0)
        self.missing_ranges: list[tuple[float, float]] = []  # of the values that are failed reads
        for value in settings.get("missing", ()):
            margin = abs(value) * _MISSING_TOLERANCE if value % 1 or abs(value) > 1 << 24 else 0
            self.missing_ranges.append((value - margin, value + margin))
        # A loop may round a float itself if its count of half steps is from 0 to below this.
        self.inline_limit = 0 if self.missing_ranges else 2 * self.max_code

    def scale_value(self, value: "Any", channel: int) -> "Any":
        """Return the number whose floor is the unclamped code. `value` may be a numpy array."""
        return (value - self.offsets[channel]) / self.steps[channel] + 0.5

    def quantize(self, value: "float | None", channel: int) -> int:
        """Return the code of `value`; `invalid_code` for None, NaN, infinity or a missing one."""
        # Few locals and no loop: MicroPython puts a frame of over 11 words on the heap.
        if value is None or (self.missing_ranges and self._is_missing(value)):
            return self.invalid_code
        max_code = self.max_code
        if self.integer_steps[channel] and isinstance(value, _INTEGER_TYPES):
            value = (value - self.integer_offsets[channel]) // self.integer_steps[channel]
            return 0 if value < 0 else value if value < max_code else max_code
        # This rounds as `scale_value` does, with one float operation, and allocation, less.
        half_codes = (value - self.offsets[channel]) / self.half_steps[channel]
        if 0 <= half_codes < 2 * max_code:
            return int(half_codes) + 1 >> 1
        if value - value != 0:
            return self.invalid_code
        return 0 if half_codes < 0 else max_code

    def _is_missing(self, value: float) -> bool:
        for low, high in self.missing_ranges:  # noqa: SIM110 (a generator allocates)
            if low <= value <= high:
                return True
        return False
