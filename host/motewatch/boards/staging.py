"""Copying files to the board's staging directory, from which it never boots."""

import math
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from motewatch.boards import firmware
from motewatch.boards.firmware import Files, compute_digest
from motewatch.boards.repl import BoardError, Repl
from motewatch.common.errors import InputError
from motewatch.common.progress import Progress

STAGING_DIRECTORY = "motewatch/new"
CHUNK_BYTES = 3072
RESERVED_BLOCK_COUNT = 12  # for directories, main.py and its backup


class BoardMemoryError(InputError):
    """The designs do not fit the board's heap."""

    def __init__(self, detail: str) -> None:
        super().__init__(
            f"the designs are too large for the board's memory ({detail}): flash fewer, or design"
            " with a lower goal.max_table_bytes"
        )


@contextmanager
def stage_files(repl: Repl, extra_files: Files, progress: Progress) -> Iterator[None]:
    """Copy the firmware and `extra_files` onto the REPL's import path; remove them on exit."""
    # Frequent collections keep live objects together, which leaves a large piece for buffers.
    repl.run_code("import gc; gc.collect(); gc.threshold(gc.mem_free() // 16)")
    repl.run_code(firmware.read_script("installer"))
    repl.run_code("remove_stale_files()")
    mpy_version, free_heap_bytes, block_bytes, free_block_count = repl.evaluate_expression(
        "get_board_resources()"
    )
    files = firmware.merge_files(firmware.build_firmware_files(mpy_version), extra_files)
    sizes = [len(content) for content in files.values()]
    block_count = RESERVED_BLOCK_COUNT + sum(math.ceil(size / block_bytes) for size in sizes)
    if block_count > free_block_count:
        raise InputError(
            f"the files need {block_count * block_bytes >> 10} KiB of the board's flash, which has"
            f" {free_block_count * block_bytes >> 10} KiB free: delete some of its files"
        )
    # The image and its tables are in memory together while it is unpacked.
    if (heap_bytes := 2 * len(extra_files.get("image.bin", b""))) > free_heap_bytes:
        raise BoardMemoryError(
            f"they need over {heap_bytes >> 10} KiB, and {free_heap_bytes >> 10} KiB is free"
        )
    try:
        for index, (name, content) in enumerate(files.items()):
            progress("copying files", sum(sizes[:index]) / sum(sizes))
            if not repl.evaluate_expression(
                f"reuse_installed_file({name!r}, {compute_digest(content)!r})"
            ):
                upload_file(repl, f"{STAGING_DIRECTORY}/{name}", content)
        repl.run_code(f"sys.path.insert(0, {STAGING_DIRECTORY!r})")
        yield
    except InputError, KeyboardInterrupt:
        with suppress(BoardError):
            repl.interrupt_program()
            repl.run_code("remove_staged_files()")
        raise
    repl.run_code("remove_staged_files()")


def upload_file(repl: Repl, path: str, content: bytes) -> None:
    """Write a file on the board, and verify its digest."""
    for offset in range(0, len(content) or 1, CHUNK_BYTES):
        encoded_chunk = b64encode(content[offset : offset + CHUNK_BYTES]).decode()
        repl.run_code(f"write_chunk({path!r}, {'ab' if offset else 'wb'!r}, {encoded_chunk!r})")
    if repl.evaluate_expression(f"compute_digest({path!r})") != compute_digest(content):
        raise InputError(f"{path} failed its checksum after the upload: try another cable")
