"""Real play for the benchmarks: recorded once with random actions, and kept in .cache/."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .harness import ROOT

Episode = NDArray[Any]  # its observations, the final one included
GAME = "SpaceInvaders"
GAMES = ["Pong", "Breakout", "SpaceInvaders", "Seaquest", "MsPacman", "Qbert"]


def atari_games(game: str = GAME) -> list[Episode]:
    """Whole games of about 24,000 steps in all, as 84x84 frames."""

    def make() -> Any:
        from atari import make_atari  # from examples/, which `isolated` puts on the path

        return make_atari(game)

    return _recorded(game, 24_000, make, lambda stack: stack[-1])


def cartpole_episodes() -> list[Episode]:
    import gymnasium as gym

    return _recorded("CartPole", 300_000, lambda: gym.make("CartPole-v1"), lambda obs: obs)


def _recorded(name: str, steps: int, make: Any, keep: Any) -> list[Episode]:
    path = ROOT / ".cache" / f"{name}-{steps}.npz"
    if not path.exists():
        observations: list[Any] = []
        env, ends = make(), [0]
        env.action_space.seed(0)
        while len(observations) - len(ends) < steps:
            observations.append(keep(env.reset(seed=len(ends))[0]).copy())
            done = False
            while not done:
                obs, _, terminated, truncated, _ = env.step(env.action_space.sample())
                observations.append(keep(obs).copy())
                done = terminated or truncated
            ends.append(len(observations))
        path.parent.mkdir(exist_ok=True)
        partial = path.with_suffix(".partial.npz")
        np.savez(partial, observations=observations, ends=ends)
        partial.replace(path)
    with np.load(path) as saved:
        return np.split(saved["observations"], saved["ends"][1:-1])


def endless_games(name: str = GAME) -> Iterator[Episode]:
    """The recorded games over and over, with a serial number in a corner of each frame.

    Without it frames would repeat, and goreplay, which stores each once, would look too good.
    """
    serial = 0
    for game in itertools.cycle(atari_games(name)):
        serials = np.arange(serial, serial + len(game), dtype=np.uint32)
        game[:, -1, -4:] = serials.view(np.uint8).reshape(-1, 4)
        serial += len(game)
        yield game


def stacks(game: Episode, depth: int = 4) -> Episode:
    """The stack that ends at each frame, padded with zeros. They are views: copy to keep one."""
    padded = np.concatenate([np.zeros((depth - 1, *game.shape[1:]), game.dtype), game])
    return np.moveaxis(np.lib.stride_tricks.sliding_window_view(padded, depth, axis=0), -1, 1)


def record() -> None:
    """Make the recordings now, so that no process has to while it is being measured."""
    atari_games()
    cartpole_episodes()


def record_game(game: str) -> None:
    atari_games(game)
