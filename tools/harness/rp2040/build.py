"""Build MicroPython's rp2 port for the Raspberry Pi Pico from Debian's source packages.

    python -m tools.harness.rp2040.build [VERSION ...]

Sources and builds are kept in the user's cache directory.
"""

import os
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import mpy_cross

from motewatch.boards.virtual.interpreter import ProgramUnavailableError, install_cached
from tools.harness.packages import run_command

MICROPYTHON_VERSIONS = ("1.25.0", "1.26.1")
_LIBRARY_VERSIONS = {"pico-sdk": "2.1.1", "tinyusb": "0.18.0"}
_DEBIAN_SUITES = ("trixie", "sid")
_DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_REQUIRED_PROGRAMS = ("apt-get", "arm-none-eabi-gcc", "cmake", "make")


def build_firmware(version: str) -> Path:
    """Return the flash image of MicroPython `version`, building it on first use.

    Raises:
        ProgramUnavailableError: a build tool or a source package is missing.
    """

    def build_into(output_directory: Path) -> None:
        if missing := [name for name in _REQUIRED_PROGRAMS if not shutil.which(name)]:
            raise ProgramUnavailableError(f"building the rp2 port requires {', '.join(missing)}")
        with tempfile.TemporaryDirectory() as temporary_directory:
            source_directory = Path(temporary_directory, "micropython")
            _extract_source("micropython", version, source_directory)
            for name, library_version in _LIBRARY_VERSIONS.items():
                _extract_source(name, library_version, source_directory / "lib" / name)
            _remove_optional_dependencies(source_directory)
            build_directory = _compile_port(source_directory / "ports" / "rp2")
            for name in ("firmware.bin", "firmware.elf"):  # the ELF file is for addr2line
                shutil.copy(build_directory / name, output_directory)

    return install_cached(f"micropython-rp2-{version}", build_into) / "firmware.bin"


def _get_apt_options(state_directory: Path) -> list[str]:
    """Return the options that keep apt away from the system's sources, lists and cache."""
    paths = {
        "Etc::SourceList": "sources.list",
        "Etc::SourceParts": "sources.list.d",
        "State::Lists": "lists",
        "Cache": "cache",
    }
    return [f"-oDir::{key}={state_directory / name}" for key, name in paths.items()]


def _update_source_index(state_directory: Path) -> None:
    """Download the index of source packages from the Debian mirror that this machine uses."""
    mirrors = run_command(
        "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"
    ).split()
    if not mirrors:
        raise ProgramUnavailableError("apt lists no Debian mirror; on Debian, run apt-get update")
    for name in ("sources.list.d", "lists/partial", "cache/archives/partial"):
        (state_directory / name).mkdir(parents=True, exist_ok=True)
    (state_directory / "sources.list").write_text(
        "".join(
            f"deb-src [signed-by={_DEBIAN_KEYRING}] {mirrors[0]} {suite} main\n"
            for suite in _DEBIAN_SUITES
        )
    )
    run_command("apt-get", *_get_apt_options(state_directory), "update", "--error-on=any")


def _extract_source(package: str, version: str, target_directory: Path) -> None:
    """Extract the upstream archive of a Debian source package, without Debian's patches."""

    def download_source(output_directory: Path) -> None:
        options = _get_apt_options(install_cached("debian-source-index", _update_source_index))
        records = run_command("apt-cache", *options, "showsrc", "--only-source", package)
        match = re.search(rf"^Version: ({re.escape(version)}[+-].*)", records, re.MULTILINE)
        if not match:
            raise ProgramUnavailableError(
                f"Debian {_DEBIAN_SUITES} has no source of {package} {version}"
            )
        request = f"{package}={match[1]}"
        run_command("apt-get", *options, "source", "--tar-only", request, cwd=output_directory)

    (archive_path,) = install_cached(f"{package}-source-{version}", download_source).glob(
        "*.orig.tar.*"
    )

    def strip_top_directory(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        return tarfile.tar_filter(member.replace(name=member.name.partition("/")[2]), path)

    with tarfile.open(archive_path) as archive:
        archive.extractall(target_directory, filter=strip_top_directory)


def _remove_optional_dependencies(source_directory: Path) -> None:
    """Configure the port without mbedtls and micropython-lib, which Debian's archive omits."""
    port_directory = source_directory / "ports" / "rp2"
    for name, pattern in (
        ("CMakeLists.txt", r"(?i).*mbedtls.*"),
        ("mpconfigport.h", r"#define MICROPY_(SSL_MBEDTLS|PY_HASHLIB_SHA1|PY_CRYPTOLIB) .*"),
    ):
        path = port_directory / name
        path.write_text(re.sub(pattern, "", path.read_text()))
    (port_directory / "boards" / "manifest.py").write_text('freeze("$(PORT_DIR)/modules")\n')
    (source_directory / "lib" / "micropython-lib" / "README.md").touch()


def _compile_port(port_directory: Path) -> Path:
    """Run CMake on the rp2 port, and return the build directory."""
    build_directory = port_directory / "build"
    environment = os.environ | {"MICROPY_MPYCROSS": str(mpy_cross.mpy_cross)}
    definitions = ["-DMICROPY_BOARD=RPI_PICO", "-DPICO_NO_PICOTOOL=1", "-DPICO_BUILD_DOCS=0"]
    run_command("cmake", "-S", port_directory, "-B", build_directory, *definitions, env=environment)
    job_count = str(os.process_cpu_count())
    run_command("cmake", "--build", build_directory, "--parallel", job_count, env=environment)
    return build_directory


if __name__ == "__main__":
    for requested_version in sys.argv[1:] or MICROPYTHON_VERSIONS:
        print(build_firmware(requested_version))
