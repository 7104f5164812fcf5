"""The dicts and lists that a container hands out."""

from typing import Any, NoReturn


class ReadOnlyDict(dict[Any, Any]):
    """A dict that was read from a container. It is a copy, so a change to it would be lost."""

    __slots__ = ()

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "this dict is a copy of one in a goreplay container, so a change to it would be lost. "
            "To change the stored one, assign a new item: `m[i] = {**m[i], key: value}`. For a "
            "dict of your own, use `dict(item)`"
        )

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy is a plain dict."""
        return dict, (dict(self),)


class ReadOnlyList(list[Any]):
    """A list that was read from a container. It is a copy, so a change to it would be lost."""

    __slots__ = ()

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "this list is a copy of one in a goreplay container, so a change to it would be lost. "
            "To change the stored one, assign a new item: `m[i] = [*m[i], value]`. For a list of "
            "your own, use `list(item)`"
        )

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy is a plain list."""
        return list, (list(self),)
