"""A sharded buffer takes inputs from a second device, and gives its batches there."""

import pytest

from goreplay import Prioritized
from support.device_kit import assert_as_on_the_cpu, frames, torch
from support.sharded_kit import MARKS, ShardedReplayBuffer

pytestmark = MARKS


@pytest.mark.parametrize("options", [{}, {"obs_divisor": 255, "history_length": 2}], ids=str)
def test_steps_come_from_the_device_and_return_there(second_device, options, tmp_path):
    def program(at):
        buffer = ShardedReplayBuffer(
            32, shards=2, sampler=Prioritized(), device=at, seed=0, **options
        )
        obs, rows = frames(5, 4, 16, 16).to(at), torch.arange(4, device=at)
        step, more = (
            (obs[:4], rows, rows / 2, obs[1:], rows == 3),
            {"error": rows + 1, "extras": rows},
        )
        buffer.extend(*step, **more, stream=rows[0])
        buffer.add_vector(*step, **more, stream=rows + 1, where=rows != 1)
        buffer.add(*(x[0] for x in step), error=rows[2], extras=rows[2], stream=rows[3] * 2)
        buffer.flush()
        batch = buffer.sample(6)
        buffer.update_priorities(batch.ids, batch.weights + 2)
        buffer.update_extras(batch.ids, batch.action + 7)
        buffer.save(tmp_path / at.type)
        loaded = ShardedReplayBuffer.load(tmp_path / at.type, seed=0)
        reads = batch, buffer.get(batch.ids), buffer.sample_sequences(3, 2), loaded.sample(3)
        return [vars(x) | {"ids": x.ids > 0} for x in reads]  # each buffer has ids of its own

    assert_as_on_the_cpu(program, second_device)
