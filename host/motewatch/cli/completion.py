"""Print a script that completes motewatch's commands and options.

For bash, add this to ~/.bashrc:  eval "$(motewatch completion bash)"
"""

import argparse

import shtab

from motewatch.cli import build_parser


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)


def run(args: argparse.Namespace) -> None:
    print(shtab.complete(build_parser(), args.shell))
