"""The `goreplay` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from .testing import _files


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="goreplay", description="Experience replay for PyTorch.")
    commands = parser.add_subparsers(required=True, metavar="command")
    check = commands.add_parser(
        "check",
        help="compare your replay memory with its goreplay replacement",
        description="Imports a file, and runs each replay memory in it beside its replacement.",
        epilog="Exit status: 0 if all match, 1 if one differs, 2 if the file cannot be checked.",
    )
    check.add_argument("path", type=Path, help="a Python file, such as replay_memory.py")
    check.set_defaults(run=_check)
    options = parser.parse_args(arguments)
    status: int = options.run(options)
    return status


def _check(options: argparse.Namespace) -> int:
    status = 0
    try:
        for number, verdict in enumerate(_files.verdicts(options.path)):
            print("\n" * bool(number) + verdict.report(), flush=True)
            status = 1 if verdict.difference else status
    except _files.CannotCheckError as error:
        print(f"goreplay check: {error}", file=sys.stderr)
        return 2
    return status
