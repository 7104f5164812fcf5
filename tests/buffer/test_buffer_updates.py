"""What updates and draws skip, refuse and count."""

import numpy as np
import pytest

from goreplay import Prioritized, ReplayBuffer
from support.buffer_model import add_chain


def test_the_error_of_padding_may_be_anything():
    buffer = ReplayBuffer(8, sampler=Prioritized(alpha=1, eps=0))
    add_chain(buffer, range(3))
    assert buffer.update_priorities([-1, 0, -1], [np.nan, 5, np.inf]) == 1
    with pytest.raises(ValueError, match=r"errors\[1\]"):
        buffer.update_priorities([0, 1], [2, np.nan])
    assert buffer.stats()["priority_total"] == 6


def test_sampled_counts_draws_and_nothing_else():
    buffer = ReplayBuffer(8)
    assert buffer.stats()["sampled"] == 0
    add_chain(buffer, range(5))
    buffer.get(buffer.sample(3).ids)
    buffer.sample_sequences(2, 4)
    buffer.clear()
    with pytest.raises(ValueError, match="empty"):
        buffer.sample(7)
    assert buffer.stats()["sampled"] == 5


def test_a_tensor_whose_storage_was_freed_is_refused_by_name():
    torch = pytest.importorskip("torch")
    freed, ids, good = torch.ones(1000), torch.zeros(1000, dtype=torch.int64), torch.ones(1000)
    for tensor in (freed, ids):
        tensor.untyped_storage().resize_(0)
    buffer, zeros = ReplayBuffer(8, sampler=Prioritized()), [0] * 1000
    buffer.add(good, 0, 0, good, False, extras=0.0)
    calls = {
        "obs": lambda: buffer.add(freed, 0, 0, good, False, extras=0.0),
        "errors": lambda: buffer.update_priorities(zeros, freed),
        "ids": lambda: buffer.update_priorities(ids, good),
        "extras": lambda: buffer.update_extras(zeros, freed),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=f"^{name}: .*freed or shrunk"):
            call()
    assert len(buffer) == 1
