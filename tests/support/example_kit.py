"""Tells whether an example learns, from far fewer updates than its return would need."""

import numpy as np


def watch_errors(monkeypatch, example):
    """A list that gets the mean size of each update's TD errors."""
    sizes, td_errors = [], example.td_errors

    def watched(*arguments):
        errors = td_errors(*arguments)
        sizes.append(errors.detach().abs().mean().item())
        return errors

    monkeypatch.setattr(example, "td_errors", watched)
    return sizes


def assert_falls(losses, updates):
    assert len(losses) == updates
    assert 0 < np.mean(losses[-5:]) < 0.75 * np.mean(losses[:5])
