"""`goreplay inspect`: verifies a checkpoint and describes it, with NumPy alone."""

import os
import sys
from pathlib import Path

from ..._checkpoint import atomic, storing
from . import containers, page, report
from .contents import opened, saver_of
from .summary import summarize
from .text import printable


def run(checkpoint: Path, html: Path | None, directory: Path | None) -> int:
    """Print the report, write the page if one is asked for, and return the exit status."""
    try:
        _refuse_sharded(checkpoint)
        if html is not None:
            _check_page(html, checkpoint)
        if (saver := saver_of(checkpoint) or "") in storing.CONTAINERS:
            summary, steps = containers.read(checkpoint, saver)
            document = page.render_container(summary, steps) if html else ""
        else:
            with opened(checkpoint, directory) as contents:
                summary = summarize(checkpoint, contents)
                document = page.render(summary, contents) if html else ""
        if html is not None:
            _write(html, document)
    except (ValueError, OSError, MemoryError) as error:
        print(f"goreplay inspect: {printable(str(error)) or 'out of memory'}", file=sys.stderr)
        return 1 if isinstance(error, ValueError) else 2
    encoding = sys.stdout.encoding or "utf-8"
    print(report.render(summary).encode(encoding, "backslashreplace").decode(encoding))
    return 0


def _refuse_sharded(checkpoint: Path) -> None:
    if shard := min(checkpoint.glob("generation-*/shard-0.safetensors"), default=None):
        raise OSError(
            f"{str(checkpoint)!r} is a ShardedReplayBuffer's folder. Inspect one shard's file at a "
            f"time, such as {str(shard)!r}"
        )


def _check_page(html: Path, checkpoint: Path) -> None:
    if not html.exists():
        return
    if not html.is_file():
        raise OSError(f"--html: {str(html)!r} is not a regular file")
    # With `--html *.safetensors`, the shell would make the first checkpoint the page's path.
    if html.samefile(checkpoint) or saver_of(html) is not None:
        raise OSError(f"--html: {str(html)!r} is a checkpoint, which the page would replace")


def _write(html: Path, document: str) -> None:
    try:
        with atomic.replacing(os.fspath(html)) as file, open(file, "wb", closefd=False) as stream:
            stream.write(document.encode())
    except OSError as error:
        raise OSError(f"cannot write {str(html)!r}: {error.strerror}") from error
