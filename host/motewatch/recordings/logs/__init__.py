"""Read sensor logs from text, JSON, spreadsheet and array files.

`text_format`, `json_format` and `binary_formats` open a file as a `Table`. For text, `layout`,
`header` and `pairs` describe a sample of its lines, and `rows` parses them all. `selection`
resolves column names, `series` separates the series of a table, `channels` makes each a `Log`,
`sample_rate` classifies their timing, and `alignment` joins them.
"""

from motewatch.recordings.logs.columns import ColumnNotFoundError
from motewatch.recordings.logs.log import Labels, Log
from motewatch.recordings.logs.reading import read_log, read_logs, read_series
from motewatch.schema.log_options import LogOptions

__all__ = [
    "ColumnNotFoundError",
    "Labels",
    "Log",
    "LogOptions",
    "read_log",
    "read_logs",
    "read_series",
]
