"""Replay buffers for Stable-Baselines3's off-policy algorithms, and algorithms with priorities."""

_NEEDS = (
    "goreplay.integrations.sb3 needs Stable-Baselines3 2.7 or later: run "
    "`pip install 'stable-baselines3>=2.7'`"
)
try:
    from stable_baselines3.common.type_aliases import ReplayBufferSamples
except ImportError as error:
    raise ImportError(_NEEDS) from error
# Older releases ignore a sample's discounts, and would discount n steps as if they were one.
if "discounts" not in ReplayBufferSamples._fields:
    raise ImportError(_NEEDS)

# These import Stable-Baselines3 too, so they come after the advice. An error in them is ours.
from ._buffer import ReplayBuffer  # noqa: E402
from ._hindsight import HerReplayBuffer  # noqa: E402
from ._models import make_models_portable  # noqa: E402
from ._prioritized import PrioritizedDQN, PrioritizedSAC, PrioritizedTD3  # noqa: E402

__all__ = ["HerReplayBuffer", "PrioritizedDQN", "PrioritizedSAC", "PrioritizedTD3", "ReplayBuffer"]

# Pickles and saved models name a class by its module, and only this one's name is public.
for _name in __all__:
    globals()[_name].__module__ = __name__
make_models_portable()
