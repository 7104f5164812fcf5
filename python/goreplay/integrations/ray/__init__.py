"""A replay buffer whose shards are Ray actors. docs/ray.md is its manual."""

try:
    import ray  # noqa: F401
except ImportError as error:
    raise ImportError("goreplay.integrations.ray needs Ray: run `pip install ray`") from error

from ._handle import ShardedReplayBuffer

__all__ = ["ShardedReplayBuffer"]
