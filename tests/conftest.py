import json
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

# Tests run in parallel, so limit each process to one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

from motewatch.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.runtimes.plugin"]

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"
USER_VARIABLES = [name for name in os.environ if re.match("MOTEWATCH_(?!TEST_)", name)]


@pytest.fixture(scope="session")
def shared():
    """The directory of public recordings and reference specs beside the checkout."""
    if not (SHARED_DIRECTORY / "data").is_dir():
        pytest.skip("the recordings in ../shared are not beside this checkout")
    return SHARED_DIRECTORY


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path_factory, monkeypatch):
    """Hide the user's event store, node keys, port and passwords from every test."""
    # `mktemp` lists all earlier directories, which takes quadratic time over the suite.
    data_directory = Path(tempfile.mkdtemp(prefix="data-", dir=tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("XDG_DATA_HOME", str(data_directory))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(data_directory / "config"))
    for name in USER_VARIABLES:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session", autouse=True)
def isolate_verification_cache(tmp_path_factory):
    """Make each run check its designs' simulations, whatever an earlier run has recorded."""
    directory = tmp_path_factory.mktemp("verified")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("motewatch.rules.verification_cache.user_cache_path", directory.joinpath)
        yield


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def motewatch(capsys):
    """A function that runs a command in this process and returns its Result."""

    def run_command(*args):
        try:
            status = main([str(arg) for arg in args])
        except SystemExit as exit_request:
            status = exit_request.code
        return Result(status, *capsys.readouterr())

    return run_command
