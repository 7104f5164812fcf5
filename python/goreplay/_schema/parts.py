"""The structure, shapes and dtypes of one part of a step: observation, action, reward or extras."""

from collections.abc import Collection, Iterator
from typing import Any

from .._base.types import Self, Shape
from . import skeletons
from .leaves import Leaf, VaryingLeaf, leaf_of_description
from .splitting import LEFT_OUT, Splitter


class Part:
    """The skeleton of a value, and its leaves in order. For a single array the skeleton is None."""

    def __init__(
        self, skeleton: Any, leaves: list[Leaf], declared: bool = True, agents: Collection[Any] = ()
    ) -> None:
        """A `declared` part skips keys that it lacks. A value may leave out any of the `agents`."""
        self.skeleton, self.leaves, self.declared = skeleton, leaves, declared
        self.varies = any(isinstance(leaf, VaryingLeaf) for leaf in leaves)
        self.splitter = Splitter(leaves, declared, agents)

    @classmethod
    def of_description(cls, description: dict[str, Any]) -> Self:
        leaves = [*map(leaf_of_description, description["leaves"])]
        return cls(skeletons.of_stored(description["skeleton"]), leaves)

    def description(self) -> dict[str, Any]:
        leaves = [leaf.description() for leaf in self.leaves]
        return {"skeleton": skeletons.stored(self.skeleton), "leaves": leaves}

    def names(self, name: str) -> list[str]:
        """A different name for each leaf, for checkpoints."""

        def step(key: Any) -> str:
            return "." + key if isinstance(key, str) and key.isidentifier() else f"[{key!a}]"

        return [name + "".join(map(step, keys)) for keys in skeletons.key_paths(self.skeleton)]

    def paths(self, name: str) -> list[str]:
        """How an error names each leaf."""
        found = skeletons.key_paths(self.skeleton)
        return [name + "".join(f"[{key!r}]" for key in keys) for keys in found]

    def flattened(self, name: str, value: Any, leading: Shape = ()) -> list[Any]:
        """The leaves of a value, unchecked. The `leading` axes count steps."""
        if self.skeleton is None:
            return [value]
        return self.splitter.split(name, self.skeleton, value, leading)

    def converted(self, name: str, value: Any) -> list[Any]:
        """Each leaf of one step, as Go takes it."""
        if self.skeleton is None:
            return [self.leaves[0].converted(name, value, not self.declared)]
        found = zip(self.leaves, self.paths(name), self.flattened(name, value), strict=True)
        return [leaf.converted(path, item, not self.declared) for leaf, path, item in found]

    def columns(self, name: str, value: Any, leading: Shape, partial: bool = False) -> list[Any]:
        """An array for each leaf of many steps. With `partial`, a key left out gives None."""
        items = self.splitter._replace(partial=partial).split(name, self.skeleton, value, leading)
        return [
            None if item is LEFT_OUT else leaf.column(path, item, leading, not self.declared)
            for leaf, path, item in zip(self.leaves, self.paths(name), items, strict=True)
        ]

    def build(self, leaves: Iterator[Any]) -> Any:
        """The nested value, with its leaves taken in order."""
        return next(leaves) if self.skeleton is None else skeletons.build(self.skeleton, leaves)
