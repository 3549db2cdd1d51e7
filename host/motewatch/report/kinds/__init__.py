"""Report builders. The module named after each kind of design defines a `Report` class.

An alarm from recordings has its own, in `feature_alarm`.
"""

from importlib import import_module

from motewatch.report.builder import Story
from motewatch.rules.feature_alarm import FeatureAlarmRule
from motewatch.schema.design import Design


def create_builder(design: Design) -> Story:
    """Return the report builder for the kind of `design`."""
    name = "feature_alarm" if isinstance(design.rule, FeatureAlarmRule) else design.kind
    builder: Story = import_module(f"{__name__}.{name}").Report(design)
    return builder
