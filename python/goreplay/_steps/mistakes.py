"""What to tell the user about each mistake in a training loop. Go's package wiring finds them."""

from .._base.warnings import warn
from .._native.constants import MISTAKE_BREAKS as BREAKS
from .._native.constants import MISTAKE_FINAL_STARTS as FINAL_STARTS
from .._native.constants import MISTAKE_IN_PLACE as IN_PLACE
from .._native.constants import MISTAKE_UNMOVED as UNMOVED

__all__ = ["ADVICE", "BREAKS", "ENDED_NOTHING", "FINAL_STARTS", "IN_PLACE", "UNMOVED", "Advisor"]

ENDED_NOTHING = 1 << 8  # Go's bits fit in a byte

SYMPTOMS = {
    BREAKS: (
        "`obs` is often not the `next_obs` of the step before, though no episode ended, so stacks, "
        "n-step returns and sequences would be cut short."
    ),
    IN_PLACE: (
        "in step after step `obs` equals `next_obs`, and not the `next_obs` of the step before. "
        "The environment seems to change one array in place, which overwrites the `obs` that you "
        "kept."
    ),
    UNMOVED: "step after step has the same `obs`, while `next_obs` moves on.",
    FINAL_STARTS: (
        "episodes start from the `next_obs` of the step that ended the one before. So either the "
        "step after an end never happened, or truncated steps bootstrap from the wrong state."
    ),
    ENDED_NOTHING: "end_episode has nothing to end, since the steps are on other streams.",
}

COPY = "Copy each observation that `reset` and `step` return, as with `copy.deepcopy`."
MOVE_ON = "Set `obs = next_obs` after each step."
_IF_UNRELATED = (
    "Steps that belong to no episode, as a bandit's or a model's, take `independent=True`."
)

# For ReplayBuffer. A class that lacks the options named here gives its table other advice.
ADVICE = {
    BREAKS: (
        "Give each environment its own `stream`, and normalise after sampling. Add unrelated "
        "steps, such as shuffled ones, with `independent=True`."
    ),
    IN_PLACE: f"{COPY} {_IF_UNRELATED}",
    UNMOVED: f"{MOVE_ON} {_IF_UNRELATED}",
    FINAL_STARTS: (
        "Under next-step autoreset, Gymnasium's default, leave out the step after an end: pass "
        "`where=~ended`, with `ended = terminated | truncated` of the step before. Under same-step "
        "autoreset, pass info['final_obs'] as the `next_obs` of an end. RecordTransitions does "
        "both. If you reset by hand, go on from the `obs` that `reset` returns."
    ),
    ENDED_NOTHING: (
        "Pass the `stream` that they were added with. With `stream=0`, row i of add_vector is "
        "stream i."
    ),
}


class Advisor:
    """Words the mistakes of one buffer's user."""

    def __init__(self) -> None:
        self.advice, self._warned = ADVICE, 0

    def _text(self, bits: int) -> str:
        return " ".join(f"{SYMPTOMS[bit]} {self.advice[bit]}" for bit in SYMPTOMS if bits & bit)

    def error(self, bits: int) -> ValueError:
        return ValueError(
            f"{self._text(bits)} This call has changed nothing, but earlier ones may have stored "
            "such steps. If the steps are meant as they are, make the buffer with "
            "check_wiring=False."
        )

    def warn(self, bits: int) -> None:
        """Tell, once for each, of mistakes that have begun too late in a run to end it."""
        new, self._warned = bits & ~self._warned, self._warned | bits
        if text := self._text(new):
            warn(text)
