"""Parametric models: the distribution of a reading, given the parameter."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from motewatch.common.array_types import FloatArray
from motewatch.common.errors import InputError

MAX_RECEIVERS = 16
MAX_TRIALS = 1_000_000
_MIN_DISTANCE = 0.01  # distance units; the log-distance model is undefined at 0


@dataclass(frozen=True)
class Model(ABC):
    """A family of distributions. Readings are independent over time and between axes.

    With `whole_window`, the distribution is that of a window's mean instead of one reading. Use it
    for noise that is common to a window's readings, which averaging does not reduce.
    """

    whole_window: bool = field(default=False, kw_only=True)

    @property
    def axes(self) -> int:
        """The number of channels in one reading."""
        return 1

    @property
    def dimensions(self) -> int:
        """The number of components of the parameter."""
        return 1

    @property
    def fold(self) -> float | None:
        """The centre of symmetry, if only a reading's distance from it is informative."""
        return None

    @property
    def counts_events(self) -> bool:
        """Whether readings are integers."""
        return False

    @property
    def in_units_of_readings(self) -> bool:
        """Whether the parameter has the readings' units."""
        return False

    def check_parameters(self, parameters: FloatArray) -> None:
        """Raise `InputError` unless `parameters` has one column per parameter component."""
        if parameters.shape[1] != self.dimensions:
            expected = "one number" if self.dimensions == 1 else "a pair of numbers"
            raise InputError(
                f"this model's parameter is {expected}, but those of the set have "
                f"dimension {parameters.shape[1]}"
            )

    @abstractmethod
    def cdf(self, parameters: FloatArray, values: FloatArray, axis: int) -> FloatArray:
        """Return P(reading <= value) on channel `axis`, with shape (parameters, values).

        The row of a parameter at which the model is undefined holds NaN.
        """


@dataclass(frozen=True)
class Normal(Model):
    """Normal readings. The parameter is whichever of `mean` and `sigma` is omitted, or both.

    An unknown mean is `offset` + `gain` * parameter.
    """

    sigma: float | None = None
    mean: float | None = None
    gain: float = 1.0
    offset: float = 0.0

    def __post_init__(self) -> None:
        if self.sigma is not None and self.mean is not None:
            raise InputError("give sigma or mean, not both: the other one is the parameter")
        if self.sigma is not None and not self.sigma > 0:
            raise InputError(f"sigma must be above 0, got {self.sigma}")

    @property
    def dimensions(self) -> int:
        return (self.mean is None) + (self.sigma is None)

    @property
    def fold(self) -> float | None:
        return self.mean

    @property
    def in_units_of_readings(self) -> bool:
        return (self.gain, self.offset) == (1, 0)

    def cdf(self, parameters: FloatArray, values: FloatArray, axis: int) -> FloatArray:
        mean = self.offset + self.gain * parameters[:, :1] if self.mean is None else self.mean
        sigma = _mask_non_positive(parameters[:, -1:]) if self.sigma is None else self.sigma
        return np.asarray(special.ndtr((values - mean) / sigma))


@dataclass(frozen=True)
class Binomial(Model):
    """The number of successes in `trials` trials. The parameter is the success probability."""

    trials: int

    def __post_init__(self) -> None:
        if not 1 <= self.trials <= MAX_TRIALS:
            raise InputError(f"trials must be 1 to {MAX_TRIALS:,}, got {self.trials}")

    @property
    def counts_events(self) -> bool:
        return True

    def cdf(self, parameters: FloatArray, values: FloatArray, axis: int) -> FloatArray:
        counts, inverse_indices = np.unique(
            np.floor(values).clip(-1, self.trials), return_inverse=True
        )
        cumulative = special.bdtr(counts.clip(0), self.trials, parameters) * (counts >= 0)
        return np.asarray(cumulative[:, inverse_indices])


@dataclass(frozen=True)
class Poisson(Model):
    """A count of events. The parameter is its mean."""

    @property
    def counts_events(self) -> bool:
        return True

    def cdf(self, parameters: FloatArray, values: FloatArray, axis: int) -> FloatArray:
        counts, inverse_indices = np.unique(np.floor(values).clip(-1), return_inverse=True)
        return np.asarray(special.pdtr(counts.clip(0), parameters) * (counts >= 0))[
            :, inverse_indices
        ]


@dataclass(frozen=True)
class Exponential(Model):
    """A waiting time. The parameter is its mean."""

    @property
    def in_units_of_readings(self) -> bool:
        return True

    def cdf(self, parameters: FloatArray, values: FloatArray, axis: int) -> FloatArray:
        return np.asarray(-np.expm1(-values.clip(0) / _mask_non_positive(parameters)))


@dataclass(frozen=True)
class PathLoss(Model):
    """Log-distance path loss: power - 10 exponent log10(distance), plus normal noise.

    `power`, `exponent` and `sigma` are each one number, or one per receiver.

    Attributes:
        power: The signal strength at distance 1, in dBm.
        exponent: The path-loss exponent, which is 2 in free space.
        sigma: The standard deviation of the noise, in dB.
        receivers: Positions (x, y). With any, the parameter is the beacon's position; with none,
            it is the horizontal distance.
        height: The vertical distance between the beacon and the receivers.
    """

    power: float | tuple[float, ...]
    exponent: float | tuple[float, ...]
    sigma: float | tuple[float, ...]
    receivers: tuple[tuple[float, float], ...] = ()
    height: float = 0.0

    def __post_init__(self) -> None:
        if self.axes > MAX_RECEIVERS:
            raise InputError(f"receivers must have at most {MAX_RECEIVERS} items, got {self.axes}")
        for name in ("power", "exponent", "sigma"):
            if np.size(getattr(self, name)) not in (1, self.axes):
                raise InputError(
                    f"{name} must be one number, or one for each receiver ({self.axes}), "
                    f"got {getattr(self, name)}"
                )
        if not np.all(np.asarray(self.sigma) > 0):
            raise InputError(f"sigma must be above 0, got {self.sigma}")

    @property
    def axes(self) -> int:
        return max(1, len(self.receivers))

    @property
    def dimensions(self) -> int:
        return 2 if self.receivers else 1

    def compute_log_distance(self, parameters: FloatArray, axis: int) -> FloatArray:
        """Return 10 log10(distance) to one receiver, for each parameter."""
        offsets = parameters - self.receivers[axis] if self.receivers else parameters
        distance = np.hypot(np.linalg.norm(offsets, axis=1), self.height)
        return np.asarray(10 * np.log10(distance.clip(_MIN_DISTANCE)))

    def compute_mean(self, parameters: FloatArray, axis: int) -> FloatArray:
        """Return the mean signal strength at one receiver, for each parameter."""
        power = np.broadcast_to(self.power, self.axes)[axis]
        exponent = np.broadcast_to(self.exponent, self.axes)[axis]
        return np.asarray(power - exponent * self.compute_log_distance(parameters, axis))

    def cdf(self, parameters: FloatArray, values: FloatArray, axis: int) -> FloatArray:
        mean = self.compute_mean(parameters, axis)
        sigma = np.broadcast_to(self.sigma, self.axes)[axis]
        return np.asarray(special.ndtr((values - mean[:, None]) / sigma))


@dataclass(frozen=True)
class Histograms(Model):
    """One histogram per row of `counts`, on the bin `edges`. The parameter is the row index."""

    edges: tuple[float, ...]
    counts: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        if not self.counts or any(len(row) != len(self.edges) - 1 for row in self.counts):
            raise InputError("each histogram needs one count fewer than there are edges")
        if (np.diff(self.edges) <= 0).any():
            raise InputError("a histogram's edges must rise")
        if any(min(row, default=0) < 0 or not sum(row) > 0 for row in self.counts):
            raise InputError("a histogram's counts must be 0 or more, and not all 0")

    def cdf(self, parameters: FloatArray, values: FloatArray, axis: int) -> FloatArray:
        cumulative = np.cumsum(np.pad(self.counts, ((0, 0), (1, 0))), axis=1)
        cdf_by_row = dict(
            enumerate(np.interp(values, self.edges, row / row[-1]) for row in cumulative)
        )
        return np.array([cdf_by_row.get(row, values * np.nan) for row in parameters[:, 0]])


@dataclass(frozen=True)
class Scipy(Model):
    """The scipy.stats family `name`. The parameter is one of its arguments, and the rest are fixed.

    For example `Scipy("gamma", "scale", {"a": 3})`.
    """

    name: str
    parameter: str
    arguments: dict[str, float] | None = None

    def __post_init__(self) -> None:
        family, specified = self._family, [self.parameter, *(self.arguments or {})]
        shapes = family.shapes.split(", ") if family.shapes else []
        allowed = [*shapes, "loc"] + ["scale"] * (not self.counts_events)
        if len(set(specified)) < len(specified) or not set(shapes) <= set(specified) <= set(
            allowed
        ):
            requirement = f", and needs {', '.join(shapes)}" if shapes else ""
            raise InputError(
                f"{self.name} takes {', '.join(allowed)}{requirement}: make one of them the "
                "parameter, and fix others in arguments"
            )

    @property
    def _family(self) -> Any:
        from scipy import stats  # slow to import

        family = getattr(stats, self.name, None)
        if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
            raise InputError(f"scipy.stats has no family of one variable named {self.name!r}")
        return family

    @property
    def counts_events(self) -> bool:
        return hasattr(self._family, "pmf")

    def cdf(self, parameters: FloatArray, values: FloatArray, axis: int) -> FloatArray:
        arguments = {self.parameter: parameters, **(self.arguments or {})}
        return np.asarray(self._family.cdf(values, **arguments), float)


@dataclass(frozen=True)
class Family(Model):
    """Any family: `law(parameters)` returns an object with a vectorised `cdf` method.

    It receives a column of parameters, as in `lambda k: scipy.stats.gamma(3, scale=k)`.
    """

    law: Callable[[FloatArray], Any]

    def cdf(self, parameters: FloatArray, values: FloatArray, axis: int) -> FloatArray:
        return np.asarray(self.law(parameters).cdf(values), float)


@dataclass(frozen=True)
class Cumulative(Model):
    """Any family, as `function(parameter, values)`, which returns P(reading <= value)."""

    function: Callable[[float, FloatArray], FloatArray]

    def cdf(self, parameters: FloatArray, values: FloatArray, axis: int) -> FloatArray:
        return np.array([self.function(parameter, values) for parameter in parameters[:, 0]], float)


def _mask_non_positive(parameters: FloatArray) -> FloatArray:
    """Replace non-positive parameters by NaN, which marks the model as undefined there."""
    return np.where(parameters > 0, parameters, np.nan)
