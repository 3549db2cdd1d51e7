"""Run scripts on MicroPython's unix and WebAssembly ports."""

import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from motewatch.boards.firmware import read_firmware_sources
from motewatch.boards.virtual.interpreter import find_micropython
from tools.harness.packages import install_npm_package

WASM_PACKAGE = "@micropython/micropython-webassembly-pyscript"
WASM_VERSION = "1.29.0-6"
TIMEOUT_S = 120

type FileContents = Mapping[str, bytes | str]


@dataclass(frozen=True)
class Interpreter:
    """A MicroPython port, as the command line that precedes a script's path."""

    command: tuple[str | Path, ...]

    def run(
        self, script: str, files: FileContents | None = None, base: FileContents | None = None
    ) -> str:
        """Return the output of `script`, run in a directory that holds `base` and `files`.

        Both map paths to contents; `base` defaults to the source of the core and the firmware.
        On WebAssembly, each "#---" line returns to JavaScript, where that port collects garbage.
        """
        files = {
            **(read_firmware_sources() if base is None else base),
            **(files or {}),
            "script.py": script,
        }
        with tempfile.TemporaryDirectory() as directory:
            for name, content in files.items():
                path = Path(directory, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode() if isinstance(content, str) else content)
            result = subprocess.run(
                [*self.command, "script.py"],
                cwd=directory,
                input="",
                capture_output=True,
                text=True,
                timeout=TIMEOUT_S,
            )
        assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
        return result.stdout


def load_unix_port() -> Interpreter:
    """Return the unix port, installing it on first use."""
    return Interpreter((find_micropython(), "-X", "heapsize=16M"))


def load_wasm_port() -> Interpreter:
    """Return the WebAssembly port under Node.js, installing it on first use."""
    loader_path = install_npm_package(WASM_PACKAGE, WASM_VERSION) / "micropython.mjs"
    return Interpreter(("node", Path(__file__).with_name("wasm.mjs"), loader_path))
