"""Runs a design's feature extractors on blocks of samples.

A feature has one value for each block of 2**block_shift rows. Blocks do not overlap, and are
aligned to the last reset. The values that a call completes start at `values[offsets[feature]]`.

A stage is a kernel and its jobs: `kernel(values, offsets, jobs, state, phase, row_count)`.
`phase` counts the rows since the last reset. `jobs[0]` is the length of `jobs`, and each job starts
with its own length, its first output feature and the block shift of its inputs. A `state` of zeros
is the initial state.
"""

from array import array

from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.native import KernelLoader

MAX_BLOCK_SHIFT = const(20)


def load_stage_kernel(module: str, name: str, load_kernels: "KernelLoader") -> "Any":
    """Return the kernel that a stage names. Those names are hashed, so they outlive a move."""
    is_moved = module == "spectral_kernels" and name != "compute_band_energies"
    return getattr(load_kernels("impact_kernels" if is_moved else module), name)


class FeaturePipeline:
    """Computes features from up to `capacity` rows at a time, without allocation."""

    STATE_FIELDS = ("phase", "states")

    def __init__(
        self, settings: "dict[str, Any]", capacity: int, load_kernels: "KernelLoader"
    ) -> None:
        self.capacity = capacity
        self.channel_count: int = settings["channel_count"]
        self.scale_channels = load_kernels("feature_kernels").scale_channels
        self.scale_jobs: array[int] = settings["scale_jobs"]
        self.stages = [
            (
                load_stage_kernel(module, name, load_kernels),
                jobs,
                array("i", bytes(4 * state_length)),
            )
            for module, name, jobs, state_length in settings["stages"]
        ]
        self.states = [state for _, _, state in self.stages]
        self.offsets = array("i")
        length = 0
        for block_shift in settings["block_shifts"]:
            self.offsets.append(length)
            length += (capacity >> block_shift) + 1
        self.values = array("H", bytes(2 * length))
        self.phase = 0  # of the next row

    def extract_features(self, codes: "array[int]", start: int, end: int) -> None:
        """Compute the features of rows `start` to `end` - 1 of `codes`."""
        values, offsets, phase = self.values, self.offsets, self.phase
        self.scale_channels(values, offsets, self.scale_jobs, codes, start, end, self.channel_count)
        for kernel, jobs, state in self.stages:
            kernel(values, offsets, jobs, state, phase, end - start)
        self.phase = (phase + end - start) & ((1 << MAX_BLOCK_SHIFT) - 1)

    def reset_state(self) -> None:
        """Discard unfinished blocks and predictions."""
        self.phase = 0
        for state in self.states:
            for index in range(len(state)):
                state[index] = 0
