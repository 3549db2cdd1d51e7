"""A graph of feature extractors under construction, with each feature's recorded values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from motewatch.common.array_types import CodeArray, FloatArray, IntArray
from motewatch.common.jit import load_compiled_kernels
from motewatch.features.periodicity import remove_cycle
from motewatch.schema.features import BaseExtractor, ScaledChannel
from motewatch_core.feature_pipeline import load_stage_kernel


@dataclass(frozen=True, eq=False)
class Feature:
    """A feature's values on the recordings, and how to interpret them.

    Attributes:
        index: its number in the graph.
        normal_segments: its values on each contiguous segment of normal data.
        fault_segments: its values on each fault recording.
        block_shift: the base-2 logarithm of the samples for each value.
        channel: the channel that its alarms name.
        label: the feature that its alarms name.
        family: features of one channel and family respond to the same faults.
        gain: its change, in codes, for a unit of its family's faults.
        resolution: its change, in codes, for one step of the sensor.
        held_resolution: the same if the sensor holds its value, so that no mean resolves less.
        is_magnitude: its directions are `wider` and `narrower`, not `rise` and `fall`.
        allows_random_walk: it may drift without bound.
        min_margins: the least drift margins below and above, in codes; infinite if unwatched.
        noise_factor: by how much the noise that it is proportional to may grow.
        period: the samples in its channel's regular cycle, or 0 if there is none.
    """

    index: int
    normal_segments: Sequence[CodeArray]
    fault_segments: Sequence[CodeArray]
    block_shift: int = 0
    channel: int = 0
    label: str = "level"
    family: str = "level"
    gain: float = 1.0
    resolution: float = 1.0
    held_resolution: float = 0.0
    is_magnitude: bool = False
    allows_random_walk: bool = True
    min_margins: tuple[float, float] = (0.0, 0.0)
    noise_factor: float = 1.0
    period: float = 0.0

    @cached_property
    def values(self) -> IntArray:
        """The normal segments, joined."""
        return np.concatenate(self.normal_segments, dtype=np.int32)

    @cached_property
    def acyclic_values(self) -> IntArray | FloatArray:
        """The values without the channel's cycle, whose power would be taken for drift."""
        period = self.period / 2**self.block_shift
        return remove_cycle(self.normal_segments, period) if period >= 2 else self.values

    @cached_property
    def center(self) -> int:
        return int(np.median(self.values))

    @cached_property
    def spread(self) -> float:
        """The standard deviation, with the extreme 1% at each end winsorized; at least 1."""
        return max(float(self.values.clip(*np.quantile(self.values, [0.01, 0.99])).std()), 1.0)

    def count_blocks(self, shift: int) -> int:
        """Return the number of whole blocks of 2**shift values in the normal segments."""
        return sum(len(segment) >> shift for segment in self.normal_segments)


class FeatureGraph:
    """Extractors on recordings, each given as an array of codes with a column for each channel."""

    def __init__(self, normal_codes: Sequence[CodeArray], fault_codes: Sequence[CodeArray]) -> None:
        self.normal_codes = normal_codes
        self.fault_codes = fault_codes
        self.extractors: list[tuple[int, BaseExtractor]] = []  # each after its first output's index
        self.features: list[Feature] = []

    @property
    def channels(self) -> list[ScaledChannel]:
        return [item for _, item in self.extractors if isinstance(item, ScaledChannel)]

    def evaluate_extractor(self, extractor: BaseExtractor, **attributes: Any) -> list[Feature]:
        """Return an extractor's outputs without adding them.

        Each has the attributes of the source at its position, except for `attributes`.
        """
        normal_count = len(self.normal_codes)
        sources = [self.features[index] for index in extractor.sources]
        if isinstance(extractor, ScaledChannel):
            sources = [Feature(0, (), (), channel=extractor.channel)]
            segments = [
                [scale_channel(extractor, codes)]
                for codes in [*self.normal_codes, *self.fault_codes]
            ]
        else:
            inputs = ([*source.normal_segments, *source.fault_segments] for source in sources)
            segments = [_run_extractor(extractor, arrays) for arrays in zip(*inputs, strict=True)]
        return [
            replace(
                sources[position % len(sources)],
                index=len(self.features) + position,
                normal_segments=outputs[:normal_count],
                fault_segments=outputs[normal_count:],
                block_shift=sources[0].block_shift + extractor.block_shift,
                **attributes,
            )
            for position, outputs in enumerate(zip(*segments, strict=True))
        ]

    def add_extractor(self, extractor: BaseExtractor, **attributes: Any) -> list[Feature]:
        """Add an extractor and return its outputs, as `evaluate_extractor` does."""
        outputs = self.evaluate_extractor(extractor, **attributes)
        self.extractors.append((len(self.features), extractor))
        self.features += outputs
        return outputs

    def select_extractors(
        self, feature_indices: Iterable[int]
    ) -> tuple[list[BaseExtractor], dict[int, int]]:
        """Return the extractors that these features need, and the features' new numbers.

        Extractors of one kernel are made adjacent where the dependencies allow, since the core
        runs adjacent ones in one call.
        """
        needed = set(feature_indices)
        pending = []
        for first, extractor in reversed(self.extractors):
            if needed.intersection(range(first, first + extractor.output_count)):
                needed.update(extractor.sources)
                pending.append((first, extractor))
        pending.sort(key=lambda item: (not isinstance(item[1], ScaledChannel), item[0]))
        selected: list[BaseExtractor] = []
        numbers: dict[int, int] = {}
        while pending:
            kernel, postponed = pending[0][1].kernel, []
            for first, extractor in pending:
                if extractor.kernel == kernel and all(map(numbers.__contains__, extractor.sources)):
                    sources = tuple(numbers[source] for source in extractor.sources)
                    selected.append(extractor.model_copy(update={"sources": sources}))
                    for index in range(first, first + extractor.output_count):
                        numbers[index] = len(numbers)
                else:
                    postponed.append((first, extractor))
            pending = postponed
        return selected, numbers


def scale_channel(extractor: ScaledChannel, codes: CodeArray) -> CodeArray:
    """Run the core's kernel on codes with a column for each channel."""
    values = np.empty(len(codes), np.uint16)
    kernel = load_compiled_kernels("feature_kernels").scale_channels
    jobs = _encode_stage(extractor, target=0)
    kernel(values, np.zeros(1, np.int32), jobs, codes.ravel(), 0, len(codes), codes.shape[1])
    return values


def _run_extractor(extractor: BaseExtractor, inputs: Sequence[CodeArray]) -> list[CodeArray]:
    """Run the core's kernel on one segment, from its initial state."""
    input_count, output_length = len(inputs), len(inputs[0]) >> extractor.block_shift
    values = np.concatenate([*inputs, np.zeros(extractor.output_count * output_length, np.uint16)])
    lengths = [len(inputs[0])] * input_count + [output_length] * extractor.output_count
    offsets = np.cumsum([0, *lengths[:-1]], dtype=np.int32)
    local = extractor.model_copy(update={"sources": tuple(range(input_count))})
    state = np.zeros(extractor.state_length, np.int32)
    kernel = load_stage_kernel(*extractor.kernel, load_compiled_kernels)
    kernel(values, offsets, _encode_stage(local, input_count), state, 0, len(inputs[0]))
    return [values[start : start + output_length].copy() for start in offsets[input_count:]]


def _encode_stage(extractor: BaseExtractor, target: int) -> CodeArray:
    job = extractor.encode_job(target, input_shift=0)
    return np.array([len(job) + 1, *job], np.uint16)
