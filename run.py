"""Install motewatch in a virtual environment and run it. Any Python from 3.11 can start this.

python3 run.py demo               run this or any other motewatch command from .venv
python3 run.py test               run the tests in .venv, with any of pytest's arguments
python3 run.py dev                add the linters and other development tools to .venv
python3 run.py install DIRECTORY  create an environment that does not depend on this clone

Environments use the Python version in .python-version. If another version started this script,
that one is downloaded from conda-forge into the environment.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROJECT_ENVIRONMENT = ROOT / ".venv"
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
IS_WINDOWS = os.name == "nt"
VENV_PYTHON = "Scripts/python.exe" if IS_WINDOWS else "bin/python"
CONDA_PYTHON = "python.exe" if IS_WINDOWS else "bin/python"


def run_step(description: str, *command: "str | Path") -> None:
    """Run an installation command, and exit if it fails."""
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(f"run.py: could not {description} (exit status {status}); the cause is above")


def install_packages(environment: Path, *arguments: str) -> None:
    """Run `pip install` with `arguments` in a virtual environment."""
    pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    run_step(f"install {arguments[-1]}", environment / VENV_PYTHON, *pip, *arguments)


def has_required_python(environment: Path) -> bool:
    """Return True if `environment` has a working Python of PYTHON_VERSION, with pip."""
    script = "import pip, sysconfig; print(sysconfig.get_python_version())"
    try:
        result = subprocess.run([environment / VENV_PYTHON, "-c", script], capture_output=True)
    except OSError:
        return False
    return result.stdout.decode().strip() == PYTHON_VERSION


def create_environment(environment: Path) -> None:
    """Create a virtual environment of PYTHON_VERSION, replacing the directory's contents."""
    if f"{sys.version_info.major}.{sys.version_info.minor}" == PYTHON_VERSION:
        venv.create(environment, clear=True, with_pip=True, symlinks=not IS_WINDOWS)
        return
    print(f"Downloading Python {PYTHON_VERSION} from conda-forge.", file=sys.stderr)
    runtime = environment / "runtime"
    with tempfile.TemporaryDirectory() as directory:
        bootstrap = Path(directory)
        venv.create(bootstrap, with_pip=True, symlinks=not IS_WINDOWS)
        install_packages(bootstrap, "py-rattler")
        shutil.rmtree(environment, ignore_errors=True)
        installer = [bootstrap / VENV_PYTHON, ROOT / "tools" / "conda_install.py"]
        try:
            # python-gil excludes the free-threaded build, for which some wheels are missing.
            run_step("download Python", *installer, runtime, f"python-gil {PYTHON_VERSION}.*")
            run_step(f"create {environment}", runtime / CONDA_PYTHON, "-m", "venv", environment)
        except BaseException:
            shutil.rmtree(environment, ignore_errors=True)  # so that a retry finds it empty
            raise


def prepare_project_environment(extra: str) -> Path:
    """Install this clone, editable, with `extra` unless up to date; return the interpreter."""
    stamp_path = PROJECT_ENVIRONMENT / f"installed-{extra}"
    inputs = bytes(ROOT) + PYTHON_VERSION.encode() + (ROOT / "pyproject.toml").read_bytes()
    digest = hashlib.sha256(inputs).hexdigest()
    if not stamp_path.exists() or stamp_path.read_text() != digest:
        print(
            f"Installing into {PROJECT_ENVIRONMENT}; this takes a minute or two.", file=sys.stderr
        )
        if not has_required_python(PROJECT_ENVIRONMENT):
            create_environment(PROJECT_ENVIRONMENT)
        install_packages(PROJECT_ENVIRONMENT, "--editable", f".[{extra}]")
        stamp_path.write_text(digest)
    return PROJECT_ENVIRONMENT / VENV_PYTHON


def install_standalone(environment: Path) -> None:
    """Install or upgrade a copy of motewatch in the virtual environment at `environment`."""
    if not has_required_python(environment):
        if environment.exists() and (environment.is_file() or any(environment.iterdir())):
            sys.exit(
                f"run.py: DIRECTORY ({environment}) must be new, empty, or a virtual environment"
                f" of Python {PYTHON_VERSION}"
            )
        create_environment(environment)
    install_packages(environment, ".[simulate]")
    activate_script = (environment / VENV_PYTHON).with_name("activate")
    print(f"Installed. To activate it: {'' if IS_WINDOWS else 'source '}{activate_script}")


def main() -> int:
    if sys.version_info < (3, 11):
        sys.exit(f"run.py needs Python 3.11 or later, got {sys.version.split()[0]}")
    command, *arguments = sys.argv[1:] or ["--help"]
    if command == "install":
        if len(arguments) != 1 or arguments[0].startswith("-"):
            sys.exit("usage: python3 run.py install DIRECTORY")
        install_standalone(Path(arguments[0]).expanduser().resolve())
        return 0
    if command == "dev":
        prepare_project_environment("dev")
        return 0
    if command == "test":
        python = prepare_project_environment("test")
        return subprocess.call([python, "-m", "pytest", "-n", "auto", *arguments], cwd=ROOT)
    python = prepare_project_environment("simulate")
    return subprocess.call([python, "-m", "motewatch", command, *arguments])


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
