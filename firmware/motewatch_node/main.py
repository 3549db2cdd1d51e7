"""Starts motewatch. `motewatch flash` wrote this file, and keeps a copy of any other main.py."""

import os
import sys

import micropython

micropython.kbd_intr(-1)  # the firmware reads Ctrl-C as data, to distinguish it from line noise

# A flash that was interrupted between its two renames leaves only the previous directory.
directory = "motewatch/current" if "current" in os.listdir("motewatch") else "motewatch/previous"
sys.path.insert(0, directory)

from motewatch_node.node import main  # noqa: E402

main(directory)
