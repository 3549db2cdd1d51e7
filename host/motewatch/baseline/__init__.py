"""Designing an alarm whose nodes each learn their own baseline; see docs/baseline.md."""
