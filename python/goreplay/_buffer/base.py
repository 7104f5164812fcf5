"""Buffer: the public methods of ReplayBuffer and of ShardedReplayBuffer, over either's table."""

from typing import Any

from .._base import checks
from .._base.devices import device_name
from .._base.types import Array, Self
from .._steps.settings import Setting
from ..rate_limit import RateLimit
from ..samplers import Prioritized, Uniform
from .reading import Reading
from .writing import Id, Ids, Writing


class Buffer(Writing[Id, Ids], Reading):
    sampler = Setting[Uniform | Prioritized]()
    n_step = Setting[int]()
    gamma = Setting[float]()
    history_length = Setting[int | None]()
    padding = Setting[str]()
    device = Setting[str | None]()
    compress = Setting[bool]()
    check_wiring = Setting[bool]()
    rate_limit = Setting[RateLimit | None]()
    max_draws = Setting[int | None]()

    @property
    def capacity(self) -> int:
        """The most steps that the buffer holds."""
        return self._core.settings.capacity

    def __len__(self) -> int:
        return self._core.size()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._core.summary()}, {self._core.settings.sampler}>"

    def use_device(self, device: Any) -> None:
        """Choose where this process's batches and stacks go. Other processes keep their own choice.

        An actor calls it so that `history` leaves the learner's GPU alone.

        Args:
            device: as for the constructor.

        Raises:
            ValueError: torch cannot use the device.
        """
        self._core.use_device(device_name(device))

    def ids(self) -> Array:
        """The ids of the stored steps. Unlike `len`, it includes those that have had `max_draws`.

        Returns:
            An int64 array, oldest first.
        """
        return self._core.stored_ids()

    def stats(self) -> dict[str, float]:
        """Numbers for a logger.

        Returns:
            A dict with `size`, `bytes`, `episodes` and more. docs/api.md explains each. In
            `frames`, a text or ragged array counts one for each 16 KB begun, and an observation of
            up to 24 bytes none. A vector of measurements counts one for each step, stream and
            episode's end.
        """
        return self._core.stats()

    def clear(self) -> None:
        """Remove every step. Shapes and dtypes stay, and ids are not used again."""
        self._core.clear()

    def wait_for(self, size: int, timeout: float | None = None) -> None:
        """Wait until other threads or processes have added enough steps.

        Args:
            size: what `len` must reach.
            timeout: in seconds, or None for no limit.

        Raises:
            TimeoutError: there are still too few when the time is up.
            RuntimeError: there is no timeout, and nobody is left who could add them.
            ValueError: `size` is above the capacity.
        """
        size = checks.integer("size", size, 0, self.capacity)
        self._core.wait_for(size, checks.timeout(timeout))

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
