"""Chooses between polling and block reads for each sampler of an image."""

from micropython import const

from motewatch_node.sampler import Sampler
from motewatch_node.sensors import is_block_sensor

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from motewatch_core.detector import Detector


def get_block_length(settings: "dict[str, Any]") -> int:
    """Return the most rows that this entry of `samplers` feeds to a detector at a time."""
    sensor = settings["sensor"]
    block_length: int = (sensor["driver"] if is_block_sensor(sensor) else settings)["block"]
    return block_length


def create_samplers(
    all_settings: "list[dict[str, Any]]",
    detectors: "list[Detector]",
    report_error: "Callable[[BaseException], None]",
) -> "list[Any]":
    """Return the samplers for an image's `samplers`."""
    samplers: list[Any] = []
    for settings in all_settings:
        if not is_block_sensor(settings["sensor"]):
            samplers.append(Sampler(settings, detectors, report_error))
        elif settings["block_taps"]:  # with DMA, one sampler serves the designs of every pin
            from motewatch_node.block_sampler import BlockSampler

            samplers.append(BlockSampler(settings, detectors, report_error))
    return samplers
