"""Each Wi-Fi node's key, in a file of the user's configuration directory that only they read."""

import os
import re
import secrets
import tempfile
from pathlib import Path

from platformdirs import user_config_path
from pydantic import BaseModel, Field, ValidationError

from motewatch.common.errors import InputError

NODE_ID_PATTERN = re.compile(r"[\w-]{1,64}", re.ASCII)


class MissingKeyError(InputError):
    """This user has no usable key file for a node."""


class NodeKey(BaseModel, frozen=True):
    """A key file. It also holds the facts about the node that an update over the air needs."""

    key: str = Field(default_factory=secrets.token_hex, pattern="^[0-9a-f]{64}$", repr=False)
    chip: str = ""  # from `sys.implementation._machine`
    firmware_version: str = ""
    sensor_files: dict[str, str] = {}  # digests, by path on the board
    design_names: tuple[str, ...] = ()
    discovery_prefix: str = ""
    sleep_mode: str = ""  # empty if the node does not sleep
    check_in_interval_s: int = 0


def get_key_path(node_id: str) -> Path:
    if not NODE_ID_PATTERN.fullmatch(node_id):
        raise MissingKeyError(f"a node id has 1 to 64 letters, digits, _ or -, got {node_id!r}")
    return user_config_path("motewatch", appauthor=False) / "node_keys" / f"{node_id}.json"


def load_node_key(node_id: str) -> NodeKey:
    """Read the key file of `node_id`, or raise MissingKeyError."""
    path = get_key_path(node_id)
    try:
        node_key = NodeKey.model_validate_json(path.read_bytes())
        if "key" in node_key.model_fields_set:
            return node_key
        reason = "it holds no key"
    except OSError as error:
        reason = str(error.strerror)
    except ValidationError:  # its message would quote the key
        reason = "the file is damaged"
    raise MissingKeyError(
        f"node {node_id} has no key in {path} ({reason}): copy that file from the user who ran"
        " `flash --wifi`, or flash the board again"
    )


def save_node_key(node_id: str, node_key: NodeKey) -> None:
    """Replace the key file atomically and durably: the only other copy is on the board."""
    path = get_key_path(node_id)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:  # mode 0600
            file.write(node_key.model_dump_json(ensure_ascii=True))
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(path)
    except OSError as error:
        raise InputError(f"{path}: the node's key cannot be saved: {error.strerror}") from None
