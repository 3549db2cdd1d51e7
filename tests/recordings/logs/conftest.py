import pytest

from motewatch.recordings.logs import LogOptions, read_log


@pytest.fixture
def read_content(tmp_path):
    """Reads text or bytes as a log. Keywords other than `label` are LogOptions."""

    def run(content, *columns, label=None, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(path, columns, label=label, options=LogOptions(**options))

    return run
