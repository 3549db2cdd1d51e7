"""Self-contained HTML reports on designs and stores.

`page` fills the template, `kinds` has one builder for each kind of design, `replay_summary` replays
logs, and `plotting` renders matplotlib figures as SVG. The `fleet_*` modules report on a store.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from motewatch.report.page import render

__all__ = ["render"]


def __getattr__(name: str) -> object:
    """Import `render` on first use: it loads matplotlib, which a store's report does not need."""
    if name != "render":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from motewatch.report.page import render

    return render
