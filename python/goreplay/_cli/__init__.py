"""The `goreplay` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import check, inspect

_LONGEST_RUN = 86_400  # seconds


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="goreplay", description="Experience replay for PyTorch.")
    commands = parser.add_subparsers(required=True, metavar="command")
    checking = commands.add_parser(
        "check",
        help="find out whether goreplay pays for your replay memory, and get the edit",
        usage="%(prog)s [--diff] [--seconds S] --run SCRIPT | -m MODULE [ARGUMENT ...]\n"
        "       %(prog)s [--diff] FILE",
        description="With --run or -m, your program REALLY RUNS, several times, in a temporary "
        "copy of its folder. Whatever it does elsewhere, such as calling a server or "
        "moving a robot, happens. The command finds the replay storage by its weight, runs the "
        "edited program, and offers the edit only if it pays. Given a FILE, it finds an edit by "
        "reading, and compares each class that goreplay has a replacement for with that.",
        epilog="Exit status: with --diff, 0 if there is a patch, else 2. With --run, 0 if there "
        "is an answer, else 2. For a FILE, 0 if all classes match, 1 if one differs, and 2 if it "
        "cannot be compared, which includes a file that only gets an edit.",
        allow_abbrev=False,
    )
    checking.add_argument(
        "path", nargs="?", type=Path, metavar="FILE", help="a Python file or a Jupyter notebook"
    )
    checking.add_argument(
        "--run", action="store_true", help="run and measure the script and arguments that follow"
    )
    checking.add_argument("-m", action="store_true", help="the same for a module, as `python -m`")
    checking.add_argument(
        "--seconds",
        type=float,
        metavar="S",
        help="how long each run lasts (default: until 5 seconds after training starts, at most 60)",
    )
    checking.add_argument(
        "--diff", action="store_true", help="print only the patch, for `patch -p1` or `git apply`"
    )
    checking.set_defaults(command=_check)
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
    inspecting.set_defaults(command=_inspect_checkpoint)
    own, program = _split(list(sys.argv[1:] if arguments is None else arguments))
    options = parser.parse_args(own, argparse.Namespace(program=program, refuse=checking.error))
    status: int = options.command(options)
    return status


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Our own arguments, and the program's. The program may have options with our names."""
    for at, word in enumerate(words):
        is_value = word.startswith("-") or words[at - 1] == "--seconds"
        if not is_value and {"--run", "-m"} & {*words[:at]}:
            if word not in ("python", "python3"):
                return words[:at], words[at:]
            return _split(words[:at] + words[at + 1 :])
    return [word for word in words if word != "--" or "--run" not in words], []


def _check(options: argparse.Namespace) -> int:
    program = options.program
    if options.path:
        program = [str(options.path), *program]
    if not program:
        options.refuse("name your training script after --run, or a file to read")
    if not (options.run or options.m):
        if options.seconds is not None:
            options.refuse("--seconds goes with --run")
        return check.run(options.path, options.diff)
    if options.seconds is not None and not 0 < options.seconds <= _LONGEST_RUN:
        options.refuse(f"--seconds must be above 0, and at most {_LONGEST_RUN}")
    from .check import measured  # only here, since it imports the containers

    return measured.run(["-m"] * options.m + program, options.seconds, options.diff)


def _inspect_checkpoint(options: argparse.Namespace) -> int:
    return inspect.run(options.checkpoint, options.html, options.directory)
