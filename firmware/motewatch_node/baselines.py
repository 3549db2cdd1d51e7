"""Where a node stores its baselines: outside the directory that `flash` replaces."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DIRECTORY = "motewatch"
_PREFIX = "design-"
_MAX_STALE_FILE_COUNT = 16


def attach_stores(detectors: "list[Any]", is_trial: bool) -> None:
    """Give each detector that learns a baseline its files, which are named after its hash.

    A trial of staged designs must store nothing, and must measure the load of the charts.
    """
    hashes: list[str] = []
    for detector in detectors:
        algorithm = detector.algorithm
        if is_trial:
            algorithm.is_learning = False
        elif algorithm.is_learning:
            copy_index = hashes.count(detector.hash)  # one design can run on two sensors
            path = "%s/%s%s-%d" % (_DIRECTORY, _PREFIX, detector.hash, copy_index)
            algorithm.attach_store(path, detector.hash)
            hashes.append(detector.hash)
    names = [name for name in os.listdir(_DIRECTORY) if name.startswith(_PREFIX)]
    stale_names = [name for name in names if name.split("-")[1] not in hashes]
    # A few are kept, so that a return to an earlier design finds its baseline.
    if len(stale_names) > _MAX_STALE_FILE_COUNT and not is_trial:
        for name in stale_names:
            os.remove(_DIRECTORY + "/" + name)
