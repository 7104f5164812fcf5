"""An ItemTable as a checkpoint, with the state of the containers that use it."""

import base64
import contextlib
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._base import checks
from .._base.sizes import size_text
from .._checkpoint import storing, typed_json
from .._native.records import ANY_LENGTH, RecordList
from .._native.transfer import Source
from . import item_descriptions, names, weights
from .columns import ArrayColumn
from .flattening import MAX_VALUES
from .items import ItemTable

# The header is limited, so a longer text goes into a list of the table, in rows of this size.
_MOST_IN_HEADER, _ROW = 2**20, 4096
_ROWS_AT_ONCE = 64
# Values that are kept by reference become text, which takes several times their memory.
_MOST_KEPT_BYTES = 2**29
_MOST_TABLE_BYTES = 2**31 - 1


def describe(table: ItemTable, kind: str, state: str) -> dict[str, Any]:
    """Call this under the engine's lock, and `tidy` once the file is written."""
    described = table.describe()[0]
    described.pop("format", None)
    objects = _objects_text(described.pop("objects"))
    texts: dict[str, Any] = {"state": state, "objects": objects}
    if (length := len(state) + len(objects)) > _MOST_IN_HEADER:
        texts = {"state": (0, len(state)), "objects": (len(state), length)}
        texts["texts"] = _put_text(table, state + objects)
        described["forms"] = table.flattener.description()  # that of the rows may be new
    try:
        text = typed_json.dumps(described, "the table", names.encode_in_forms)
    except typed_json.NeedsPickleError as error:
        named = ", ".join(each.__name__ for each in table.flattener.by_value)
        raise TypeError(
            f"cannot save: rebuilding one of the types in `by_value` ({named}) takes something "
            "that only pickle can store, such as a method. Use pickle"
        ) from error
    if len(text) > _MOST_IN_HEADER:  # items of many shapes have thousands of forms, much alike
        texts["zipped_table"], text = base64.b64encode(zlib.compress(text.encode())).decode(), ""
    return {"class": kind, "format": 5, "attributes": {}, "table": text, **texts}


def _objects_text(objects: dict[int, list[Any]]) -> str:
    """A value that several items have is stored once, and is one object when it is loaded."""
    if (size := weights.total(objects)) > _MOST_KEPT_BYTES:
        raise TypeError(
            f"cannot save: the items keep {size_text(size)} by reference. Name their types in "
            "`by_value`, or use pickle"
        )
    distinct = {id(value): value for values in objects.values() for value in values}
    places = {key: place for place, key in enumerate(distinct)}
    items = [[token, *(places[id(x)] for x in values)] for token, values in objects.items()]
    try:
        values = typed_json.dumps([*distinct.values()], "kept", names.encode)
    except typed_json.NeedsPickleError as error:
        raise TypeError(
            f"cannot save: an item has a value that is kept by reference ({error}), which only "
            "pickle can store. To have a type of your own copied, name it in `by_value`. A tensor "
            f"must be detached, an array numeric, and an item within {MAX_VALUES} values"
        ) from None
    return f'{{"values":{values},"items":{str(items).replace(" ", "")}}}'


def row_form(table: ItemTable, size: int = _ROW) -> int:
    return table.flattener.form_of([ArrayColumn((size,), np.uint8)]).number


def _spare_list(table: ItemTable, length: int) -> RecordList:
    """A list of blanks. A list cannot be deleted, so later saves use it again."""
    spare = next((each for each in table.spare_lists if not each.length()), None)
    if spare is None:
        table.spare_lists.append(spare := table.new_list())
    spare.splice(0, 0, length)
    return spare


def _put_text(table: ItemTable, text: str) -> int:
    count = -(-len(text) // _ROW)
    rows = np.frombuffer(text.encode().ljust(count * _ROW), np.uint8).reshape(count, _ROW)
    spare = _spare_list(table, count)
    spare.set_rows(np.arange(count, dtype=np.int64), row_form(table), rows)
    return spare.number


def copy_list(source: ItemTable, number: int, size: int, table: ItemTable) -> int:
    """Copy rows of `size` bytes from another table into a spare list, and return its number."""
    rows = source.flattener.record_list(number)
    if not (length := rows.length()):
        return table.new_list().number
    spare = _spare_list(table, length)
    for first in range(0, length, _ROWS_AT_ONCE):
        used = first + np.flatnonzero(rows.keys(range(first, min(first + _ROWS_AT_ONCE, length))))
        if len(used):
            block = np.empty((len(used), size), np.uint8)
            rows.gather(used, row_form(source, size), [block])
            spare.set_rows(used, row_form(table, size), block)
    return spare.number


def keep_only(table: ItemTable, numbers: set[int]) -> None:
    """Empty the other lists of a loaded table, since nothing will read them."""
    others = {*range(table.new_list().number + 1)} - numbers
    table.spare_lists = [table.flattener.record_list(number) for number in sorted(others)]
    tidy(table)


def tidy(table: ItemTable) -> None:
    """Empty the spare lists. If another thread's save is using them, this waits for it."""
    for spare in table.spare_lists:
        spare.select([], ANY_LENGTH)


@contextlib.contextmanager
def loading(
    path: storing.Path, kind: str, table_of: Callable[[str], dict[str, Any]]
) -> Iterator[tuple[ItemTable, str, str, Source]]:
    """Yield the table, and the texts of its containers' state and of its objects.

    `table_of` decodes the table's description. Any error inside is blamed on the file.
    """
    with storing.loading(path, kind) as (saved, source), storing.as_damage():
        (table := ItemTable()).restore({**table_of(_table_text(saved)), "objects": {}}, source)
        texts = [saved["state"], saved["objects"]]
        if "texts" in saved:
            whole = _take_text(table, saved["texts"])
            texts = [whole[start:stop] for start, stop in texts]
        yield table, texts[0], texts[1], source


def _table_text(saved: dict[str, Any]) -> str:
    if "zipped_table" not in saved:
        return str(saved["table"])
    try:
        zipped = base64.b64decode(saved["zipped_table"])
        return zlib.decompressobj().decompress(zipped, _MOST_TABLE_BYTES).decode()
    except zlib.error as error:
        raise ValueError(f"its table cannot be unpacked: {error}") from None


def _take_text(table: ItemTable, number: int) -> str:
    table.spare_lists.append(spare := table.flattener.record_list(number))
    count = checks.integer("rows", spare.length(), 1, table.state().size)
    rows = np.empty((count, _ROW), np.uint8)
    (form,) = spare.first_forms(1)  # not `row_form`, since `inspect` changes the parts
    if not spare.gather(np.arange(count, dtype=np.int64), form, [rows]):
        raise ValueError("its texts are not rows of bytes")
    tidy(table)
    return str(rows.data, "ascii")


def table_of(text: str, finder: names.Finder) -> dict[str, Any]:
    table: dict[str, Any] = typed_json.loads(text, finder.decode_in_forms)
    item_descriptions.check_table(table)
    finder.require_leave(item_descriptions.check_classes(table))
    return table


def objects_of(text: str, decode: typed_json.Decode) -> dict[int, list[Any]]:
    found = typed_json.loads(text, decode)
    values, items = found["values"], found["items"]
    if type(values) is not list or type(items) is not list or {*map(type, items)} - {list}:
        raise ValueError("the objects are lists")
    return {int(token): [values[at] for at in places] for token, *places in items}
