"""The `goreplay` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from . import check, inspect


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="goreplay", description="Experience replay for PyTorch.")
    commands = parser.add_subparsers(required=True, metavar="command")
    checking = commands.add_parser(
        "check",
        help="find out how to move your replay memory to goreplay",
        description="Runs each replay memory that goreplay has a class for beside that class. "
        "For any other, prints the edit that moves its storage into goreplay's containers.",
        epilog="Exit status: 0 if all match, 1 if one differs, 2 if the file cannot be checked, "
        "which includes a file that only gets an edit. With --diff: 0 if there is a patch, else 2.",
    )
    checking.add_argument("path", type=Path, help="a Python file, such as replay_memory.py")
    checking.add_argument(
        "--diff",
        action="store_true",
        help="run nothing, and print only the edit, for `patch -p1` or `git apply`",
    )
    checking.set_defaults(run=_check)
    inspecting = commands.add_parser(
        "inspect",
        help="verify a checkpoint, and describe what it holds",
        description="Loads a checkpoint of any goreplay class, and verifies every checksum.",
        epilog="Exit status: 0 if it is intact, 1 if it is not, 2 if it cannot be inspected.",
    )
    inspecting.add_argument("checkpoint", type=Path, help="a file that `save` wrote")
    inspecting.add_argument(
        "--html", type=Path, metavar="PAGE", help="also write a page with histograms and frames"
    )
    inspecting.add_argument(
        "--directory", type=Path, help="keep a ReplayBuffer's frames there meanwhile, not in RAM"
    )
    inspecting.set_defaults(run=_inspect_checkpoint)
    options = parser.parse_args(arguments)
    status: int = options.run(options)
    return status


def _check(options: argparse.Namespace) -> int:
    return check.run(options.path, options.diff)


def _inspect_checkpoint(options: argparse.Namespace) -> int:
    return inspect.run(options.checkpoint, options.html, options.directory)
