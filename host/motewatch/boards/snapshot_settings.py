"""The `snapshots` of a board image: each design's description, and the limits of its snapshots."""

import base64
import json
import zlib
from collections.abc import Sequence
from itertools import batched
from typing import Any

from motewatch.schema.description import ALARM_KINDS, DesignDescription
from motewatch.schema.design import Design

QUEUE_PAGES = 128  # of 64 codes
HISTORY_CODES = 1024  # shared by a board's designs
MIN_HISTORY_ROWS = 16
MAX_SNAPSHOT_ROWS = 1 << 16
MAX_SNAPSHOT_CODES = 1 << 18
PART_LENGTH = 256  # characters of a description in one line


def build_snapshot_settings(designs: Sequence[Design]) -> dict[str, Any]:
    """Return the settings of `motewatch_node.snapshots.SnapshotQueue` for a board's designs."""
    recorder_count = sum(design.kind in ALARM_KINDS for design in designs)
    return {
        "pages": QUEUE_PAGES if recorder_count else 0,
        "descriptions": [
            _encode_description(DesignDescription.from_design(design)) for design in designs
        ],
        "recorders": [
            [
                max(HISTORY_CODES // recorder_count // design.signal.axes, MIN_HISTORY_ROWS),
                min(MAX_SNAPSHOT_CODES // design.signal.axes, MAX_SNAPSHOT_ROWS),
            ]
            if design.kind in ALARM_KINDS
            else None
            for design in designs
        ],
    }


def _encode_description(description: DesignDescription) -> list[str]:
    """Return the JSON members of each line that carries a part of `description`."""
    text = base64.b64encode(zlib.compress(description.to_json().encode())).decode()
    parts = ["".join(part) for part in batched(text, PART_LENGTH, strict=False)]
    return [
        json.dumps({"part": index, "parts": len(parts), "text": part}, separators=(",", ":"))[1:-1]
        for index, part in enumerate(parts)
    ]
