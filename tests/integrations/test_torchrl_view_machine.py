"""Views of a Storage's tensors alias as those of a LazyTensorStorage do."""

# This comes first because it skips without TorchRL, and undoes a side effect of importing it.
import support.torchrl_kit  # noqa: F401
from support.view_machine import QUICK, ROWS, ViewMachine, rows, seeds, slices

# isort: split
import torch
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule
from tensordict import TensorDict
from torchrl import data as rl

from goreplay.integrations.torchrl import Storage
from support.container_kit import exact


class Machine(ViewMachine):
    @initialize(ndim=st.integers(1, 2), compress=st.booleans())
    def start(self, ndim, compress):
        self.batch = (ROWS,) * (ndim - 1)
        size = ROWS**ndim
        kinds = Storage(size, ndim=ndim, compress=compress), rl.LazyTensorStorage(size, ndim=ndim)
        self.ours, self.theirs = (rl.ReplayBuffer(storage=kind) for kind in kinds)
        self.extend(0, ROWS)

    def array(self, owner, which):
        return owner[:]["pixels" if which % 3 else "next"]

    def content(self, owner):
        data = owner.storage[torch.arange(ROWS)]
        return exact([data["pixels"], data["next"]])

    @rule(seed=seeds, count=st.integers(1, 3))
    def extend(self, seed, count):
        shape, generator = (*self.batch, count), torch.Generator().manual_seed(seed)
        frames = torch.randint(2, (*shape, 5, 30, 30), generator=generator).float()
        data = TensorDict({"pixels": frames[..., :4, :, :], "next": frames[..., 1:, :, :]}, shape)
        self.ours.extend(data)
        self.theirs.extend(data)

    @rule(key=rows | slices, flat=st.booleans())
    def index_the_buffer(self, key, flat):
        pair = [x[key] if type(key) is slice else x.storage[key] for x in (self.ours, self.theirs)]
        self.hold(*((data.reshape(-1) if flat else data)["pixels"] for data in pair))

    @rule(seed=seeds)
    def sample(self, seed):
        drawn = []
        for buffer in (self.ours, self.theirs):
            torch.manual_seed(seed)
            drawn.append(exact(buffer.sample(4)["pixels"]))
        assert drawn[0] == drawn[1]

    def in_child(self, seed):
        """A child may not use the storage, but it has the views."""
        self.write_through_a_view(0, seed, 0, keep=True)
        self.the_views_show_the_same()


TestStorage = Machine.TestCase
TestStorage.settings = QUICK
