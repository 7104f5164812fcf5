"""Stable-Baselines3's SAC on Pendulum, with prioritized replay."""

import argparse

import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from goreplay.integrations.sb3 import PrioritizedSAC

WARM_UP = 500


def main(argv: list[str] | None = None) -> PrioritizedSAC:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--episodes", type=int, default=10, help="episodes to evaluate on")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    torch.set_num_threads(1)
    model = PrioritizedSAC(
        "MlpPolicy",
        "Pendulum-v1",
        policy_kwargs={"net_arch": [64, 64]},
        learning_rate=2e-3,
        learning_starts=WARM_UP,
        batch_size=128,
        gamma=0.98,
        tau=0.02,
        seed=args.seed,
        device="cpu",
    )
    model.learn(args.steps)
    mean, _ = evaluate_policy(model, make_vec_env("Pendulum-v1", seed=1000), args.episodes)
    print(f"evaluation return: {mean:.1f}")
    return model


if __name__ == "__main__":
    main()
