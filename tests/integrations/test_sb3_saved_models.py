"""A saved model holds no code of ours, and loads with goreplay and without it."""

import base64
import gzip
import io
import json
import pickle
import pickletools
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytest.importorskip("stable_baselines3")

import gymnasium
from stable_baselines3 import DQN
from stable_baselines3.common import buffers
from stable_baselines3.common.envs import BitFlippingEnv

from goreplay.integrations.sb3 import (
    HerReplayBuffer,
    PrioritizedDQN,
    PrioritizedSAC,
    PrioritizedTD3,
    ReplayBuffer,
)

pytestmark = pytest.mark.usefixtures("one_thread")

# cloudpickle writes out a class of a script's, with its bases and its metaclass by name.
Scripts = type("Scripts", (ReplayBuffer,), {"__module__": "__main__"})
# The algorithm, its buffer's class and options, and its own options.
MODELS = {
    "plain": (DQN, ReplayBuffer, {"compress": True}, {"optimize_memory_usage": True}),
    "windows": (DQN, ReplayBuffer, {"n_steps": 3, "gamma": 0.5}, {"gamma": 0.5}),
    "prioritized": (PrioritizedDQN, ReplayBuffer, {}, {"n_steps": 2}),
    "goals her": (DQN, HerReplayBuffer, {"n_sampled_goal": 3, "compress": True}, {}),
    "goals plain": (DQN, ReplayBuffer, {}, {}),
    "goals windows": (DQN, ReplayBuffer, {"n_steps": 3}, {}),
    "goals prioritized": (PrioritizedDQN, ReplayBuffer, {}, {"n_steps": 2}),
    "subclass": (DQN, Scripts, {"n_steps": 2}, {}),
    "SAC": (PrioritizedSAC, ReplayBuffer, {"compress": True}, {"n_steps": 2}),
    "TD3": (PrioritizedTD3, ReplayBuffer, {}, {"n_steps": 3}),
}
CONTINUOUS = ["SAC", "TD3"]
SPECIMENS = {x: [3] if x in CONTINUOUS else [1, 2] for x in MODELS}
PORTABLE = [name for name in MODELS if name != "subclass"]


def environment(name):
    if name in CONTINUOUS:
        return gymnasium.make("Pendulum-v1")
    return BitFlippingEnv(4) if "goals" in name else gymnasium.make("CartPole-v1")


def saved(name, models=MODELS):
    algorithm, kind, options, own = models[name]
    model = algorithm(
        "MultiInputPolicy" if "goals" in name else "MlpPolicy",
        environment(name),
        replay_buffer_class=kind,
        replay_buffer_kwargs=options.copy(),
        **{"buffer_size": 50, "learning_starts": 20, "policy_kwargs": {"net_arch": []}, **own},
    )
    before = vars(model).copy()
    model.save(file := io.BytesIO())
    assert all(vars(model)[key] is value for key, value in before.items())
    return file.getvalue()


def stored(number):
    path = Path(__file__).with_name(f"models{number}.pkl.gz")
    return pickle.loads(gzip.decompress(path.read_bytes()))


def entries(content):
    return json.loads(zipfile.ZipFile(io.BytesIO(content)).read("data"))


@pytest.mark.parametrize("name", PORTABLE)
def test_a_saved_model_holds_only_names_and_data(name):
    pickles = [x for x in entries(saved(name)).values() if ":serialized:" in str(x)]
    operations = (pickletools.genops(base64.b64decode(x[":serialized:"])) for x in pickles)
    texts = {text for each in operations for _, text, _ in each if isinstance(text, str)}
    assert "goreplay.integrations.sb3" in texts
    assert not texts & {"eval", "exec", "CodeType", "_make_function"}
    assert not [text for text in texts if "\n" in text]


def test_cloudpickles_table_has_nothing_of_ours():
    table = pytest.importorskip("cloudpickle").Pickler.dispatch_table
    assert type(ReplayBuffer) not in table
    assert not [x for x in table.maps[0].values() if x.__module__.startswith("goreplay")]


def test_a_model_with_sb3s_own_buffer_is_saved_as_ever():
    data = entries(saved("own", {"own": (DQN, buffers.NStepReplayBuffer, {"n_steps": 3}, {})}))
    assert (data["replay_buffer_kwargs"], data["n_steps"]) == ({"n_steps": 3}, 1)
    assert "goreplay" not in str(data)


@pytest.mark.parametrize(
    ("name", "source"), [(x, source) for x in MODELS for source in ["new", *SPECIMENS[x]]]
)
def test_a_saved_model_gets_its_buffer_and_options_back(name, source):
    algorithm, kind, options, own = MODELS[name]
    content = saved(name) if source == "new" else stored(source)[name]
    model = algorithm.load(io.BytesIO(content), environment(name))
    assert isinstance(buffer := model.replay_buffer, ReplayBuffer)
    assert (type(buffer).__name__, model.replay_buffer_kwargs) == (kind.__name__, options)
    assert model.n_steps == own.get("n_steps", 1)
    assert buffer.n_steps == (options | own).get("n_steps", 1)
    assert buffer.optimize_memory_usage == own.get("optimize_memory_usage", False)


WITHOUT_GOREPLAY = """
import io, pickle, sys
sys.modules["goreplay"] = type(sys)("a folder of that name")
import gymnasium
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.envs import BitFlippingEnv
for name, content in pickle.load(sys.stdin.buffer).items():
    algorithm = {"SAC": SAC, "TD3": TD3}.get(name, DQN)
    task = "CartPole-v1" if algorithm is DQN else "Pendulum-v1"
    env = BitFlippingEnv(4) if "goals" in name else gymnasium.make(task)
    algorithm.load(io.BytesIO(content), env).save(again := io.BytesIO())
    model = algorithm.load(again, env)
    model.predict(env.reset()[0])
    try:
        buffer = model.learn(24).replay_buffer
    except AttributeError as error:
        print("install goreplay" in str(error))
        DQN.load(io.BytesIO(content), env, replay_buffer_class=None).learn(24)
    else:
        options = (vars(buffer).get(x) for x in ("n_steps", "gamma", "her_ratio"))
        print(type(buffer).__name__, *filter(None, options))
"""


def test_a_saved_model_loads_and_learns_without_goreplay():
    models = {name: saved(name) for name in PORTABLE} | {"of old": stored(1)["windows"]}
    program = [sys.executable, "-c", WITHOUT_GOREPLAY]
    assert subprocess.check_output(program, input=pickle.dumps(models)).decode().splitlines() == [
        "ReplayBuffer",
        "NStepReplayBuffer 3 0.5",
        "NStepReplayBuffer 2 0.99",
        "HerReplayBuffer 0.75",
        "DictReplayBuffer",
        "True",
        "True",
        "NStepReplayBuffer 2 0.99",
        "NStepReplayBuffer 3 0.99",
        "NStepReplayBuffer 3 0.5",
    ]


if __name__ == "__main__":  # how the files were written; a new format gets a new number
    with Path(__file__).with_name(f"models{sys.argv[1]}.pkl.gz").open("xb") as file:
        models = {x: saved(x) for x in MODELS if int(sys.argv[1]) in SPECIMENS[x]}
        file.write(gzip.compress(pickle.dumps(models, 4), mtime=0))
