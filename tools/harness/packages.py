"""Packages that the rigs need outside the project's environment, each installed once."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from motewatch.boards.virtual.interpreter import ProgramUnavailableError, install_cached


def run_command(*command: str | Path, **options: Any) -> str:
    """Return the output of `command`, or raise ProgramUnavailableError with the end of its log."""
    if not shutil.which(command[0]):
        raise ProgramUnavailableError(f"{command[0]} is not on the PATH")
    result = subprocess.run(command, capture_output=True, text=True, **options)
    if result.returncode:
        log = (result.stdout + result.stderr)[-3000:]
        raise ProgramUnavailableError(
            f"{command[0]} exited with status {result.returncode}:\n{log}"
        )
    return result.stdout


def install_npm_package(name: str, version: str) -> Path:
    """Return the directory of an npm package, which is installed in the user's cache."""

    def install_package(directory: Path) -> None:
        options = ("--no-package-lock", "--ignore-scripts", "--prefix", directory)
        run_command("npm", "install", *options, f"{name}@{version}")

    return (
        install_cached(f"npm-{Path(name).name}-{version}", install_package) / "node_modules" / name
    )


def install_python_package(name: str, version: str, *pip_options: str) -> Path:
    """Return a directory of the user's cache that holds release `version`.* of a package."""

    def install_package(directory: Path) -> None:
        options = ("--upgrade", "--target", directory, *pip_options)
        run_command(sys.executable, "-m", "pip", "install", *options, f"{name}=={version}.*")

    return install_cached(f"{name}-{version}", install_package)
