"""The two mistakes in a training loop that Go counts, and what to tell the user about each."""

from .._native.constants import MISTAKE_BREAKS as BREAKS
from .._native.constants import MISTAKE_FINAL_STARTS as FINAL_STARTS

__all__ = ["BREAKS", "FINAL_STARTS", "WARNINGS"]

WARNINGS = {
    BREAKS: (
        "in many steps `obs` is not the `next_obs` of the step before, though no episode "
        "ended. Each such step starts an episode, which cuts stacks, n-step returns and sequences "
        "short. Give each actor its own `stream`, normalise after sampling, and announce resets "
        "with `truncated` or `end_episode`. See stats()['unannounced_breaks']."
    ),
    FINAL_STARTS: (
        "episodes start from the final observation of the episode before. Under "
        "next-step autoreset, the step after an end never happened: leave it out with `where=`. "
        "Under same-step autoreset every step is real, but `next_obs` at an end is the reset "
        "observation: pass info['final_obs'] in its place. RecordTransitions does both. If the "
        "game does go on, as with Atari's terminal on life loss, this is harmless. See "
        "stats()['starts_from_final_obs']."
    ),
}
