"""A position estimator's tables, and the simulations that certify their risk."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, combinations

import numpy as np
from scipy.spatial.distance import cdist

from motewatch.common.array_types import FloatArray, IntArray
from motewatch.minimax.position_risk import Nodes, Simulation, compute_risk_floor
from motewatch.minimax.position_sampling import Mixture
from motewatch.minimax.posterior_table import PosteriorTable, WindowMeans

MAX_GROUP_COUNT = 8  # every subset of the groups is simulated
_CERTIFICATE_SEED = 1  # plus the number of missing groups. Stored designs depend on both
_OUTAGE_SAMPLE_COUNTS = (1 << 13, 1 << 15, 1 << 16, 1 << 17)


@dataclass(frozen=True)
class PositionTable:
    """A rule for each number of missing groups of receivers, with the meaning of its decisions.

    Attributes:
        observation: The distribution of the window means.
        tables: The rule with 0, 1, ... groups missing. The last also serves any further radii.
        centres: The position that each decision stands for, table by table.
        radii: The radius with 0, 1, ... groups missing. With more, it covers the entire set.
        partners: For each receiver, the other one of its group, or itself. If one of a pair is
            missing, the other is ignored.
    """

    observation: WindowMeans
    tables: tuple[PosteriorTable, ...]
    centres: FloatArray
    radii: tuple[float, ...]
    partners: tuple[int, ...]

    def select_decisions(self, readings: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return each window's index in `centres` and its radius; -1 and inf for the entire set."""
        sums, counts = self.observation.sum_windows(readings)
        is_heard = counts >= self.observation.min_count
        is_heard &= is_heard[:, self.partners]
        missing_counts = (~is_heard & (np.arange(len(self.partners)) <= self.partners)).sum(axis=1)
        decisions = np.full(len(sums), -1)
        for missing_count in range(len(self.radii)):
            table, indices = self.get_table(missing_count)
            if (rows := missing_counts == missing_count).any():
                selected = table.select_centres(sums[rows], counts[rows], is_heard[rows])
                decisions[rows] = indices.start + selected
        return decisions, np.take([*self.radii, np.inf], missing_counts, mode="clip")

    def compute_miss_fraction(self, readings: FloatArray, position: FloatArray) -> float:
        """Return the fraction of the windows of `readings` whose estimate excludes `position`."""
        decisions, radii = self.select_decisions(readings)
        return float(np.mean(np.linalg.norm(self.centres[decisions] - position, axis=1) > radii))

    def get_table(self, missing_count: int) -> tuple[PosteriorTable, slice]:
        """Return the rule for `missing_count` missing groups, and its part of `centres`."""
        index = min(missing_count, len(self.tables) - 1)
        starts = list(accumulate((len(table.centres) for table in self.tables), initial=0))
        return self.tables[index], slice(*starts[index : index + 2])

    def simulate_certificate(
        self, mixture: Mixture, nodes: Nodes, missing_count: int, *sample_counts: int
    ) -> Iterator[Simulation]:
        """Yield one simulation at each of its sizes. It is independent of the training samples."""
        table, indices = self.get_table(missing_count)
        generator = np.random.RandomState(_CERTIFICATE_SEED + missing_count)
        simulation = Simulation.from_mixture(mixture, nodes, self.centres[indices])
        for count in sample_counts:
            simulation = simulation.add_windows(table, count - simulation.sample_count, generator)
            yield simulation

    def simulate_outage(
        self, mixture: Mixture, nodes: Nodes, missing_count: int, radius: float, risk: float
    ) -> tuple[Simulation, float]:
        """Simulate until the bound at `radius` is at most `risk`, or to the limit of samples.

        Returns:
            The simulation, and its bound.
        """
        *counts, max_count = _OUTAGE_SAMPLE_COUNTS
        counts = [count for count in counts if compute_risk_floor(mixture, count) < risk / 1.5]
        for simulation in self.simulate_certificate(
            mixture, nodes, missing_count, *counts, max_count
        ):
            if (bound := simulation.bound_risk(radius)) <= risk:
                break
        return simulation, bound


def pair_receivers(positions: FloatArray) -> tuple[int, ...]:
    """Return `PositionTable.partners` with at most MAX_GROUP_COUNT groups.

    Pairs are far apart, so that near a missing receiver its partner had little to add.
    """
    partners, distances = list(range(len(positions))), cdist(positions, positions)
    np.fill_diagonal(distances, -1)
    for _ in range(len(positions) - MAX_GROUP_COUNT):
        first, second = divmod(int(distances.argmax()), len(positions))
        partners[first], partners[second] = second, first
        distances[[first, second]] = distances[:, [first, second]] = -1
    return tuple(partners)


def list_outages(partners: tuple[int, ...], missing_count: int) -> list[tuple[int, ...]]:
    """Return the receivers of each subset of `missing_count` groups."""
    groups = [{index, partner} for index, partner in enumerate(partners) if index <= partner]
    return [tuple(sorted(set().union(*subset))) for subset in combinations(groups, missing_count)]
