"""Reading of specs and design files, and validation into frozen pydantic models."""

import json
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo

from motewatch.common.errors import InputError

MAX_BYTES = 64 << 20
MAX_REPORTED_ERRORS = 5


class Model(BaseModel):
    """Base class of the sections of specs and design files. Unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def get_base_directory(info: ValidationInfo) -> Path:
    """Return the directory of the document that is being validated."""
    return Path((info.context or {}).get("base_directory", ""))


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    return get_base_directory(info) / path.expanduser()


RelativePath = Annotated[Path, AfterValidator(_resolve_path)]
"""A path that is resolved against the directory of the document that contains it."""


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file of at most MAX_BYTES, or raise InputError."""
    return _read_document(path, tomllib.loads, "TOML")


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object from a file of at most MAX_BYTES, or raise InputError."""
    return _read_document(path, json.loads, "JSON")


def _read_document(path: Path, loads: Callable[[str], Any], format_name: str) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"larger than the limit of {MAX_BYTES >> 20} MiB")
        data = loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{path}: cannot be read as {format_name}: {error}") from None
    if not isinstance(data, dict):
        raise InputError(f"{path}: the top level must be an object, got {type(data).__name__}")
    return data


def validate_document[M: BaseModel](
    model: type[M], data: Mapping[str, Any], base_directory: Path = Path()
) -> M:
    """Validate `data` against `model`, resolving relative paths against `base_directory`.

    Raises:
        InputError: Validation failed. The message names the first MAX_REPORTED_ERRORS bad keys.
    """
    try:
        return model.model_validate(data, context={"base_directory": base_directory})
    except ValidationError as error:
        messages = [_format_error(detail) for detail in error.errors()[:MAX_REPORTED_ERRORS]]
        raise InputError("; ".join(messages)) from None


def select_option[T](key: str, name: object, options: Mapping[str, T]) -> T:
    """Return `options[name]`, or raise an InputError that lists the valid values of `key`."""
    if not isinstance(name, str) or name not in options:
        actual = "" if name is None else f", got {name!r}"
        raise InputError(f"{key}: must be one of {', '.join(options)}{actual}")
    return options[name]


def _format_error(error: Mapping[str, Any]) -> str:
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in error["loc"])
    text = {"extra_forbidden": "no such key", "missing": "this key is required"}.get(
        error["type"], error["msg"].removeprefix("Value error, ")
    )
    return f"{key}: {text}" if key else text
