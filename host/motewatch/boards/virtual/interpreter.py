"""Finding or installing MicroPython's unix port, and other conda-forge programs."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_cache_path

from motewatch.common.errors import InputError

VERSION = "1.29"
FETCH_TIMEOUT_S = 300
# Debian's older builds lack some of these features, which the virtual board requires.
_FEATURE_CHECK = "import vfs, select, binascii; vfs.VfsLfs2; binascii.crc32"


class ProgramUnavailableError(InputError):
    """A required program is not installed and cannot be fetched."""


def find_micropython(log_message: Callable[[str], None] = lambda message: None) -> Path:
    """Return the `micropython` on the PATH, or else conda-forge's, which is fetched once."""
    if os.name != "posix":
        raise ProgramUnavailableError("the virtual board needs Linux or macOS; on Windows, use WSL")
    if executable := shutil.which("micropython"):
        if (
            subprocess.run(
                [executable, "-c", _FEATURE_CHECK], capture_output=True, check=False
            ).returncode
            == 0
        ):
            return Path(executable)
        log_message(f"{executable} is too old, or was built without littlefs")
    executable_path = get_conda_prefix("micropython", VERSION, log_message) / "bin" / "micropython"
    log_message(
        f"using MicroPython {VERSION} from conda-forge, kept in {executable_path.parents[1]}"
    )
    return executable_path


def get_conda_prefix(
    name: str, version: str, log_message: Callable[[str], None] = lambda message: None
) -> Path:
    """Install a conda-forge package in the user's cache if necessary; return its prefix."""

    def install_package(directory: Path) -> None:
        if find_spec("rattler") is None:
            raise ProgramUnavailableError(
                f"{name} is not on the PATH: install it, or install motewatch with its"
                " [simulate] extra, which fetches it from conda-forge"
            )
        log_message(f"fetching {name} {version} from conda-forge")
        try:
            asyncio.run(
                asyncio.wait_for(
                    _install_conda_package(f"{name} {version}.*", directory), FETCH_TIMEOUT_S
                )
            )
        except Exception as error:  # rattler's errors have no common base
            raise ProgramUnavailableError(
                f"{name} could not be fetched from conda-forge: {error}"
            ) from None

    return install_cached(f"{name}-{version}", install_package)


def install_cached(name: str, install: Callable[[Path], None]) -> Path:
    """Return the cache directory `name`, which `install` fills once across all processes."""
    directory = user_cache_path("motewatch") / name
    marker_path = directory / ".complete"
    if not marker_path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        with _lock_file(directory.with_name(f"{name}.lock")):
            if not marker_path.exists():
                install(directory)
                marker_path.touch()
    return directory


@contextmanager
def _lock_file(path: Path) -> Iterator[None]:
    if os.name != "posix":
        raise ProgramUnavailableError("fetching runtimes needs Linux or macOS")
    import fcntl

    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


async def _install_conda_package(spec: str, directory: Path) -> None:
    import rattler

    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=virtual_packages)
    await rattler.install(records, directory, show_progress=False)
