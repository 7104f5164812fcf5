"""The manual shows each adapter, and its settings for RL Baselines3 Zoo work."""

import pkgutil
import re

import pytest

from goreplay import integrations
from support.manual import BLOCKS, PYTHON


def test_each_adapter_has_a_sample():
    adapters = {x.name for x in pkgutil.iter_modules(integrations.__path__) if x.ispkg}
    shown = {x for block in PYTHON for x in re.findall(r"integrations\.(\w+)", block.code)}
    assert shown == adapters


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize("block", [x for x in BLOCKS if x.language == "yaml"], ids=str)
def test_the_settings_for_the_zoo_make_a_model(block):
    sb3 = pytest.importorskip("stable_baselines3")
    # The zoo evaluates each value as Python, with a function of this name at hand.
    names = {"get_class_by_name": pkgutil.resolve_name}
    options = {key: eval(value, names) for key, value in re.findall(r'(\w+): "(.*)"', block.code)}
    model = sb3.DQN("MlpPolicy", "CartPole-v1", **options).learn(5)
    assert model.replay_buffer.stats()["size"] == model.num_timesteps
