"""The feature extractors and charts of an alarm from recordings, as a design file holds them.

Extractors form a directed acyclic graph. Features are numbered in the order of the extractors that
output them, and a `source` is the number of an earlier feature. A feature value is a 16-bit code,
and a signed quantity has its zero at ZERO_CODE. `motewatch_core.feature_pipeline` runs the graph.
"""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from motewatch.common.documents import Model

ZERO_CODE = 1 << 15
MAX_CODE = (1 << 16) - 1
HEADROOM = 16  # the codes of a channel span at least this many times its recorded range
NOISE_CODES = 16  # for the typical change between its samples, if the headroom allows
MAX_COEFFICIENT = (1 << 14) - 1  # its product with a code is below 2**30
MAX_SOURCE_COUNT = 64
LOG_CODES_PER_OCTAVE = 2048  # of an amplitude
UNIT_POWER_CODE = 1 << 14  # the band energy of a mean square of 1
HANN_ONE = 1 << 12
PREDICTOR_ONE = 1 << 10
MAX_PREDICTOR_WEIGHT = (1 << 12) - 1
Code = Annotated[int, Field(ge=0, le=MAX_CODE)]
Gain = Annotated[int, Field(ge=1, le=MAX_COEFFICIENT)]
Weight = Annotated[int, Field(ge=-MAX_COEFFICIENT, le=MAX_COEFFICIENT)]
PredictorWeight = Annotated[int, Field(ge=-MAX_PREDICTOR_WEIGHT, le=MAX_PREDICTOR_WEIGHT)]
Direction = Literal["rise", "fall", "wider", "narrower"]


class BaseExtractor(Model):
    """One job of a kernel."""

    kernel: ClassVar[tuple[str, str]]  # the core's module, and the function in it
    fixed_state_length: ClassVar[int] = 0

    sources: tuple[Code, ...] = Field(min_length=1, max_length=1)

    @property
    def state_length(self) -> int:
        """The number of 32-bit words that the job keeps between calls."""
        return self.fixed_state_length

    @property
    def output_count(self) -> int:
        return 1

    @property
    def block_shift(self) -> int:
        """The base-2 logarithm of the number of inputs for each output."""
        return 0

    def encode_parameters(self) -> list[int]:
        """Return the words of the job that follow its length, target and input shift."""
        raise NotImplementedError

    def encode_job(self, target: int, input_shift: int) -> list[int]:
        """Return the job that writes feature `target`, from sources of that block shift."""
        parameters = self.encode_parameters()
        return [3 + len(parameters), target, input_shift, *parameters]


class ScaledChannel(BaseExtractor):
    """ZERO_CODE + (code - center) * gain >> shift, for one channel of the sensor."""

    kernel = ("feature_kernels", "scale_channels")

    name: Literal["channel"] = "channel"
    sources: tuple[Code, ...] = Field(default=(), max_length=0)
    channel: int = Field(ge=0)
    center: Code
    gain: Gain
    shift: int = Field(ge=0, le=14)

    def encode_parameters(self) -> list[int]:
        return [self.channel, self.shift, self.center, self.gain]


class BlockMean(BaseExtractor):
    """The mean of each block of 2**shift inputs."""

    kernel = ("feature_kernels", "compute_means")
    fixed_state_length = 1

    name: Literal["mean"] = "mean"
    shift: int = Field(ge=1, le=12)

    @property
    def block_shift(self) -> int:
        return self.shift

    def encode_parameters(self) -> list[int]:
        return [*self.sources, self.shift]


class BlockVariation(BlockMean):
    """The logarithm of the sum of floor + |x[i] - x[i - 1]| in each block of 2**shift inputs."""

    kernel = ("feature_kernels", "compute_variations")
    fixed_state_length = 2

    name: Literal["variation"] = "variation"  # type: ignore[assignment]
    floor: Gain

    def encode_parameters(self) -> list[int]:
        return [*self.sources, self.shift, self.floor]


class PredictionResidual(BaseExtractor):
    """The input minus an exponentially weighted mean of gain 2**-smoothing_shift.

    The mean ignores up to `hold_count` consecutive inputs whose residuals are outside `gates`.
    """

    kernel = ("feature_kernels", "compute_prediction_residuals")
    fixed_state_length = 3

    name: Literal["prediction"] = "prediction"
    smoothing_shift: int = Field(ge=0, le=8)
    gates: tuple[Code, Code] = (0, MAX_CODE)
    hold_count: Code = 0

    def encode_parameters(self) -> list[int]:
        return [*self.sources, self.smoothing_shift, *self.gates, self.hold_count]


class LinearCombination(BaseExtractor):
    """ZERO_CODE + sum((x - center) * weight >> 7) >> shift, over the inputs x."""

    kernel = ("multichannel_kernels", "combine_inputs")

    name: Literal["combination"] = "combination"
    sources: tuple[Code, ...] = Field(min_length=1, max_length=MAX_SOURCE_COUNT)
    centers: tuple[Code, ...]
    weights: tuple[Weight, ...]
    shift: int = Field(ge=0, le=14)

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not len(self.sources) == len(self.centers) == len(self.weights):
            raise ValueError("centers and weights must have one item for each source")
        return self

    def encode_parameters(self) -> list[int]:
        words = [len(self.sources), self.shift, *self.sources]
        for center, weight in zip(self.centers, self.weights, strict=True):
            words += [center, weight + ZERO_CODE]
        return words


class ModeResiduals(BaseExtractor):
    """ZERO_CODE + (x - center) * gain >> 8 for each input x, in the nearest operating mode."""

    kernel = ("multichannel_kernels", "compute_mode_residuals")

    name: Literal["modes"] = "modes"
    sources: tuple[Code, ...] = Field(min_length=1, max_length=MAX_SOURCE_COUNT)
    modes: tuple[tuple[tuple[Code, Gain], ...], ...] = Field(min_length=1, max_length=16)

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if any(len(mode) != len(self.sources) for mode in self.modes):
            raise ValueError("each mode must have one (center, gain) for each source")
        return self

    @property
    def output_count(self) -> int:
        return len(self.sources)

    def encode_parameters(self) -> list[int]:
        coefficients = [word for mode in self.modes for pair in mode for word in pair]
        return [len(self.sources), len(self.modes), *self.sources, *coefficients]


class Distance(BaseExtractor):
    """sum(((x - center) * gain >> 8) ** 2) >> shift, over the inputs x."""

    kernel = ("multichannel_kernels", "compute_distances")

    name: Literal["distance"] = "distance"
    sources: tuple[Code, ...] = Field(min_length=1, max_length=MAX_SOURCE_COUNT)
    coefficients: tuple[tuple[Code, Gain], ...]  # (center, gain)
    shift: int = Field(ge=0, le=14)

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len(self.coefficients) != len(self.sources):
            raise ValueError("coefficients must have one (center, gain) for each source")
        return self

    def encode_parameters(self) -> list[int]:
        coefficients = [word for pair in self.coefficients for word in pair]
        return [len(self.sources), self.shift, *self.sources, *coefficients]


class BandEnergies(BaseExtractor):
    """UNIT_POWER_CODE + 1024 log2 of the mean square in each band, per block of 2**shift inputs.

    The last 2**frame_shift inputs of a block are a frame. Its mean is removed, and it is weighted
    by a periodic Tukey window whose tapers cover 2**-taper_shift of it (0 gives Hann's). A band
    is (first bin, last bin + 1, least output); bin k is at k / 2**frame_shift cycles per input.
    """

    kernel = ("spectral_kernels", "compute_band_energies")

    name: Literal["bands"] = "bands"
    shift: int = Field(le=16)
    frame_shift: int = Field(ge=4, le=10)
    taper_shift: int = Field(default=0, ge=0, le=2)
    bands: tuple[tuple[Code, Code, Code], ...] = Field(min_length=1, max_length=MAX_SOURCE_COUNT)

    @model_validator(mode="after")
    def _check_bands(self) -> Self:
        if self.shift < self.frame_shift:
            raise ValueError(f"shift ({self.shift}) must be at least {self.frame_shift}")
        bin_count = 1 << (self.frame_shift - 1)
        for first, end, _ in self.bands:
            if not 0 < first < end <= bin_count:
                raise ValueError(f"band ({first}, {end}) must have 0 < first < end <= {bin_count}")
        return self

    @property
    def state_length(self) -> int:
        return 3 + (1 << self.frame_shift)

    @property
    def output_count(self) -> int:
        return len(self.bands)

    @property
    def block_shift(self) -> int:
        return self.shift

    def encode_parameters(self) -> list[int]:
        length, bit_count = 1 << self.frame_shift, self.frame_shift - 1
        hann = [round(HANN_ONE * (1 - math.cos(math.tau * n / length))) for n in range(length)]
        positions = [2 * int(f"{k:0{bit_count}b}"[::-1], 2) for k in range(length // 2)]
        bands = [word for band in self.bands for word in band]
        window_power = (1 - 5 / 8 / 2**self.taper_shift) / (4 if self.taper_shift else 1)
        offset = UNIT_POWER_CODE + round(LOG_CODES_PER_OCTAVE / 2 * math.log2(2 / window_power))
        header = [self.shift, self.frame_shift, self.taper_shift, offset]
        return [*self.sources, *header, *hann, *positions, *bands]


class Envelope(BaseExtractor):
    """The sum of the squared prediction errors in each block of 2**shift inputs, over 64.

    Each difference of consecutive inputs is predicted from the three before it, with `weights` in
    units of 1 / PREDICTOR_ONE. That whitens the normal signal, so that an impact stands out. An
    error is multiplied by PREDICTOR_ONE / 2**error_shift, and limited to 2,048.
    """

    kernel = ("spectral_kernels", "compute_envelopes")
    fixed_state_length = 6

    name: Literal["envelope"] = "envelope"
    shift: int = Field(ge=3, le=7)
    weights: tuple[PredictorWeight, PredictorWeight, PredictorWeight]
    error_shift: int = Field(ge=0, le=24)

    @property
    def block_shift(self) -> int:
        return self.shift

    def encode_parameters(self) -> list[int]:
        weights = [weight + MAX_PREDICTOR_WEIGHT + 1 for weight in self.weights]
        return [*self.sources, self.shift, *weights, self.error_shift]


class ImpactRatio(BaseExtractor):
    """The crest ratio that two separate impacts reach, for each block of 2**shift envelope values.

    A block's ratio is 1024 times its largest sum of two consecutive inputs, over `least_sum` plus
    the rest of that block and the one before. The output is the lesser of that ratio and the
    largest one 2 to `pair_count` blocks earlier, so one outlier or one step does not raise it. A
    peak of the output is held for `hold_count` blocks, which bridges the time between impacts.
    """

    kernel = ("spectral_kernels", "compute_impact_ratios")
    fixed_state_length = 9

    name: Literal["impacts"] = "impacts"
    shift: int = Field(ge=2, le=8)
    pair_count: Gain
    hold_count: Gain
    least_sum: Gain

    @property
    def block_shift(self) -> int:
        return self.shift

    def encode_parameters(self) -> list[int]:
        return [*self.sources, self.shift, self.pair_count, self.hold_count, self.least_sum]


class PowerSum(BaseExtractor):
    """1024 log2(sum(2 ** ((x - attenuation) / 1024))) over the inputs x: the power of all axes."""

    kernel = ("baseline_kernels", "sum_powers")

    name: Literal["total"] = "total"
    sources: tuple[Code, ...] = Field(min_length=2, max_length=3)
    attenuations: tuple[Code, ...]  # which convert the inputs to one unit

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len(self.attenuations) != len(self.sources):
            raise ValueError("attenuations must have one item for each source")
        return self

    def encode_parameters(self) -> list[int]:
        return [word for pair in zip(self.sources, self.attenuations, strict=True) for word in pair]


Extractor = Annotated[
    ScaledChannel
    | LinearCombination
    | BlockMean
    | BlockVariation
    | PredictionResidual
    | ModeResiduals
    | Distance
    | PowerSum
    | BandEnergies
    | Envelope
    | ImpactRatio,
    Field(discriminator="name"),
]


def get_label_kind(label: str) -> str:
    """Return a chart's label without its details: "band" for "band 2060-3560 Hz"."""
    return label.partition(" ")[0]


class Chart(Model):
    """A CUSUM on one feature, with its score table and the moment class that certifies the table.

    The edges of the cells are low + j * 2**cell_shift. `tail_bounds[j]` bounds the probability of a
    value beyond edge j: at or above it for `rise` and `wider`, below it otherwise. The CUSUM fires
    at the core's THRESHOLD, which stands for `threshold_nats`.
    """

    feature: Code
    channel: int = Field(ge=0)
    label: str = Field(max_length=40)  # the `feature` of its alarms
    direction: Direction
    low: Code
    cell_shift: int = Field(ge=0, le=15)
    scores: tuple[Annotated[int, Field(ge=-ZERO_CODE, lt=ZERO_CODE)], ...] = Field(max_length=256)
    tail_bounds: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field(min_length=1)
    threshold_nats: float = Field(gt=0)
    center: Code  # of the feature in normal operation
    spread: float = Field(ge=1)  # likewise, in codes

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len(self.scores) != len(self.tail_bounds) + 1:
            raise ValueError("scores must have one item more than tail_bounds")
        return self

    @property
    def is_upper(self) -> bool:
        return self.direction in ("rise", "wider")

    @property
    def edges(self) -> range:
        """The lowest code of each cell after the first."""
        width = 1 << self.cell_shift
        return range(self.low, self.low + len(self.tail_bounds) * width, width)
