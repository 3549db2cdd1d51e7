"""A parametric model of the readings as a document stores it: a family name and its keys."""

from collections.abc import Mapping
from dataclasses import MISSING, asdict, fields
from functools import cache
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, create_model

from motewatch import minimax
from motewatch.common.documents import Model, select_option, validate_document

FAMILIES: dict[str, type[minimax.Model]] = {
    "normal": minimax.Normal,
    "binomial": minimax.Binomial,
    "poisson": minimax.Poisson,
    "exponential": minimax.Exponential,
    "path_loss": minimax.PathLoss,
    "histograms": minimax.Histograms,
    "scipy": minimax.Scipy,
    "tabulated": minimax.Tabulated,
}
FAMILY_NAMES = {family: name for name, family in FAMILIES.items()}


def parse_model(value: object) -> minimax.Model:
    """Return the model that a [model] table specifies. A `minimax.Model` is returned unchanged."""
    if isinstance(value, minimax.Model):
        return value
    keys = dict(value) if isinstance(value, Mapping) else {}
    family = select_option("family", keys.pop("family", None), FAMILIES)
    return family(**dict(validate_document(_build_validator(FAMILY_NAMES[family]), keys)))


def serialize_model(model: minimax.Model) -> dict[str, Any]:
    """Return the [model] table of a model from FAMILIES."""
    return {"family": FAMILY_NAMES[type(model)]} | asdict(model)


ModelRecord = Annotated[
    minimax.Model, PlainValidator(parse_model), PlainSerializer(serialize_model)
]


@cache
def _build_validator(family_name: str) -> type[Model]:
    definitions: dict[str, Any] = {
        field.name: (field.type, ... if field.default is MISSING else field.default)
        for field in fields(FAMILIES[family_name])
    }
    return create_model(family_name, __base__=Model, **definitions)
