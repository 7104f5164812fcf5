"""Guesses from a name what it holds.

These guesses only decide whether an edit is worth offering. Whether it is safe is decided from how
the file uses the storage, in `hazards`.
"""

import re

_OBSERVATIONS = (
    "board frame image img nextstate ns o ob obs observation obses pixel poststate prestate s "
    "screen state"
)
_NUMBERS = (
    "a act action adv advantage count counter d discount done error flag gamma id idx idxes index "
    "indices len length logp logprob loss mask prio priorities priority prob probabilities r ret "
    "return rew reward score td terminal terminated truncated val value weight"
)
_LABELS = "file filename fn heap key name node path start tree"
_SHORT_LIVED = re.compile(r"(^|_)(n|multi)_?steps?|window|recent|stack|(^|_)te?mp(_|$)", re.I)
_MEMORY = re.compile(
    r"replay|memor|(^|_)mem($|_)|buf|experience|transition|storage|reservoir|(sum|segment)_?tree",
    re.I,
)
_RANDOM = re.compile(r"rand|sampl|choice|integers|permutation|multinomial|uniform", re.I)


def _has_one_of(name: str, wanted: str) -> bool:
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    words |= {word.removesuffix("s") for word in words if len(word) > 2}
    return not words.isdisjoint(wanted.split())


def is_observation(name: str) -> bool:
    return _has_one_of(name, _OBSERVATIONS) and not is_small(name)


def is_small(name: str) -> bool:
    """Actions, rewards, priorities, file names: a container would take more room than they do."""
    return name != "D" and _has_one_of(name, f"{_NUMBERS} {_LABELS}")  # the DQN paper's memory


def is_short_lived(name: str) -> bool:
    return bool(_SHORT_LIVED.search(name))


def is_memory(name: str) -> bool:
    return bool(_MEMORY.search(name))


def is_batch(name: str) -> bool:
    return _has_one_of(name, "batch episode experience transition")


def is_random(function: str) -> bool:
    return bool(_RANDOM.search(function))
