"""A running design: codes in, outcomes out, identical on a board and in a replay."""

from array import array

from motewatch_core import native
from motewatch_core.integers import BILLION, MAX_SMALL_INT
from motewatch_core.labels import OUT_OF_RANGE, RECOVERED, SILENT, STUCK, OutcomeLabels
from motewatch_core.quantizer import Quantizer
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from motewatch_core.algorithm import DecisionAlgorithm
    from motewatch_core.extractors import FeatureExtractor
    from motewatch_core.native import KernelLoader

# The state of `stuck_kernels.find_stuck_row` starts with these.
REPEAT_COUNT = const(0)
REPEAT_LIMIT = const(1)

VALID_READ_SCORE = const(16)  # subtracted from the CUSUM of failed reads


class Detector:
    """Runs a design's sensor checks, feature extractor and decision algorithm.

    The outcomes do not depend on how the samples are split among calls of `feed`.

    Args:
        config: one of an image's `programs`; see docs/image-format.md.
        on_outcome: called as `on_outcome(detector, outcome)` for each decision and sensor event,
            while `sample_billions * BILLION + sample_count` is the number of samples up to it.
        capacity: the maximum `row_count` of a call of `feed`.
        load_kernels: returns a kernel module by name.
    """

    STATE_FIELDS: "tuple[str, ...]" = (
        "sample_billions", "sample_count", "failed_read_count", "failure_statistic",
        "sensor_fault", "stuck_state", "last_row", "is_alarm_active", "extractor", "algorithm",
    )  # fmt: skip

    def __init__(
        self,
        config: "dict[str, Any]",
        on_outcome: "Callable[[Detector, int], None]",
        capacity: int,
        load_kernels: "KernelLoader" = native.load_kernels,
    ) -> None:
        self.name: str = config["name"]
        self.hash: str = config["hash"]
        self.quantizer = Quantizer(config["scale"])
        self.labels = OutcomeLabels(config["labels"])
        self.channel_count = channel_count = len(self.quantizer.offsets)
        self.capacity = capacity
        self.on_outcome = on_outcome
        settings = config["step"]
        algorithm_class = getattr(native.import_module(settings["module"]), settings["class"])
        self.algorithm: DecisionAlgorithm = algorithm_class(settings, load_kernels, capacity)
        self.algorithm_arguments: Any = None
        if not self.algorithm.reset_state:
            self.algorithm_arguments = settings, load_kernels, capacity
        self.extractor: FeatureExtractor | None = None
        if settings := config["front_end"]:
            extractor_class = native.import_module("extractors").FeatureExtractor  # only if used
            self.extractor = extractor_class(settings, channel_count, capacity, load_kernels)
            self.run_algorithm = self._run_algorithm  # binding a method allocates
        self.find_stuck_row = load_kernels("stuck_kernels").find_stuck_row
        self.stuck_state = array("i", (0, config["stuck_after"], channel_count))
        self.failure_score, self.failure_threshold = config.get("failed_reads", (1, 1))
        self.counted_rows = 0  # the rows of the current `feed` that `sample_count` includes
        self._reset_counters()

    def reset_state(self) -> None:
        """Return to the initial state: no alarm, no evidence and no samples."""
        self.flush_samples()
        if self.algorithm_arguments:
            self.algorithm = native.call_with_setup_code(
                type(self.algorithm), *self.algorithm_arguments
            )
        else:
            self.algorithm.reset_state()
        self._reset_counters()

    def _reset_counters(self) -> None:
        algorithm = self.algorithm
        # The first store to an attribute allocates, so it is done here and not at a decision.
        algorithm.outcome, algorithm.metric_value, algorithm.is_alarm_active = 0, 0, False
        if self.extractor:
            self.extractor.partial_row_count = 0
        self.last_row = array("H", bytes(2 * self.channel_count))  # the latest sample's codes
        self.is_alarm_active = False  # not a property, which would slow every store on a board
        self.sensor_fault = 0  # the active sensor event, or 0
        self.failed_read_count = self.failure_statistic = self.stuck_state[REPEAT_COUNT] = 0
        self.sample_billions = self.sample_count = 0

    def feed(self, codes: "array[int]", row_count: int) -> None:
        """Process the first `row_count` rows of `codes`, an array("H") of interleaved channels.

        Raises:
            ValueError: `row_count` is negative, or exceeds `capacity` or the rows in `codes`.
        """
        channel_count = self.channel_count
        # Kernels do not check bounds.
        if not 0 <= row_count <= self.capacity or row_count * channel_count > len(codes):
            raise ValueError(
                "row_count (%d) must be from 0 to capacity (%d), and within codes (%d rows)"
                % (row_count, self.capacity, len(codes) // channel_count)
            )
        stuck_state = self.stuck_state
        self.counted_rows = row = 0
        while row < row_count:
            if self.sensor_fault:
                if self.sensor_fault == STUCK:
                    row = self._find_first_change(codes, row, row_count)
                    if row == row_count:
                        break
                self.sensor_fault = stuck_state[REPEAT_COUNT] = 0
                self.algorithm.restart_features()
                self._report_outcome(RECOVERED, row + 1)
            stop = row_count
            if stuck_state[REPEAT_LIMIT]:
                stop = self.find_stuck_row(row, 0, row_count, codes, self.last_row, stuck_state)
            if self.extractor:
                self.extractor.process_rows(codes, row, stop, self.run_algorithm)
            else:
                self._run_algorithm(codes, row, stop, 1, 1)
            row = stop + 1
            if stop < row_count:
                self.sensor_fault = STUCK
                is_in_range = 0 < codes[stop * channel_count] < self.quantizer.max_code
                self._report_outcome(STUCK if is_in_range else OUT_OF_RANGE, row)
        self._count_rows(row_count)
        if row_count:
            last_row, offset = self.last_row, (row_count - 1) * channel_count
            for channel in range(channel_count):
                last_row[channel] = codes[offset + channel]
        if self.failure_statistic:
            self.failure_statistic = max(self.failure_statistic - VALID_READ_SCORE * row_count, 0)

    def report_sensor_fault(self, event: int) -> None:
        """Report one failed read, or SILENT, after the samples that preceded it.

        A failed read is an outcome only if it takes the CUSUM of failed reads to its threshold.
        Below that it is counted, and the features continue across it.
        """
        self.flush_samples()
        if event != SILENT:
            self.failed_read_count = min(self.failed_read_count, MAX_SMALL_INT - 1) + 1
        if not self.sensor_fault:
            self.failure_statistic += self.failure_score
            if event == SILENT or self.failure_statistic >= self.failure_threshold:
                self.failure_statistic = 0
                self.sensor_fault = event
                self.on_outcome(self, event)

    def report_gap(self) -> None:
        """Restart the features, because the next sample does not follow the previous one."""
        self.flush_samples()
        self.algorithm.restart_features()
        if self.extractor:
            self.extractor.partial_row_count = 0

    def flush_samples(self) -> None:
        """Process the samples that a subclass has buffered, before the state is used."""

    def _find_first_change(self, codes: "array[int]", row: int, stop: int) -> int:
        channel_count = self.channel_count
        for i in range(row * channel_count, stop * channel_count):
            if codes[i] != (codes[i - channel_count] if i >= channel_count else self.last_row[i]):
                return i // channel_count
        return stop

    def _run_algorithm(self, codes: "array[int]", i: int, end: int, row: int, stride: int) -> None:
        """Process codes[i:end], where codes[j] is complete after `row + j * stride` rows."""
        algorithm = self.algorithm
        while i < end:
            i = algorithm.find_decision(codes, i, end)
            if i < end:
                self._report_outcome(algorithm.outcome, row + i * stride)
                i += 1

    def _report_outcome(self, outcome: int, row: int) -> None:
        self._count_rows(row)
        self.is_alarm_active = self.algorithm.is_alarm_active
        self.on_outcome(self, outcome)

    def _count_rows(self, row: int) -> None:
        sample_count = self.sample_count + row - self.counted_rows
        self.counted_rows = row
        if sample_count >= BILLION:
            sample_count -= BILLION
            self.sample_billions += 1
        self.sample_count = sample_count
