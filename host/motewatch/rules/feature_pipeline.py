"""The base class of the rules that run a graph of feature extractors."""

from array import array
from collections.abc import Iterable
from functools import cached_property
from itertools import groupby
from typing import Any, Self

from pydantic import Field, model_validator

from motewatch.common.errors import PromiseError
from motewatch.schema.design import Rule
from motewatch.schema.features import MAX_CODE, Extractor, ScaledChannel
from motewatch.schema.signal import Signal
from motewatch_core.feature_pipeline import MAX_BLOCK_SHIFT

MAX_EXTRACTOR_COUNT = 4096


class FeaturePipelineRule(Rule):
    """A rule on the features of `extractors`, which `motewatch_core.feature_pipeline` runs."""

    extractors: tuple[Extractor, ...] = Field(min_length=1, max_length=MAX_EXTRACTOR_COUNT)

    @model_validator(mode="after")
    def _check_extractor_order(self) -> Self:
        is_channel = [isinstance(extractor, ScaledChannel) for extractor in self.extractors]
        if is_channel != sorted(is_channel, reverse=True):
            raise ValueError("the extractors named channel must come first")
        return self

    @cached_property
    def block_shifts(self) -> list[int]:
        """The base-2 logarithm of the samples for each value, by feature."""
        shifts: list[int] = []
        for extractor in self.extractors:
            if any(source >= len(shifts) for source in extractor.sources):
                raise ValueError(f"sources {extractor.sources} must be below {len(shifts)}")
            input_shifts = {shifts[source] for source in extractor.sources} or {0}
            shift = input_shifts.pop() + extractor.block_shift
            if input_shifts or shift > MAX_BLOCK_SHIFT:
                raise ValueError(
                    f"sources {extractor.sources} must have one block length, and their feature"
                    f" at most 2**{MAX_BLOCK_SHIFT} samples"
                )
            shifts += [shift] * extractor.output_count
        return shifts

    def check_channels(self, signal: Signal, named_channels: Iterable[int]) -> None:
        """Raise PromiseError unless `signal` has those channels, and the extractors' too."""
        channels = [item.channel for item in self.extractors if isinstance(item, ScaledChannel)]
        if (channel := max([*named_channels, *channels])) >= signal.axes:
            raise PromiseError(f"channel {channel} must be below the count ({signal.axes})")

    def build_pipeline_config(self, signal: Signal) -> dict[str, Any]:
        """Return the settings of `motewatch_core.feature_pipeline.FeaturePipeline`."""
        stages, target = [], 0
        for kernel, extractors in groupby(self.extractors, lambda extractor: extractor.kernel):
            words, state_length = [], 0
            for extractor in extractors:
                input_shift = self.block_shifts[target] - extractor.block_shift
                words += extractor.encode_job(target, input_shift)
                state_length += extractor.state_length
                target += extractor.output_count
            stages.append([*kernel, pack_words([len(words) + 1, *words]), state_length])
        return {
            "channel_count": signal.axes,
            "block_shifts": array("B", self.block_shifts),
            "scale_jobs": stages[0][2],
            "stages": stages[1:],
        }

    def count_pipeline_bytes(self, signal: Signal) -> int:
        """Return the size of the extractors' coefficients and state on a board."""
        config = self.build_pipeline_config(signal)
        word_count = sum(len(jobs) + 2 * length for _, _, jobs, length in config["stages"])
        return 2 * (word_count + len(config["scale_jobs"])) + 4 * len(self.block_shifts)


def pack_words(words: list[int]) -> array[int]:
    if len(words) > MAX_CODE:
        raise PromiseError(f"a table of {len(words)} words exceeds the limit of {MAX_CODE}")
    return array("H", words)
