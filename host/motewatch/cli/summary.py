"""Text summary of a design, with proved and measured results in separate sections."""

import shutil
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from motewatch.cli.output import escape_control_characters

if TYPE_CHECKING:
    from motewatch.schema.design import Design, Promise

MAX_LINE_WIDTH = 100


def print_summary(design: Design, guarantee: Promise) -> None:
    if "sensitivity" in design.details:  # from recordings, where the proof rests on measurements
        print_section("Measured on your recordings", design.measured)
        print_section("Chosen", design.choices)
        print_section("Certificate", guarantee.proved)
        return
    print_section("Proved, for the table that the board will run", guarantee.proved)
    print_section("Chosen", design.choices)
    print_section("Measured, not proved", design.measured)


def print_section(title: str, sentences: Sequence[str]) -> None:
    if not sentences:
        return
    width = min(shutil.get_terminal_size((MAX_LINE_WIDTH, 24)).columns, MAX_LINE_WIDTH)
    print(f"{title}:")
    for sentence in sentences:
        text = escape_control_characters(sentence)
        print(textwrap.fill(text, width, initial_indent="  - ", subsequent_indent="    "))
    print()
