"""Feature extractors, decision algorithms and formats, for CPython and MicroPython alike."""

import sys

from motewatch_core import native
from motewatch_core.viper import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_core.library import SampleDetector

_MAX_DEFERRAL_RATE_HZ = const(500)  # a faster signal needs `update_block`, so save the memory


def load_detector(source: "Any", capacity: int = 32) -> "SampleDetector":
    """Return a detector, in its initial state, for the output of `export --format library`.

    Args:
        source: the path of NAME.bin, or its contents. A `--learn` design stores its baseline
            beside the path; with contents, only `save_state` keeps it.
        capacity: the samples that `update_block` processes in one pass. More is faster, and takes
            more memory. It changes no decision.

    Raises:
        OSError: the file cannot be read.
        image.ImageError: the file is damaged, of another version, or holds several designs.
    """
    detector: SampleDetector = native.call_with_setup_code(
        lambda: _build_detector(source, capacity)
    )
    return detector


def _build_detector(source: "Any", capacity: int) -> "SampleDetector":
    from motewatch_core.library import SampleDetector  # which the firmware does not need

    path = None
    if not isinstance(source, (bytes, bytearray)):
        with open(path := source, "rb") as file:
            source = file.read()
    is_image_imported = "motewatch_core.image" in sys.modules
    image = native.import_module("image")
    configs = image.unpack(source).get("programs", ())
    if len(configs) != 1:
        raise image.ImageError("the image must hold 1 design, got %d" % len(configs))
    if not is_image_imported:
        native.unload_module("image")
    config, detector_class = configs[0], SampleDetector
    is_feature_alarm = config["step"]["class"] == "FeatureAlarm" and not config["front_end"]
    if is_feature_alarm and (config["rate_hz"] or 0) <= _MAX_DEFERRAL_RATE_HZ:
        detector_class = native.import_module("deferral").DeferringDetector
    detector = detector_class(config, capacity)
    if path and "baseline" in config["step"]:
        detector.algorithm.attach_store(path, detector.hash)  # type: ignore[attr-defined]
    return detector
