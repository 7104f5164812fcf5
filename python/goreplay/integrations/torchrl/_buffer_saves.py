"""The methods with which the TorchRL buffer class saves and loads."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from ... import buffer
from .._api import checked_depth, checks, is_shared, retire, storing, table_of
from . import _state_dicts
from ._trajectories import Trajectories

_FILE, _OURS = "buffer.goreplay", "torchrl"


def new_sign(steps: buffer.ReplayBuffer) -> buffer.ReplayBuffer | None:
    """A flag for a shared buffer: another buffer, which gets a step when a load replaces the first.

    It reaches other processes by every way that the first does.
    """
    return buffer.ReplayBuffer(1, shared=True, seed=0) if is_shared(table_of(steps)) else None


def checked_batch_size(size: Any) -> int | None:
    return None if size is None else checks.integer("batch_size", size, 1, checks.MAX_BATCH)


def _checked(value_of: Callable[[str], Any]) -> dict[str, Any]:
    """The attributes that a program can assign, as plain values."""
    return {
        "batch_size": checked_batch_size(value_of("batch_size")),
        "beta": checks.real("beta", value_of("beta"), 0),
        "prefetch": checked_depth("prefetch", value_of("prefetch")),
        "priority_key": value_of("priority_key"),
    }


class Saving:
    _buffer: buffer.ReplayBuffer
    _directory: storing.Path | None
    _retired: buffer.ReplayBuffer | None = None

    if TYPE_CHECKING:

        @property
        def shared(self) -> bool: ...
        def _check_use(self, everything: bool = False) -> None: ...

    def _check_not_retired(self) -> None:
        if self._retired is not None and len(self._retired):
            raise RuntimeError(
                "a load has replaced this buffer's content in another process, and this one still "
                "has the old: load before the buffer goes to other processes"
            )

    def dumps(self, path: storing.Path) -> None:
        """Write a goreplay checkpoint, which also has the attributes that can be assigned.

        Args:
            path: a directory, which is made if need be. The checkpoint is its `buffer.goreplay`.
                Whatever happens, that is the old one or the new one, whole.

        Raises:
            OSError: the file cannot be written, or the disk is too full.
        """
        Path(path).mkdir(parents=True, exist_ok=True)
        self._save_file(Path(path, _FILE))

    def _save_file(self, path: Path) -> None:
        self._check_use(everything=True)
        # A checkpoint has its buffer's attributes. This stand-in keeps them off the real one.
        state = vars(self._buffer) | {_OURS: _checked(lambda name: getattr(self, name))}
        storing.instance(buffer.ReplayBuffer, state).save(path)

    def loads(self, path: storing.Path) -> None:
        """Replace the content and the assignable attributes with a checkpoint's.

        Args:
            path: a directory that `dumps` wrote.

        Raises:
            OSError: the file cannot be read.
            RuntimeError: the buffer has already been shared with a collector's workers.
            ValueError: the file is damaged, or its buffer had another capacity, sampler, `n_step`,
                `gamma` or `compress`.
        """
        self._load_file(Path(path, _FILE))

    def _load_file(self, path: Path) -> None:
        if self.shared:
            raise RuntimeError("workers would keep the old content: load before making a collector")
        table = table_of(self._buffer)
        loaded = buffer.ReplayBuffer.load(
            path,
            device=table.settings.device,
            shared=is_shared(table),
            directory=self._directory,
            check_wiring=table.settings.check_wiring,
        )
        for name in ("capacity", "sampler", "n_step", "gamma", "compress"):
            saved, own = getattr(table_of(loaded).settings, name), getattr(table.settings, name)
            if saved != own:
                loaded.close()
                raise ValueError(f"the saved buffer has {name}={saved}, and this one {own}")
        with storing.as_damage():
            ours = vars(loaded).pop(_OURS, None)
            attributes = _checked(ours.__getitem__) if ours else {}
        retired, self._retired = self._retired, new_sign(loaded)
        retire(self._buffer)
        self._buffer, self._trajectories = loaded, Trajectories()
        vars(self).pop("_watch", None)
        for name, value in attributes.items():
            setattr(self, name, value)
        if retired is not None:
            retired.add(0, 0, 0, 0, True)

    dump, load = dumps, loads  # the names that torchrl.checkpoint calls

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The content, in a form that `torch.load` reads without running code.

        Returns:
            A dict whose "checkpoint" is the file of `dumps`, as a tensor of bytes.

        Raises:
            OSError: the temporary file cannot be written.
        """
        return {"checkpoint": _state_dicts.file_as_tensor(self._save_file)}

    def load_state_dict(self, state_dict: dict[str, torch.Tensor]) -> None:
        """Replace the content with a saved one.

        Args:
            state_dict: what `state_dict` returned.

        Raises:
            As `loads`. A dict from another class is a ValueError.
        """
        if "checkpoint" not in state_dict:
            raise ValueError(f"this state is not from goreplay: it has the keys {list(state_dict)}")
        _state_dicts.read_as_file(state_dict["checkpoint"], self._load_file)
