"""Minimax position estimation from many receivers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError
from motewatch.common.progress import Progress, ignore_progress
from motewatch.minimax.estimator import RiskCurve, search_radii
from motewatch.minimax.position_lower_bound import bound_bayes_risk
from motewatch.minimax.position_risk import (
    COARSE_TILE_COUNT,
    MAX_SAMPLE_COUNT,
    Nodes,
    Simulation,
    compute_risk_floor,
)
from motewatch.minimax.position_sampling import Mixture
from motewatch.minimax.position_table import PositionTable, list_outages, pair_receivers
from motewatch.minimax.position_training import (
    TrainedTable,
    Trainer,
    refine_centres,
    scatter_prior,
)
from motewatch.minimax.posterior_table import MAX_ATOMS, TableScales, WindowMeans
from motewatch.minimax.sets import ParameterSet, find_constant_estimate
from motewatch.minimax.table import Prior

_MIN_SAMPLE_COUNT = 1 << 14
_FLOOR_FRACTION = 0.006  # of the risk; the certificate's floor sets the size of its simulation
_TRAINING_SEED = 1000  # differs from every seed of the certificate

# A region's lattices.
CERTIFICATE_TILE_COUNT = 1200
_TRAINING_TILE_COUNT = 5400
_CANDIDATE_TILE_COUNT = 6100

# The most atoms and centres of a table.
_FULL_SIZE = MAX_ATOMS, 768
_OUTAGE_SIZE = 160, 160

_TRIAL_BATCH_SIZES = (1024,) * 30
_FINITE_BATCH_SIZES = (2048,) * 40 + (4096,) * 100
_REGION_BATCH_SIZES = (1024,) * 30 + (2048,) * 50
_OUTAGE_BATCH_SIZES = (3072,) * 24
_OUTAGE_TRIAL_SAMPLE_COUNT = 1 << 12
_REFINEMENT_SAMPLE_COUNT = 1 << 18
_ML_SAMPLE_COUNT = 1 << 16

# The ratio of a certificate to the risk in a trial, which selects the radius to train for.
_FINITE_RISK_RATIO = 1.05
_REGION_RISK_RATIO = 1.27
_MAX_PRIOR_RADIUS_RATIO = 1.005
_SEARCH_PRECISION = 1.01
_OUTAGE_SEARCH_PRECISION = 1.05
_CURVE_FACTORS = (0.6, 0.8, 1.2)  # of the design's radius


@dataclass(frozen=True)
class PositionEstimator:
    """A rule whose miss probability is at most `risk` at each of its radii.

    Attributes:
        balls: The rule.
        risk: An upper confidence bound, nearly attained at `worst_parameter`.
        risk_lower_bound: A lower confidence bound on the Bayes risk of `prior`.
        prior: The least favourable prior.
        risk_ml: The simulated risk of maximum likelihood at the same radius.
        sample_count, tile_count: The size of the certificate with no receiver missing.
    """

    balls: PositionTable
    risk: float
    worst_parameter: tuple[float, ...]
    risk_lower_bound: float
    prior: Prior
    risk_ml: float
    sample_count: int
    tile_count: int

    @property
    def epsilon(self) -> float:
        return self.balls.radii[0]


class PositionProblem:
    """A path-loss model and a set of positions, with up to `max_missing` receivers missing."""

    def __init__(
        self, observation: WindowMeans, parameters: ParameterSet, max_missing: int
    ) -> None:
        observation.model.check_parameters(parameters.build_grid())
        observation.check_quantization(parameters.build_grid())
        self.observation, self.parameters, self.max_missing = observation, parameters, max_missing
        self._scales = TableScales.from_positions(observation, parameters.build_grid())
        self._coarse_nodes = Nodes.from_parameters(parameters, COARSE_TILE_COUNT)
        self._nodes = Nodes.from_parameters(parameters, CERTIFICATE_TILE_COUNT)
        self._generator = np.random.RandomState(_TRAINING_SEED)
        radii = parameters.list_radii()
        self._constant_radius = find_constant_estimate(parameters)[1]
        self._radii = np.union1d(radii, [float(f"{2 * radius:.3g}") for radius in radii[-1:]])

    def solve_estimator(
        self, epsilon: float | None, risk: float | None, progress: Progress = ignore_progress
    ) -> PositionEstimator:
        """Return the estimator for `epsilon`, or for the smallest epsilon that attains `risk`."""
        mixture = Mixture.from_min_ratio(self.observation, self._nodes.points)
        if epsilon is None:
            assert risk is not None
            self._check_risk(risk, mixture)
            progress("Searching for the radius", 0.0)
            epsilon = search_radii(
                self._list_useful_radii(0), self._predict_risk, risk, _SEARCH_PRECISION
            )
        trained = self._train_full_table(epsilon, mixture, progress)
        radii = self._radii
        if risk and not self._nodes.lattice_axes:
            # On a finite set the risk falls in steps, and a table suits only its own radius.
            for radius in self._list_useful_radii(epsilon)[1:]:
                if self._simulate_trial(trained, mixture, risk).bound_risk(epsilon) <= risk:
                    break
                epsilon = float(radius)
                trained = self._train_full_table(epsilon, mixture, progress)
            radii = radii[radii >= epsilon]
        partners = pair_receivers(np.array(self.observation.model.receivers))
        balls = PositionTable(
            self.observation, (trained.table,), trained.centres, (epsilon,), partners
        )
        progress("Certifying the risk", 0.0)
        count = _choose_sample_count(mixture, min(trained.risk, risk or 1))
        (simulation,) = balls.simulate_certificate(mixture, self._nodes, 0, count)
        # The bound falls with the radius, so selecting one does not lower its confidence level.
        get_bound = cache(simulation.bound_risk)
        epsilon = search_radii(radii, get_bound, risk) if risk else epsilon
        bound, prior = get_bound(epsilon), trained.prior
        if self._nodes.lattice_axes and epsilon > _MAX_PRIOR_RADIUS_RATIO * balls.radii[0]:
            # The prior's points are just too far apart for its own radius, but not for this one.
            weights = self._train_fine_prior(epsilon, progress)
            prior = scatter_prior(self._fine_trainer.nodes, weights)
        return PositionEstimator(
            self._add_outage_tables(replace(balls, radii=(epsilon,)), bound, progress),
            bound,
            simulation.estimate_worst_case(epsilon).parameter,
            bound_bayes_risk(self.observation, self.parameters, prior, epsilon),
            prior,
            self.estimate_risk_ml(epsilon),
            count,
            CERTIFICATE_TILE_COUNT,
        )

    def refit_table(self, estimator: PositionEstimator) -> PositionTable:
        """Return the tables of `estimator` with this problem's model, and no risk."""
        tables = tuple(map(self._scales.replace_levels, estimator.balls.tables))
        return replace(estimator.balls, observation=self.observation, tables=tables)

    def estimate_risk_ml(self, epsilon: float) -> float:
        """Return the simulated risk of a ball around the most likely node."""
        return self._ml_simulation.estimate_worst_case(epsilon).error

    def find_min_epsilon_ml(self, risk: float) -> float:
        """Return the smallest epsilon at which maximum likelihood attains `risk`."""
        return search_radii(self._radii, self.estimate_risk_ml, risk)

    def compute_risk_curve(
        self,
        epsilons: Iterable[float] | None,
        estimator: PositionEstimator,
        progress: Progress = ignore_progress,
    ) -> RiskCurve:
        """Return estimated risks at `epsilons`, and the certified one of `estimator`."""
        if epsilons is None:
            epsilons = [float(f"{factor * estimator.epsilon:.2g}") for factor in _CURVE_FACTORS]
            epsilons = [epsilon for epsilon in epsilons if epsilon >= self._radii[0]]
        risks = {estimator.epsilon: estimator.risk}
        radii = sorted(set(epsilons) - set(risks))
        for index, epsilon in enumerate(radii):
            progress("Risk against epsilon", index / len(radii))
            risks[epsilon] = self._predict_risk(epsilon)
        radii = sorted(risks)
        return RiskCurve(
            tuple(radii),
            tuple(risks[epsilon] for epsilon in radii),
            tuple(map(self.estimate_risk_ml, radii)),
        )

    @cached_property
    def _trainer(self) -> Trainer:
        mixture = Mixture.from_min_ratio(self.observation, self._coarse_nodes.points)
        return Trainer(self._scales, self._nodes, [mixture], self._generator)

    @cached_property
    def _fine_trainer(self) -> Trainer:
        nodes = Nodes.from_parameters(self.parameters, _TRAINING_TILE_COUNT)
        return replace(self._trainer, nodes=nodes)

    @cached_property
    def _fine_centres(self) -> FloatArray:
        return Nodes.from_parameters(self.parameters, _CANDIDATE_TILE_COUNT).points

    @cached_property
    def _ml_simulation(self) -> Simulation:
        """With a uniform prior and a radius of 0, the table selects the most likely node."""
        nodes = self._coarse_nodes
        table = self._scales.build_table(nodes.points, nodes.points, 0, 0)
        simulation = Simulation.from_mixture(self._trainer.mixtures[0], nodes, nodes.points)
        return simulation.add_windows(table, _ML_SAMPLE_COUNT, self._generator)

    def _check_risk(self, risk: float, mixture: Mixture) -> None:
        if risk < (min_risk := 2 * compute_risk_floor(mixture, MAX_SAMPLE_COUNT)):
            raise InputError(
                f"risk must be at least {min_risk * 1.05:.2g} for a simulated certificate of this"
                f" model and these positions, got {risk:g}"
            )

    def _list_useful_radii(self, min_radius: float) -> FloatArray:
        """Return the radii from `min_radius` to that of the entire set."""
        is_useful = (min_radius <= self._radii) & (self._radii < self._constant_radius)
        return np.append(self._radii[is_useful], self._constant_radius)

    def _list_centres(self, epsilon: float) -> FloatArray:
        return self.parameters.build_cases(epsilon, False).centres

    def _predict_risk(self, epsilon: float) -> float:
        """Return the risk that a design for `epsilon` would certify, from a short training."""
        centres, trainer = self._list_centres(epsilon), self._trainer
        if len(centres) > 1 and self._nodes.lattice_axes:
            risk = trainer.train_lattice_prior(epsilon, centres, MAX_ATOMS, _TRIAL_BATCH_SIZES)[1]
            return min(_REGION_RISK_RATIO * risk, 1.0)
        risk = trainer.train_table(epsilon, centres, _FULL_SIZE, _TRIAL_BATCH_SIZES).risk
        return min(_FINITE_RISK_RATIO * risk, 1.0)

    def _train_full_table(
        self, epsilon: float, mixture: Mixture, progress: Progress
    ) -> TrainedTable:
        """Return the table for all receivers, and the prior for the lower bound."""
        centres = self._list_centres(epsilon)
        if len(centres) == 1:
            return self._trainer.train_table(epsilon, centres, _FULL_SIZE, _TRIAL_BATCH_SIZES)
        if not self._nodes.lattice_axes:
            return self._trainer.train_table(
                epsilon, centres, _FULL_SIZE, _FINITE_BATCH_SIZES, progress=progress
            )
        weights = self._train_fine_prior(epsilon, progress)
        trained = self._fine_trainer.train_table(
            epsilon, self._fine_centres, _FULL_SIZE, _REGION_BATCH_SIZES, weights, progress
        )
        progress("Refining the estimates", 0.0)
        centres = refine_centres(self._simulate_trial(trained, mixture), epsilon)
        return replace(
            trained, centres=centres, prior=scatter_prior(self._fine_trainer.nodes, weights)
        )

    def _train_fine_prior(self, epsilon: float, progress: Progress) -> FloatArray:
        return self._fine_trainer.train_lattice_prior(
            epsilon, self._fine_centres, _FULL_SIZE[1], _REGION_BATCH_SIZES, progress
        )[0]

    def _simulate_trial(
        self, trained: TrainedTable, mixture: Mixture, risk: float | None = None
    ) -> Simulation:
        """Simulate `trained` apart from its certificate; with `risk`, at the certificate's size."""
        count = _choose_sample_count(mixture, risk) if risk else _REFINEMENT_SAMPLE_COUNT
        simulation = Simulation.from_mixture(mixture, self._nodes, trained.centres)
        return simulation.add_windows(trained.table, count, self._generator)

    def _add_outage_tables(
        self, balls: PositionTable, risk: float, progress: Progress
    ) -> PositionTable:
        """Add a table for 1, 2, ... missing groups, with a radius that holds for every subset."""
        nodes = self._coarse_nodes
        group_count = len(list_outages(balls.partners, 1))
        for missing_count in range(1, min(self.max_missing, group_count - 1) + 1):
            if balls.radii[-1] >= self._constant_radius:
                break
            progress("Allowing for missing receivers", (missing_count - 1) / self.max_missing)
            mixtures = [
                Mixture.from_min_ratio(self.observation, nodes.points, outage)
                for outage in list_outages(balls.partners, missing_count)
            ]
            trained, mixtures = self._train_outage_table(mixtures, balls.radii[-1], risk)
            if len(trained.centres) == 1:
                break
            extended = replace(
                balls,
                tables=(*balls.tables, trained.table),
                centres=np.vstack([balls.centres, trained.centres]),
            )
            radius = balls.radii[-1]
            for mixture in mixtures:
                simulation, bound = extended.simulate_outage(
                    mixture, nodes, missing_count, radius, risk
                )
                if bound > risk:
                    radii = self._radii[self._radii > radius]
                    radius = search_radii(radii, simulation.bound_risk, risk)
                if radius >= self._constant_radius:
                    return balls
            balls = replace(extended, radii=(*balls.radii, radius))
        return balls

    def _train_outage_table(
        self, mixtures: list[Mixture], min_radius: float, risk: float
    ) -> tuple[TrainedTable, list[Mixture]]:
        """Return the table of the least radius that attains `risk`, and `mixtures` by risk."""
        trainer = replace(self._trainer, mixtures=mixtures)

        @cache
        def train_table(epsilon: float) -> tuple[TrainedTable, FloatArray]:
            centres = self._list_centres(epsilon)
            trained = trainer.train_table(epsilon, centres, _OUTAGE_SIZE, _OUTAGE_BATCH_SIZES)
            return trained, trainer.estimate_risks(trained, epsilon, _OUTAGE_TRIAL_SAMPLE_COUNT)

        epsilon = search_radii(
            self._list_useful_radii(min_radius),
            lambda radius: min(float(train_table(radius)[1].max()), 1.0),
            risk,
            _OUTAGE_SEARCH_PRECISION,
        )
        trained, risks = train_table(epsilon)
        return trained, [mixtures[index] for index in np.argsort(-risks)]


def _choose_sample_count(mixture: Mixture, risk: float) -> int:
    count = compute_risk_floor(mixture, 1) / (_FLOOR_FRACTION * risk) if risk else 0
    return math.ceil(min(max(count, _MIN_SAMPLE_COUNT), MAX_SAMPLE_COUNT))
