"""Reads the checkpoint of a container or a tree, without torch or the program's classes."""

import collections
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.sizes import size_text
from ..._base.types import Array
from ..._checkpoint import descriptions, typed_json
from ..._records import item_descriptions, names, recipes, saving
from ..._records.columns import NUMPY_DTYPES
from ..._records.items import ItemTable
from ...containers._array_checkpoints import list_of
from ...containers._structured import check_row_column, row_column
from .summary import Summary, note_priorities
from .text import printable

_STEPS, _MOST_FIELDS, _MOST_PLACES = 8, 64, 2**22
_WIDTHS = {"bfloat16": 2, "complex32": 4}  # of torch's own dtypes. The rest have one byte.


@dataclass
class Step:
    heading: str
    values: list[tuple[str, Any]]  # by path


def read(path: Path, kind: str) -> tuple[Summary, list[Step]]:
    """The summary, and the steps for the page."""
    fields: dict[int, list[tuple[str, str, str]]] = {}  # by form: path, type and shape

    def table_of(text: str) -> dict[str, Any]:
        table = typed_json.loads(text, _decode)
        item_descriptions.check_table(table)
        fields.update({number: _fields(parts) for number, parts, _ in table["forms"]})
        forms = [(number, _flat(parts), cuts) for number, parts, cuts in table["forms"]]
        return {**table, "forms": forms, "by_value": ()}

    with saving.loading(path, kind, table_of) as (table, text, objects, source):
        table.engine.check()
        table.flattener.adopt(saving.objects_of(objects, _decode))
        states = typed_json.loads(text, _decode)
        state = states[0][1]
        summary = Summary(printable(str(path)), [], None)
        summary.note("File", f"{size_text(source.size)}, every checksum verified")
        summary.note("Class", kind)
        summary.note_settings(_settings(kind, table, state))
        if kind.endswith("SegmentTree"):
            _note_leaves(summary, _leaves(state), kind)
            return summary, []
        if kind == "goreplay.zeros":
            return summary, _of_arrays(summary, table, [state for _, state in states])
        steps = _of_items(summary, table, fields, state, kind.endswith("SumTree"))
        if stored := table.state().size:
            figures = table.stats()
            summary.note(
                "Bytes a step",
                f"{source.size / stored:,.0f} in the file, {figures['bytes_per_step']:,.0f} loaded",
            )
            summary.note("Frames", f"{figures['frames']:,}")
        if kept := len(table.flattener.objects):
            summary.note("By reference", f"{kept:,} items have a value that was not copied")
        return summary, steps


def _settings(kind: str, table: ItemTable, state: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {"maxlen": table.capacity if kind == "goreplay.deque" else None}
    for name, value in () if kind == "goreplay.zeros" else state.items():
        if not name.startswith("_") and isinstance(value, int | float | str | np.number):
            found[name] = value
    return found | {"compress": table.compress}


def _decode(kind: str, parts: Any) -> Any:
    """A name stands for a class, and a plain value for any of its objects."""
    if kind == "name":
        return names.Name(*parts)
    if kind == "enum":
        return f"{names.Name(*parts[0]).name}.{parts[1]}"
    if kind == "bytes":
        return parts.encode("latin-1")
    return parts[0] if kind == "tensor" else tuple(parts[1:])


def _flat(parts: list[Any]) -> list[Any]:
    """The parts of a plain tuple that has the same values, with arrays in the place of tensors."""
    flat = [part for part in parts if part[0] in ("value", "none", "object", "transposed")]
    count = sum(part[0] != "transposed" for part in flat)
    for at, part in enumerate(flat):
        if part[0] == "value" and part[1][0] == "tensor":
            _, shape, name, _ = part[1]
            dtype = name if name in NUMPY_DTYPES else f"i{_WIDTHS.get(name, 1)}"
            flat[at] = "value", ("array", shape, np.dtype(dtype).str)
    return [*flat, ("tuple", count)]


def _fields(parts: list[Any]) -> list[tuple[str, str, str]]:
    stack: list[list[tuple[str, str, Any]]] = []
    for part in parts:
        if part[0] == "value":
            stack.append([("", *_type_and_shape(part[1]))])
        elif part[0] in ("none", "object"):
            stack.append([("", "None" if part[0] == "none" else "by reference", None)])
        elif part[0] == "transposed":
            ((path, name, shape),) = stack[-1]
            stack[-1] = [(path, name, tuple(shape[axis] for axis in part[1]))]
        else:
            start = len(stack) - item_descriptions.member_count(part)
            found = zip(_labels(part), stack[start:], strict=False)
            stack[start:] = [[(label + x[0], *x[1:]) for label, member in found for x in member]]
    return [(f"item{x[0]}", x[1], "" if x[2] is None else str(x[2])) for x in stack[0]]


def _type_and_shape(column: Any) -> tuple[str, tuple[int, ...]]:
    kind, *details = column
    if kind == "tensor":
        return f"torch.{details[1]:.40}", tuple(details[0])
    if kind == "structured":
        return f"{row_column(column).dtype!s:.400}", ()
    if kind == "python scalar":
        return f"{details[0]:.40}", ()
    dtype = descriptions.numeric_dtype(details[-1])
    return dtype.name, tuple(details[0]) if kind == "array" else ()


def _labels(part: Any) -> Iterator[str]:
    """How to write each member of a group in a path."""
    if part[0] == "dict":
        yield from (f"[{key!r:.80}]" for key in part[1])
    elif part[0] in ("dataclass", "named tuple"):
        yield from (f".{x!s:.80}" for x in (part[1] if part[0] == "dataclass" else part[2].fields))
    elif part[0] == "recipe":
        yield from _recipe_labels(part[2], "")
    elif part[0] == "class and members":
        yield ".__class__"
    yield from (f"[{at}]" for at in itertools.count())


def _recipe_labels(node: recipes.Recipe, path: str) -> Iterator[str]:
    if node == recipes.MEMBER:
        yield path
    elif node[0] == "object":
        for part in (node[2], node[3], ("list", *node[4]), ("dict", *node[5])):
            yield from _recipe_labels(part, path)
    elif node[0] == "dict":
        for key, value in zip(node[1::2], node[2::2], strict=True):
            yield from _recipe_labels(key, f"{path}.key")
            yield from _recipe_labels(value, f"{path}.{key[-1]!s:.80}")
    elif node[0] in ("tuple", "list"):
        for at, part in enumerate(node[1:]):
            yield from _recipe_labels(part, f"{path}[{at}]")


def _leaves(state: dict[str, Any]) -> Array:
    nodes = np.array(state["_tree"], np.float64)
    if nodes.ndim != 1 or len(nodes) < 2:
        raise ValueError("a tree is a vector of nodes")
    return nodes[len(nodes) // 2 :]


def _note_leaves(summary: Summary, leaves: Array, kind: str) -> None:
    is_set = leaves != (np.inf if "Min" in kind else 0)
    summary.note("Leaves", f"{np.count_nonzero(is_set):,} of {len(leaves):,} are set")
    if is_set.any():
        summary.priorities = leaves[is_set]
        note_priorities(summary, are_drawn="Min" not in kind)


def _of_items(
    summary: Summary, table: ItemTable, fields: Any, state: dict[str, Any], is_tree: bool
) -> list[Step]:
    items = table.flattener.record_list(0)
    length = items.length()
    forms = items.first_forms(min(length, _MOST_PLACES))
    counts = collections.Counter(filter(None, forms))
    stored = table.state().size
    summary.note("Items", f"{stored:,}" + f", and {length - stored:,} None" * (length > stored))
    if len(counts) > 1:
        summary.note("Forms", f"{len(counts):,} combinations of structure, shapes and types")
    schema = dict.fromkeys(field for form, _ in counts.most_common() for field in fields[form])
    summary.schema = [(printable(x), printable(y), z) for x, y, z in [*schema][:_MOST_FIELDS]]
    places = np.flatnonzero(forms)
    if is_tree and state["n_entries"]:
        summary.priorities = (leaves := _leaves(state))[: state["n_entries"]]
        note_priorities(summary)
        places = places[np.argsort(leaves[places], kind="stable")]
    steps = []
    for at in places[::-1][:_STEPS].tolist():
        heading = f"Item {at:,}"
        if summary.priorities is not None:
            heading += f", priority {leaves[at]:.4g}"
        values = zip(fields[forms[at]], items.read(at), strict=True)
        steps.append(Step(heading, [(x[0], _as_numbers(x[1], value)) for x, value in values]))
    return steps


def _as_numbers(type_name: str, value: Any) -> Any:
    if type_name == "torch.bfloat16":  # the upper half of a float32
        return (np.asarray(value, np.int32) << 16).view(np.float32)
    is_opaque = type_name.startswith("torch.") and type_name[6:] not in NUMPY_DTYPES
    return value.tobytes() if is_opaque else value


def _of_arrays(summary: Summary, table: ItemTable, states: list[dict[str, Any]]) -> list[Step]:
    steps = [Step(f"Row {at}", []) for at in range(_STEPS)]
    for number, state in enumerate(states):
        check_row_column(state["column"])
        name, shape = _type_and_shape(state["column"])
        rows = table.flattener.record_list(list_of(state))
        shape = (*state.get("leading", [rows.length()]), *shape)
        summary.schema.append((f"array {number}", printable(name), f"{shape!s:.200}"))
        for at, step in enumerate([] if "chunks" in state else steps[: rows.length()]):
            if row := rows.read(at):
                for field, value in enumerate(row):
                    label = f"array {number}" + (f", field {field}" if len(row) > 1 else "")
                    step.values.append((label, _as_numbers(name, value)))
    return [step for step in steps if step.values]
