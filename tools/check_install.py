"""Install motewatch outside the checkout in three ways, and check each installation.

python -m tools.check_install

The ways are the README's `run.py install`, started by the `python3` on the PATH; a wheel built
from the source distribution; and a git URL. The demo flashes a virtual board, so it passes only
if the firmware was installed too.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
SCRIPTS_DIRECTORY = Path("env", "Scripts" if os.name == "nt" else "bin")


def run_command(directory: Path, *command: str | Path) -> str:
    """Run `command` in `directory`, and return its standard output."""
    return subprocess.check_output(command, cwd=directory, text=True)


def check_installation(directory: Path, source_name: str) -> None:
    """Run the commands that need packaged data files, then uninstall motewatch."""
    scripts = directory / SCRIPTS_DIRECTORY
    motewatch = scripts / "motewatch"
    output = run_command(directory, motewatch, "demo")
    if "virtual board" not in output or "alarm (rise)" not in output:
        sys.exit(f"{source_name}: the demo raised no alarm on a virtual board:\n{output}")
    run_command(directory, motewatch, "examples")
    run_command(directory, motewatch, "design", "examples/tank_alarm.toml", "-o", "tank.json")
    run_command(directory, motewatch, "report", "tank.json")
    run_command(directory, scripts / "pip", "uninstall", "--quiet", "--yes", "motewatch")
    print(f"{source_name}: ok")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run_command(directory, "python3", ROOT / "run.py", "install", "env")
        check_installation(directory, "run.py install")
        run_command(directory, sys.executable, "-m", "build", "--outdir", directory, ROOT)
        pip = [directory / SCRIPTS_DIRECTORY / "pip", "--quiet", "--disable-pip-version-check"]
        for requirement in (str(next(directory.glob("*.whl"))), f"git+{ROOT.as_uri()}"):
            run_command(directory, *pip, "install", requirement)
            check_installation(directory, requirement)


if __name__ == "__main__":
    main()
