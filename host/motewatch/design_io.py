"""Reading and writing design files, and migration of earlier format versions."""

import json
from pathlib import Path
from typing import Any

from motewatch.common.documents import read_json, validate_document
from motewatch.common.errors import InputError, prefix_errors
from motewatch.common.files import make_relative_path, open_atomically
from motewatch.rules import parse_rule
from motewatch.schema.design import Design

VERSION = 2
VERSION_KEY = "motewatch_design"
FIRST_BYTES = f'{{\n "{VERSION_KEY}"'.encode()  # of every file that `save` writes


def save(design: Design, path: str | Path) -> Design:
    """Write a design file atomically, in the current format version.

    Args:
        design: The design to write.
        path: The output file. Sensor and log paths are stored relative to its directory.

    Returns:
        The design, renamed to the stem of `path`.

    Raises:
        InputError: `path` cannot be written.
    """
    path = Path(path)
    data: dict[str, Any] = {VERSION_KEY: VERSION} | design.model_dump(mode="json")
    source = design.signal.source
    data["signal"]["source"] |= {
        "file": source.file and make_relative_path(source.file, path.parent),
        "drivers": [make_relative_path(driver, path.parent) for driver in source.drivers],
    }
    if design.origin:
        data["origin"] = design.origin.dump_relative(path.parent)
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in data.items())
    with open_atomically(path) as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
    return design.model_copy(update={"name": path.stem})


def load(path: str | Path) -> Design:
    """Read and verify a design file of any released format version.

    Args:
        path: The design file. Its stem becomes the design's name.

    Raises:
        InputError: The file is unreadable or is not a design file.
        PromiseError: The design fails `Design.verify`.
    """
    design = load_unverified(Path(path))
    with prefix_errors(path):
        design.verify()
    return design


def load_unverified(path: Path) -> Design:
    """Read and migrate a design file. The caller must call `Design.verify` before using it."""
    if path.suffix.lower() == ".toml":
        raise InputError(
            f"{path} is a spec, not a design file; run: motewatch design {path} -o X.json"
        )
    try:
        data = read_json(path)
    except InputError as error:
        if path.suffix.lower() != ".json" and path.is_file():
            raise InputError(f"{error}. If it is a log, put the design (.json) first") from None
        raise
    with prefix_errors(path):
        version = data.pop(VERSION_KEY, None)
        if version is None:
            raise InputError(f"not a design file: it has no key {VERSION_KEY!r}")
        if type(version) not in (int, float) or version < 1 or version % 1:
            raise InputError(f"{VERSION_KEY} must be a positive integer, got {version!r:.40}")
        if version > VERSION:
            raise InputError(
                f"design format {version} needs a newer motewatch; this one reads 1 to {VERSION}"
            )
        rule = parse_rule(data.get("kind"), data.get("rule", {}))
        design = validate_document(Design, data | {"name": path.stem, "rule": rule}, path.parent)
    return _migrate_version_1(design) if version == 1 else design


def _migrate_version_1(design: Design) -> Design:
    """Return the version 2 form of a design, with the same hash and decisions.

    A version 1 alarm implied its clearing score through `signal.recorded`, and its `table_bytes`
    omitted the clearing tables, which are as large as the alarm tables.
    """
    if design.kind != "alarm":
        return design
    clear_score = "negated" if design.signal.recorded is None else "complement"
    figures = dict(design.figures)
    if isinstance(figures.get("table_bytes"), int | float):
        figures["table_bytes"] *= 2
    rule = design.rule.model_copy(update={"clear_score": clear_score})
    migrated = design.model_copy(update={"rule": rule, "figures": figures})
    # An edited file keeps its stale checksum, so that it still fails verification.
    return migrated.with_checksum() if design.seal == design.compute_checksum() else migrated
