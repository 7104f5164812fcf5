"""The `goreplay` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from ..testing import _files
from . import inspect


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
    inspect = commands.add_parser(
        "inspect",
        help="verify a checkpoint, and describe what it holds",
        description="Loads a checkpoint of any goreplay class, and verifies every checksum.",
        epilog="Exit status: 0 if it is intact, 1 if it is not, 2 if it cannot be inspected.",
    )
    inspect.add_argument("checkpoint", type=Path, help="a file that `save` wrote")
    inspect.add_argument(
        "--html", type=Path, metavar="PAGE", help="also write a page with histograms and frames"
    )
    inspect.add_argument(
        "--directory", type=Path, help="keep a ReplayBuffer's frames there meanwhile, not in RAM"
    )
    inspect.set_defaults(run=_inspect_checkpoint)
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


def _inspect_checkpoint(options: argparse.Namespace) -> int:
    return inspect.run(options.checkpoint, options.html, options.directory)
