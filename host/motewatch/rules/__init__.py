"""Decision rules: verification of their certificates with no solver, and their core settings.

To add a rule type, subclass `motewatch.schema.design.Rule` and list the class in RULE_TYPES.
"""

from pkgutil import resolve_name
from typing import Any

from motewatch.common.documents import select_option, validate_document
from motewatch.common.errors import prefix_errors
from motewatch.schema.design import Rule

# The classes of each kind, by the rule's `type` key; a rule without that key has type "default".
# They are imported on first use, because look-up rules need SciPy.
RULE_TYPES = {
    "test": {
        "default": "motewatch.rules.window_test:WindowTestRule",
        "recorded": "motewatch.rules.recorded_window:RecordedTestRule",
    },
    "alarm": {
        "default": "motewatch.rules.change_detection:AlarmRule",
        "features": "motewatch.rules.feature_alarm:FeatureAlarmRule",
    },
    "monitor": {
        "default": "motewatch.rules.change_detection:MonitorRule",
        "mixture": "motewatch.rules.mixture_monitor:MixtureMonitorRule",
    },
    "classifier": {
        "default": "motewatch.rules.classifier:ClassifierRule",
        "features": "motewatch.rules.feature_classifier:FeatureClassifierRule",
    },
    "estimator": {
        "default": "motewatch.rules.estimator:EstimatorRule",
        "position": "motewatch.rules.position:PositionRule",
    },
}


def parse_rule(kind: object, data: Any) -> Rule:
    """Validate the `rule` object of a design file of the given `kind`, or raise InputError."""
    class_names = select_option("kind", kind, RULE_TYPES)
    with prefix_errors("rule"):
        type_name = data.get("type", "default") if isinstance(data, dict) else "default"
        rule_class: type[Rule] = resolve_name(select_option("type", type_name, class_names))
        return validate_document(rule_class, data)
