"""Checkpoints and pickles: writing them safely, and checking them when they are read."""
