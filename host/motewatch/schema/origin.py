"""The spec that a design from logs was made from, which `design --from` solves again."""

from pathlib import Path
from typing import Any

from motewatch.common.documents import Model, RelativePath
from motewatch.common.files import make_relative_path

# The table and key of a spec that list the logs of each role.
LOG_KEYS = {
    "normal": ("normal", "recordings"),
    "fault": ("fault", "recordings"),
    "labelled": ("logs", "labelled"),
}


class Origin(Model):
    """The inputs of a design. They are outside its checksum, so a user may correct a path.

    Attributes:
        settings: The spec's tables, without the logs and the sensor's pin or files.
        normal, fault, labelled: The logs.
        earlier_hashes: The designs that this one was derived from by review.
        reviewed_alarms: The alarms that it learned from, as "NODE/BOOT/SEQUENCE".
    """

    settings: dict[str, dict[str, Any]]
    normal: tuple[RelativePath, ...] = ()
    fault: tuple[RelativePath, ...] = ()
    labelled: tuple[RelativePath, ...] = ()
    earlier_hashes: tuple[str, ...] = ()
    reviewed_alarms: tuple[str, ...] = ()

    def get_logs(self, role: str) -> tuple[Path, ...]:
        logs: tuple[Path, ...] = getattr(self, role)
        return logs

    def dump_relative(self, directory: Path) -> dict[str, Any]:
        """Return JSON data whose paths are relative to `directory`."""
        return self.model_dump() | {
            role: [make_relative_path(path, directory) for path in self.get_logs(role)]
            for role in LOG_KEYS
        }
