"""Feature extraction on the host, with the core's front-end kernels."""

from array import array
from collections.abc import Sequence

import numpy as np

import motewatch_core.extractors
from motewatch.common.array_types import CodeArray, FloatArray
from motewatch.common.jit import select_kernel_loader
from motewatch.schema.signal import FrontEnd, FrontEndName, Signal


def with_front_end(signal: Signal, name: FrontEndName | None, block: int) -> Signal:
    """Return `signal` with this front end, shifted so that its output cannot overflow 16 bits."""
    if name is None and signal.axes == 1:
        return signal.model_copy(update={"front_end": None})
    name = name or "mean"
    max_sum = signal.scale.top * signal.axes * block * (1 if name in ("mean", "difference") else 8)
    front_end = FrontEnd(name=name, block=block, shift=max(max_sum.bit_length() - 16, 0))
    return signal.model_copy(update={"front_end": front_end})


def extract_feature_codes(signal: Signal, codes: CodeArray, iteration_count: int = 0) -> CodeArray:
    """Return the front end's output for rows of codes. `iteration_count` sizes the whole job."""
    if signal.front_end is None:
        return codes[:, 0]
    load_kernels = select_kernel_loader(iteration_count)
    core = motewatch_core.extractors.FeatureExtractor(
        signal.front_end.model_dump(), signal.axes, len(codes), load_kernels
    )
    block_count = len(codes) // signal.block
    core.extract_features(array("H", codes.tobytes()), 0, block_count)
    return np.frombuffer(core.feature_codes, np.uint16, block_count)


def extract_feature_values(
    signal: Signal, recordings: Sequence[CodeArray], iteration_count: int = 0
) -> list[FloatArray]:
    """Return the front end's output for the codes of each recording, in the readings' units."""
    values = signal.feature_scale.list_values()
    return [values[extract_feature_codes(signal, codes, iteration_count)] for codes in recordings]
