"""The recordings of each state that a classifier's spec names."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from motewatch.common.errors import InputError
from motewatch.minimax.classifier import MAX_HYPOTHESES
from motewatch.recordings.loading import read_source
from motewatch.recordings.logs import Log
from motewatch.recordings.recording import Recording
from motewatch.schema.specs.lookup import MAX_NAME_LENGTH, ClassifierSpec, HypothesisSpec


def load_states(
    spec: ClassifierSpec,
) -> tuple[list[Log], Sequence[HypothesisSpec], list[list[Recording]]]:
    """Return all logs, the states, and each state's recordings."""
    options = spec.logs.model_copy(update={"rate_hz": spec.sensor.rate_hz or spec.logs.rate_hz})
    logs = [read_source(options, path, "a labelled log", True) for path in spec.logs.labelled]
    segments_by_label, spellings = _split_by_label(spec, logs)
    states = spec.hypothesis or [
        HypothesisSpec(name=label[:MAX_NAME_LENGTH], label=label) for label in spellings
    ]
    recordings = []
    state_names: dict[Path, str] = {}
    for state in states:
        name = state.name
        if state.is_specified:
            raise InputError(f"hypothesis {name}: with recordings, give no values or interval")
        for path in (source for source in state.recordings if isinstance(source, Path)):
            if (first_name := state_names.setdefault(path.resolve(), name)) != name:
                raise InputError(f"{path} is given as both {first_name} and {name}")
        state_logs = [
            read_source(options, source, f"a recording of {name}") for source in state.recordings
        ]
        label = str(name if state.label is None else state.label)
        segments = [Recording.from_log(log) for log in state_logs]
        segments += segments_by_label.get(_normalize_label(label), [])
        if not segments:
            raise InputError(f"hypothesis {name}: no recordings, and no row labelled {label}")
        logs += state_logs
        recordings.append([recording for recording in segments if len(recording)])
    return logs, states, recordings


def _split_by_label(
    spec: ClassifierSpec, logs: Sequence[Log]
) -> tuple[dict[str, list[Recording]], list[str]]:
    """Return the runs of rows under each normalized label, and each label's first spelling."""
    segments: dict[str, list[Recording]] = {}
    spellings: dict[str, str] = {}
    for log in logs:
        if log.labels is None or not log.labels.names:
            raise InputError(f"{log.path}: the column of labels, {spec.logs.label}, is empty")
        if len(log.labels.names) > MAX_HYPOTHESES and not spec.hypothesis:
            raise InputError(
                f"{log.path}: over {MAX_HYPOTHESES} different labels; check logs.label"
            )
        starts = np.flatnonzero(np.diff(log.labels.codes, prepend=-2))
        valid_rows = Recording.from_log(log).rows
        runs = np.split(valid_rows, valid_rows.searchsorted(starts[1:]))
        for code, rows in zip(log.labels.codes[starts], runs, strict=True):
            if code >= 0:
                label = log.labels.names[code]
                spellings.setdefault(_normalize_label(label), label)
                segments.setdefault(_normalize_label(label), []).append(Recording(log, rows))
    return segments, list(spellings.values())


def _normalize_label(label: str) -> str:
    return unicodedata.normalize("NFC", label).casefold()
