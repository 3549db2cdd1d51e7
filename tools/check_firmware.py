"""Type-check the code that runs on boards against the RP2 and ESP32 stubs.

python -m tools.check_firmware
"""

import subprocess
import sys
from pathlib import Path

from tools.harness.packages import install_python_package

ROOT = Path(__file__).parents[1]
PORTS = ("rp2", "esp32")
STUBS_VERSION = "1.29"
SOURCES = ("shared/motewatch_core", "firmware/motewatch_node", "host/motewatch/examples")

MYPY_CONFIG = """
[mypy]
strict = True
mypy_path = {stubs_directory}
custom_typeshed_dir = {stubs_directory}
no_site_packages = True
follow_imports = silent
follow_imports_for_stubs = True
cache_dir = {cache_directory}
"""


def check_types(port: str) -> int:
    """Run mypy with the stubs of `port`, and return its exit status."""
    # Each port's stubs need their own directory, because their modules have the same names.
    stubs_directory = install_python_package(f"micropython-{port}-stubs", STUBS_VERSION)
    cache_directory = ROOT / ".mypy_cache" / port
    cache_directory.mkdir(parents=True, exist_ok=True)
    config_path = cache_directory / "mypy.ini"
    config = MYPY_CONFIG.format(stubs_directory=stubs_directory, cache_directory=cache_directory)
    config_path.write_text(config, encoding="utf-8")
    print(f"{port}: ", end="", flush=True)
    command = [sys.executable, "-m", "mypy", "--config-file", str(config_path), *SOURCES]
    return subprocess.run(command, cwd=ROOT, check=False).returncode


if __name__ == "__main__":
    sys.exit(max(check_types(port) for port in PORTS))
