"""Conversion between the measurement units that occur in sensor logs."""

import re
import unicodedata

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError

_PREFIX_SCALES = {"": 1.0, "M": 1e6, "k": 1e3, "h": 1e2, "c": 1e-2, "m": 1e-3, "u": 1e-6, "μ": 1e-6}
_BASE_UNITS = ("V", "A", "W", "Wh", "Ah", "VA", "Pa", "g", "m", "s", "Hz", "N", "Ω")

# unit: (base unit, scale, offset), where base value = scale * value + offset
_DEFINITIONS = {
    prefix + base_unit: (base_unit, scale, 0.0)
    for base_unit in _BASE_UNITS
    for prefix, scale in _PREFIX_SCALES.items()
} | {
    "C": ("C", 1.0, 0.0),
    "F": ("C", 5 / 9, -160 / 9),
    "K": ("C", 1.0, -273.15),
    "bar": ("Pa", 1e5, 0.0),
    "mbar": ("Pa", 100.0, 0.0),
    "psi": ("Pa", 6894.757293168, 0.0),
    "mmHg": ("Pa", 133.322387415, 0.0),
    "inHg": ("Pa", 3386.389, 0.0),
    "km/h": ("m/s", 1 / 3.6, 0.0),
    "mph": ("m/s", 0.44704, 0.0),
    "ppb": ("ppm", 1e-3, 0.0),
    "lux": ("lx", 1.0, 0.0),
    "%H": ("%", 1.0, 0.0),
    "%RH": ("%", 1.0, 0.0),
    "sec": ("s", 1.0, 0.0),
    "min": ("s", 60.0, 0.0),
    "h": ("s", 3600.0, 0.0),
}


def _fold_case(symbol: str) -> str:
    """Return `symbol` in lower case, except for the prefix M, which differs from m."""
    return "M" + symbol[1:].lower() if symbol.startswith("M") else symbol.lower()


_FOLDED_DEFINITIONS = {_fold_case(unit): item for unit, item in _DEFINITIONS.items()}


def _get_definition(unit: str) -> tuple[str, float, float]:
    symbol = unicodedata.normalize("NFKC", unit.replace("º", "°"))
    symbol = re.sub(r"^(?:[°*\ufffd]|deg)(?=\s?[CF])|[\s^]", "", symbol)
    folded = _fold_case(symbol)
    return _DEFINITIONS.get(symbol) or _FOLDED_DEFINITIONS.get(folded, (folded, 1.0, 0.0))


def is_base_unit(unit: str) -> bool:
    """Return True if `unit` has no prefix or other scale factor."""
    return _get_definition(unit)[1:] == (1.0, 0.0)


def convert_values(values: FloatArray, source_unit: str, target_unit: str) -> FloatArray:
    """Convert `values` to `target_unit`; raise InputError if the dimensions differ."""
    source_base, source_scale, source_offset = source = _get_definition(source_unit)
    target_base, target_scale, target_offset = target = _get_definition(target_unit)
    if source_base != target_base:
        raise InputError(f"values in {source_unit} cannot be converted to {target_unit}")
    if source == target:
        return values
    return (values * source_scale + source_offset - target_offset) / target_scale
