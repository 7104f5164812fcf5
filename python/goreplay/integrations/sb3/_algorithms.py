"""Learns `gamma` and `n_steps` from the algorithm that is building a buffer."""

import sys
from types import FrameType

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from .._api import checks


def agreed_gamma(n_steps: int, gamma: float | None) -> float | None:
    """The buffer's gamma, after checking it and n_steps against the algorithm's."""
    if gamma is not None:
        gamma = checks.real("gamma", gamma, 0, 1)
    algorithm = building_algorithm()
    if algorithm is None:
        if gamma is None and n_steps > 1:
            raise ValueError(f"n_steps={n_steps} needs gamma: pass the algorithm's")
        return gamma
    if algorithm.n_steps not in (1, n_steps):
        if hasattr(algorithm, "_sampler_options"):  # a prioritized algorithm's attribute
            bases = type(algorithm).__mro__
            name = "Prioritized" + bases[bases.index(OffPolicyAlgorithm) - 1].__name__
            raise ValueError(
                f"{name} saved this model, with n_steps={algorithm.n_steps}: load it with "
                f"goreplay.integrations.sb3.{name}.load"
            )
        raise ValueError(
            f"SB3 does not hand n_steps={algorithm.n_steps} to a replay_buffer_class: pass "
            f"replay_buffer_kwargs={{'n_steps': {algorithm.n_steps}}} in its place"
        )
    if n_steps > 1 and gamma not in (None, algorithm.gamma):
        raise ValueError(
            f"gamma is {gamma} in replay_buffer_kwargs and {algorithm.gamma} in the algorithm: "
            "give it to the algorithm only"
        )
    return checks.real("gamma", algorithm.gamma, 0, 1)


def building_algorithm() -> OffPolicyAlgorithm | None:
    """The algorithm that is building this buffer, if any, found on the call stack.

    SB3 passes a custom buffer neither n_steps nor gamma, so there is no other way to learn them.
    """
    frame: FrameType | None = sys._getframe()
    while frame:
        named = frame.f_code.co_name == "_setup_model"
        # Reading `f_locals` keeps a function's variables alive, so the user's own are left alone.
        in_sb3 = frame.f_globals.get("__name__", "").startswith("stable_baselines3")
        caller = frame.f_locals.get("self") if named or in_sb3 else None
        # One that still lacks its buffer is making it, whatever the method is called. One that has
        # it may be learning, and a callback's own buffer is then none of its business.
        if isinstance(caller, OffPolicyAlgorithm) and (
            named or vars(caller).get("replay_buffer", ...) is None
        ):
            return caller
        frame = frame.f_back
    return None
