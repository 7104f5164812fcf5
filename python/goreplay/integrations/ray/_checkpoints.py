"""Saves and reads the checkpoint of a sharded buffer, which is a folder:

    manifest.json
    generation-<16 hex digits>/shard-<index>.safetensors

Each save writes a new generation, and then replaces the manifest, which names the current one.
docs/internals/formats.md describes the manifest.
"""

import contextlib
import errno
import os
import re
import shutil
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._base import checks
from ..._base.warnings import warn
from ..._checkpoint import atomic, storing, typed_json
from ..._native import system
from ..._native.locks import new_lock
from ..._schema.layout import Layout
from ..._steps.settings import Settings, options_of
from ...rate_limit import RateLimit
from ._connection import Connection
from ._messages import Reply
from ._plan import MAX_SHARDS

_KIND = "goreplay.integrations.ray.ShardedReplayBuffer"
_MANIFEST, _LOCK, _UNREAD = "manifest.json", ".lock", ".unread"
_GENERATION = re.compile(r"generation-[0-9a-f]{16}")
_SHARED = "a checkpoint's folder must have the same path and content on every node"


class Saved(NamedTuple):
    capacity: int
    settings: Settings
    rate_limit: RateLimit | None
    seed: int
    seeded: bool
    parts: dict[str, Any] | None
    files: list[str]


def _files(folder: str, generation: str, shards: int) -> list[str]:
    return [os.path.join(folder, generation, f"shard-{x}.safetensors") for x in range(shards)]


def save(connection: Connection, path: storing.Path, flush: Callable[[], None]) -> None:
    folder = os.path.abspath(storing.path_text("path", path))
    if os.path.isfile(folder):
        raise NotADirectoryError(errno.ENOTDIR, "a sharded checkpoint is a folder", folder)
    # Note each shard's epoch before the flush, so that a death during the flush is noticed too.
    before = connection.ask("status", connection.everyone)
    flush()
    before |= connection.insist("status", {x: () for x in connection.everyone if x not in before})
    os.makedirs(folder, exist_ok=True)
    with _alone_in(folder):
        if os.path.exists(os.path.join(folder, _MANIFEST)):
            _manifest(folder)  # raises if it is another program's, which must not be replaced
        generation = f"generation-{os.urandom(8).hex()}"
        files = _files(folder, generation, connection.plan.shards)
        os.mkdir(os.path.join(folder, generation))
        try:
            replies = _write_shards(connection, files, before)
            text = _manifest_text(connection, generation, replies)
        except BaseException:
            shutil.rmtree(os.path.join(folder, generation), ignore_errors=True)
            raise
        with (
            atomic.replacing(os.path.join(folder, _MANIFEST)) as descriptor,
            open(descriptor, "w", encoding="utf-8", closefd=False) as manifest,
        ):
            manifest.write(text)
        connection.kv_store.put("checkpoint", files)
        _remove_older(folder, generation, {x for reply in replies.values() for x in reply.value})


def _remove_older(folder: str, generation: str, unread: set[str]) -> None:
    """Remove the older generations, except those that have a file in `unread`.

    A restarted shard failed to read such a file, so its steps are missing from the new generation.
    """
    for file in filter(os.path.exists, unread):
        # This tells later runs too, which know nothing of the restart.
        open(os.path.join(os.path.dirname(file), _UNREAD), "a").close()
    for name in os.listdir(folder):
        is_kept = name == generation or os.path.exists(os.path.join(folder, name, _UNREAD))
        if not is_kept and _GENERATION.fullmatch(name):
            shutil.rmtree(os.path.join(folder, name), ignore_errors=True)
    if files := sorted(filter(os.path.exists, unread)):
        warn(
            f"this checkpoint lacks the steps in {files}, which a restarted shard could not read. "
            "They are kept: open them with ReplayBuffer.load, or delete their generation."
        )


@contextlib.contextmanager
def _alone_in(folder: str) -> Iterator[None]:
    """Lock the folder, so that one save cannot remove the generation that another is writing."""
    with open(os.path.join(folder, _LOCK), "a") as lock, contextlib.ExitStack() as held:
        held.enter_context(system.locked_file(lock.fileno()))
        # A signal handler that saved to this folder too would wait for ever, so it runs afterwards.
        with new_lock(), held:
            yield


def _write_shards(
    connection: Connection, files: list[str], before: dict[int, Reply]
) -> dict[int, Reply]:
    try:
        replies = connection.insist("save", {x: (file,) for x, file in enumerate(files)})
        for file in files:
            os.stat(file)
    except FileNotFoundError as error:
        raise FileNotFoundError(errno.ENOENT, _SHARED, error.filename) from None
    for shard, reply in replies.items():
        if reply.status.epoch != before[shard].status.epoch:
            raise RuntimeError(
                f"shard {shard} died during the save, and is back {reply.status.origin}. Nothing "
                "was saved, and the last checkpoint stands. Save again to keep what is left."
            )
    return replies


def _manifest_text(connection: Connection, generation: str, replies: dict[int, Reply]) -> str:
    plan = connection.plan
    # A loaded buffer should not repeat the random numbers that this one began with.
    sampled = sum(reply.status.sampled for reply in replies.values())
    parts = connection.kv_store.get("parts")
    manifest = {
        "class": _KIND,
        "format": plan.settings.format(
            Layout.of_parts(parts, (), plan.settings.history_length) if parts else None
        ),
        "generation": generation,
        "shards": plan.shards,
        "capacity": plan.capacity,
        "settings": plan.settings.description(),
        "rate_limit": plan.rate_limit and options_of(plan.rate_limit),
        "seed": np.random.default_rng([sampled, plan.seed]).bytes(16).hex(),
        "seeded": plan.seeded,
        "parts": parts,
    }
    try:
        return typed_json.dumps(manifest, "the buffer's description")
    except typed_json.NeedsPickleError as error:
        raise TypeError(f"cannot save: {error}") from None


def _manifest(folder: str) -> dict[str, Any]:
    path = os.path.join(folder, _MANIFEST)
    with open(path, encoding="utf-8") as file, _damage(path):
        manifest: dict[str, Any] = typed_json.loads(file.read())
        if manifest["class"] != _KIND:
            raise ValueError(f"its class is {manifest['class']!r:.80}")
    return manifest


@contextlib.contextmanager
def _damage(path: str) -> Iterator[None]:
    try:
        yield
    except storing.DAMAGE as error:
        raise ValueError(
            f"{path!r} is damaged, or not from a ShardedReplayBuffer: {error!r:.200}"
        ) from error


def read(path: storing.Path) -> Saved:
    folder = os.path.abspath(storing.path_text("path", path))
    if os.path.isfile(folder):
        problem = "a sharded checkpoint is a folder. For one file, use ReplayBuffer.load"
        raise NotADirectoryError(errno.ENOTDIR, problem, folder)
    manifest = _manifest(folder)
    storing.check_format(repr(folder), manifest.get("format"))
    with _damage(os.path.join(folder, _MANIFEST)):
        if not _GENERATION.fullmatch(generation := manifest["generation"]):
            raise ValueError(f"{generation!r:.80} is no generation")
        saved = Saved(
            manifest["capacity"],
            Settings.of_description(manifest["settings"]),
            None if manifest["rate_limit"] is None else RateLimit(**manifest["rate_limit"]),
            int(manifest["seed"], 16),
            bool(manifest.get("seeded", True)),
            manifest["parts"],
            _files(folder, generation, checks.integer("shards", manifest["shards"], 1, MAX_SHARDS)),
        )
    for file in saved.files:
        os.stat(file)  # fail on a missing file before any actor has been started
    return saved
