"""An operator's requests: relearn the baseline, and replace the designs.

A request is `ID VERB ARGUMENT...\\nDATA`, and its reply is `ID ok` or `ID` and an error message.
Only two data files can be written, and nothing that is received is executed.
"""

import gc
import os
from binascii import hexlify
from hashlib import sha256

import machine
from micropython import const

from motewatch_core import image
from motewatch_core.detector import Detector
from motewatch_node.wifi_services import ticks_diff, ticks_ms

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from motewatch_node.wifi_channel import SignedChannel

_UPLOAD_NAMES = {b"image": "/image.new", b"announcements": "/announcements.new"}
_ANNOUNCEMENTS_PREFIX = "announcements_"
_DRAIN_TIMEOUT_MS = const(5000)
_RESET_DELAY_MS = const(500)  # for the reply to leave
_MAX_REPLY_BYTES = const(200)


def get_announcements_path(directory: str, image_name: str = "/image.bin") -> str:
    """Return the path of an image's announcements. It holds the image's CRC-32.

    So the one rename that replaces the image also selects the new announcements.
    """
    with open(directory + image_name, "rb") as file:
        file.seek(-4, 2)
        return "%s/%s%s" % (directory, _ANNOUNCEMENTS_PREFIX, hexlify(file.read()).decode())


def complete_interrupted_update(directory: str) -> None:
    """Finish a rename that lost power on FAT, which deletes the target first."""
    names = os.listdir(directory)
    if "image.bin" not in names and "image.new" in names:
        os.rename(directory + "/image.new", directory + "/image.bin")


def _compute_digest(path: str) -> bytes:
    hasher = sha256()
    with open(path, "rb") as file:
        while chunk := file.read(512):
            hasher.update(chunk)
    return hexlify(hasher.digest())


class ControlServer:
    """Executes the requests on `channel`. Any other message gets the last reply again.

    `protocol` is the WifiProtocol that owns this server.
    """

    def __init__(self, protocol: "Any", channel: "SignedChannel") -> None:
        self.protocol, self.channel = protocol, channel
        self.reply = self.request_id = b""
        self.is_reply_due = self.is_installed = False
        self.digests: list[bytes] = []  # of the update that is being committed
        self.paused_samplers: list[Any] = []
        self.stored_number = 0  # when the commit began
        self.start_ticks = ticks_ms()

    def receive_message(self, message: memoryview) -> None:
        if self.digests:  # the reply follows when the commit ends
            return
        self.is_reply_due = True
        body = self.channel.verify_message(message)
        if body is None:
            return
        try:
            line, data = bytes(body).split(b"\n", 1)
            request_id, verb, *arguments = line.split()
            if request_id != self.request_id:  # otherwise it was signed again
                self.request_id = request_id
                self._execute_request(verb, arguments, data)
        except Exception as error:
            self._set_reply(error)

    def send_pending(self) -> bool:
        """Publish a reply to a writable client. Return True if it did."""
        if not self.is_reply_due:
            return False
        self.is_reply_due = False
        header = self.channel.build_header(self.reply)
        self.protocol.client.publish_message(self.channel.output_topic, False, header, self.reply)
        return True

    def continue_commit(self) -> None:
        """Install the update once every event is delivered, because the restart empties RAM."""
        protocol, elapsed_ms = self.protocol, ticks_diff(ticks_ms(), self.start_ticks)
        if self.is_installed:
            # The block that was in progress at the commit may have added an entry.
            delay_ms = _DRAIN_TIMEOUT_MS if protocol.has_undelivered_entries() else _RESET_DELAY_MS
            if elapsed_ms > delay_ms:
                machine.reset()
            return
        # Sampling pauses so that the outbox can empty, but only if a collector is emptying it.
        node, outbox = protocol.node, protocol.outbox
        is_waiting = protocol.has_collector and outbox and outbox.count
        if node.samplers and not (is_waiting and self._get_stored_number() == self.stored_number):
            self.paused_samplers, node.samplers = node.samplers, []
        try:
            if protocol.has_undelivered_entries():
                if elapsed_ms < _DRAIN_TIMEOUT_MS:
                    return
                raise OSError("it has events that its collector has not stored")
            self._verify_upload()
            self._install_upload()
        except Exception as error:
            node.samplers = node.samplers or self.paused_samplers
            self.paused_samplers, self.digests = [], []
            self._set_reply(error)
        else:
            self.is_installed, self.start_ticks = True, ticks_ms()
            self._set_reply(None)

    def _get_stored_number(self) -> int:
        outbox = self.protocol.outbox
        return outbox.number[outbox.head] if outbox else 0

    def _set_reply(self, error: "Exception | None") -> None:
        text = "ok" if error is None else str(error) or type(error).__name__
        self.reply = self.request_id + b" " + text.encode()[:_MAX_REPLY_BYTES]
        self.is_reply_due = True

    def _execute_request(self, verb: bytes, arguments: "list[bytes]", data: bytes) -> None:
        if verb == b"write":
            name, offset = arguments
            path = self.protocol.directory + _UPLOAD_NAMES[name]
            with open(path, "ab" if int(offset) else "wb") as file:
                file.write(data)
        elif verb == b"commit" and "image.new" in os.listdir(self.protocol.directory):
            image_digest, announcements_digest = arguments
            self.stored_number = self._get_stored_number()
            self.digests = [image_digest, announcements_digest]
            self.start_ticks, self.is_reply_due = ticks_ms(), False
            return
        elif verb in (b"confirm", b"commit"):  # a commit is repeated if its reply was lost
            if _compute_digest(self.protocol.directory + "/image.bin") != arguments[0]:
                raise OSError("it has another image")
            if not self.protocol.detectors:
                raise OSError("its designs did not start: " + self.protocol.error.decode())
        elif verb != b"relearn":
            raise ValueError("its firmware does not know this request")
        elif not self.protocol.relearn_baselines():
            raise ValueError("none of its designs learns a baseline")
        self._set_reply(None)

    def _verify_upload(self) -> None:
        directory = self.protocol.directory
        for index, name in enumerate((b"image", b"announcements")):
            if _compute_digest(directory + _UPLOAD_NAMES[name]) != self.digests[index]:
                raise OSError("the upload failed its checksum")
        gc.collect()
        with open(directory + "/image.new", "rb") as file:
            contents = image.unpack(file.read())
        capacity = 1
        for settings in contents["samplers"]:
            capacity = max(capacity, settings["block"])
            module_name = settings["sensor"].get("module")
            if module_name and module_name not in self.protocol.settings["sensor_modules"]:
                raise ValueError("it has no sensor file %s" % module_name)
        # This fails if the firmware lacks an algorithm, or the heap lacks the space.
        _ = [Detector(config, print, capacity) for config in contents["programs"]]

    def _install_upload(self) -> None:
        directory = self.protocol.directory
        current_path = get_announcements_path(directory)
        for name in os.listdir(directory):
            if name.startswith(_ANNOUNCEMENTS_PREFIX) and not current_path.endswith(name):
                os.remove(directory + "/" + name)
        os.rename(directory + "/announcements.new", get_announcements_path(directory, "/image.new"))
        os.rename(directory + "/image.new", directory + "/image.bin")
