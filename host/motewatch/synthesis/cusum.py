"""Quantization of score tables into a CUSUM rule with a target false-alarm rate."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from motewatch.moments import MomentClass
from motewatch.rules.change_detection import AlarmRule
from motewatch.schema.signal import Signal
from motewatch.tables.scores import MAX_SCORE_FRACTION, UnquantizedTable, quantize_tables


def build_cusum_rule(
    signal: Signal,
    normal: MomentClass,
    tables: Sequence[UnquantizedTable],
    target_arl: float,
    bytes_per_table: int,
    max_score_fraction: float = MAX_SCORE_FRACTION,
) -> AlarmRule:
    """Return a rule with threshold log(table count * target_arl / block), by Lorden's bound.

    Args:
        signal: The input, which defines the block length.
        normal: The normal class, on the codes.
        tables: The scores and their certificates.
        target_arl: The minimum mean number of readings between false alarms.
        bytes_per_table: The size limit of each table.
        max_score_fraction: The limit on one score, as a fraction of the threshold.
    """
    threshold_nats = math.log(target_arl / signal.block * len(tables))
    max_score = max_score_fraction * threshold_nats
    capped = [replace(table, scores=np.minimum(table.scores, max_score)) for table in tables]
    return AlarmRule(**vars(quantize_tables(normal, capped, threshold_nats, bytes_per_table)))
