"""Minimax classifiers and set estimators, after Borkar, Mitter and Venkatesh.

Theorem numbers in this package refer to V. S. Borkar, S. K. Mitter and S. R. Venkatesh,
"Variations on a Theme by Neyman and Pearson". `classify` and `estimate` take a model, parameter
sets and a sensor. They return a decision table, its risk (worst-case error probability), and a
lower bound on the risk of every rule.
"""

from motewatch.minimax.classifier import Classifier, Hypothesis, classify
from motewatch.minimax.estimator import (
    Estimator,
    RiskCurve,
    SetEstimatorTable,
    estimate,
    risk_curve,
)
from motewatch.minimax.models import (
    Binomial,
    Cumulative,
    Exponential,
    Family,
    Histograms,
    Model,
    Normal,
    PathLoss,
    Poisson,
    Scipy,
)
from motewatch.minimax.observation import Sensor
from motewatch.minimax.sets import Interval, ParameterSet, Points, Region
from motewatch.minimax.table import Prior, Table, WorstCase
from motewatch.minimax.tabulated import Tabulated

__all__ = [
    "Binomial",
    "Classifier",
    "Cumulative",
    "Estimator",
    "Exponential",
    "Family",
    "Histograms",
    "Hypothesis",
    "Interval",
    "Model",
    "Normal",
    "ParameterSet",
    "PathLoss",
    "Points",
    "Poisson",
    "Prior",
    "Region",
    "RiskCurve",
    "Scipy",
    "Sensor",
    "SetEstimatorTable",
    "Table",
    "Tabulated",
    "WorstCase",
    "classify",
    "estimate",
    "risk_curve",
]
