"""The detector configuration: a design as the core takes it, on a board and in replay."""

import hashlib
import json
import os
from array import array
from itertools import accumulate
from typing import Any

from motewatch.common.errors import InputError
from motewatch.schema.design import Design, Outcomes
from motewatch_core import image, labels

HASH_DIGITS = 8
METRIC_BYTES = 40  # reserved in a label for the running metric


def build_detector_config(design: Design) -> dict[str, Any]:
    """Return the configuration of `motewatch_core.detector.Detector` for `design`.

    Its hash covers every input of the decisions: tables, thresholds, labels, front end, scale and
    rate. Stores identify a design by it, so the hashed keys must not change, and a newer key is
    present only in the designs that use it.
    """
    signal = design.signal
    hashed_fields: dict[str, Any] = {
        "rate_hz": signal.rate_hz,
        "scale": signal.scale.model_dump(mode="json"),
        "front_end": signal.front_end and signal.front_end.model_dump(),
        "stuck_after": signal.stuck_after,
        "step": design.rule.build_step_config(signal),
        "labels": _encode_labels(design.rule.build_outcomes(signal)),
    }
    if signal.missing:
        hashed_fields["scale"] |= {"missing": signal.missing}
    if signal.failed_reads:
        hashed_fields["failed_reads"] = signal.failed_reads.score, signal.failed_reads.threshold
    digest = hashlib.sha256(image.pack(hashed_fields)).hexdigest()
    return {"name": design.name, "hash": digest[:HASH_DIGITS]} | hashed_fields


def _encode_labels(outcomes: Outcomes) -> dict[str, Any]:
    """Encode the labels as JSON fragments, with the text that they share stored once."""
    texts = [json.dumps(label, separators=(",", ":"))[1:-1] for label in outcomes.labels]
    longest = max(texts, key=len)
    if len(longest) > labels.MAX_LABEL_BYTES - METRIC_BYTES:
        raise InputError(f"a decision is too long to send; shorten its name or unit: {longest}")
    prefix = os.path.commonprefix(texts)
    texts = [text.removeprefix(prefix) for text in texts]
    suffix = os.path.commonprefix([text[::-1] for text in texts])[::-1]
    texts = [text.removesuffix(suffix) for text in texts]
    part_settings = {}
    if any("channel" in label for label in outcomes.labels):
        parts = [part for text in texts for part in _split_around_channel(text)]
        indices = {part: index for index, part in enumerate(dict.fromkeys(parts))}
        part_indices = array("B" if len(indices) <= 256 else "H", map(indices.__getitem__, parts))
        part_settings = {"parts": part_indices, "part_count": len(parts) // len(texts)}
        texts = list(indices)
    texts += [json.dumps(event, separators=(",", ":"))[1:-1] for event in reversed(outcomes.events)]
    return {
        "prefix": prefix,
        "suffix": suffix,
        "text": "".join(texts),
        "starts": array("H", accumulate(map(len, texts), initial=0)),
        "gauge": f',"{outcomes.metric_name}":' if outcomes.metric_name else "",
        "urgent": outcomes.urgent_count,
    } | part_settings


def _split_around_channel(text: str) -> tuple[str, str, str]:
    """Return the text before the channel's name, the name, and the text after it."""
    head, channel_key, tail = text.partition('"channel":')
    channel, feature_key, feature = tail.partition(',"feature":')
    return head + channel_key, channel, feature_key + feature
