"""Statistical estimators on plain arrays."""
