"""Synthesis: solving a spec, and quantizing the solution into a certified design."""

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from motewatch.common.documents import read_toml, select_option, validate_document
from motewatch.common.errors import InputError, prefix_errors
from motewatch.common.progress import Progress, ignore_progress
from motewatch.schema.design import Design
from motewatch.schema.specs.logs import LOG_SUFFIXES
from motewatch.synthesis.origin import extract_origin

# For each kind, its spec class in `schema.specs` and its function (spec, progress) -> Design in
# this package. They are imported on first use, because each needs different solvers.
KINDS = {
    "test": ("window_test:WindowTestSpec", "window_test:design_window_test"),
    "alarm": ("change_detection:ChangeDetectionSpec", "change_detection:design_alarm"),
    "monitor": ("change_detection:ChangeDetectionSpec", "change_detection:design_monitor"),
    "classifier": ("lookup:ClassifierSpec", "classifier:design_classifier"),
    "estimator": ("lookup:EstimatorSpec", "estimator:design_estimator"),
}


def design(spec: str | Path | Mapping[str, Any], progress: Progress = ignore_progress) -> Design:
    """Solve a spec, and certify the resulting integer tables.

    Args:
        spec: The path of a TOML file, or a mapping of the same shape. In a mapping, a recording may
            be an array and a feature may be a function.
        progress: Called with the name of the current stage and its completed fraction.

    Returns:
        The design, named after the spec's file if it has one.

    Raises:
        InputError: The spec or one of its logs is invalid.
        PromiseError: The goal is infeasible.
    """
    if isinstance(spec, Mapping):
        return _solve_spec(dict(spec), Path(), progress)
    path = Path(spec)
    if path.suffix.lower() in LOG_SUFFIXES:
        raise InputError(f"{path} looks like a log, not a spec; give it as --normal {path}")
    data = read_toml(path)
    with prefix_errors(path):
        return _solve_spec(data, path.parent, progress).model_copy(update={"name": path.stem})


def _solve_spec(data: dict[str, Any], base_directory: Path, progress: Progress) -> Design:
    class_name, function_name = select_option("kind", data.pop("kind", None), KINDS)
    spec = validate_document(
        resolve_name(f"motewatch.schema.specs.{class_name}"), data, base_directory
    )
    result: Design = resolve_name(f"{__name__}.{function_name}")(spec, progress)
    return result.model_copy(update={"origin": extract_origin(data, spec)})
