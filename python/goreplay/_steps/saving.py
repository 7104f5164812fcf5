"""What checkpoints, pickles and other processes are told of a StepTable."""

from typing import TYPE_CHECKING, Any

from .._base import checks
from .._checkpoint import typed_json
from .._native.handle import MAX_STREAM_BLOCK
from .._native.table import Table
from .._native.transfer import SavedColumn, Source
from .._schema.layout import Layout

if TYPE_CHECKING:
    from .table import StepTable

KIND = "goreplay.ReplayBuffer"  # the class that its checkpoints name


def layout_text(table: "StepTable", layout: Layout) -> str:
    try:
        return typed_json.dumps(layout.description(), "the step")
    except typed_json.NeedsPickleError as error:
        raise TypeError(f"a shared buffer needs plain keys, such as strings: {error}") from None


def layout_of_text(table: "StepTable", text: str) -> Layout:
    return _layout_of(table, typed_json.loads(text))


def _layout_of(table: "StepTable", description: dict[str, Any]) -> Layout:
    return Layout.of_description(description, table.settings.history_length, table.settings.spaces)


def describe(
    table: "StepTable", for_child: bool = False
) -> tuple[dict[str, Any], list[SavedColumn]]:
    """The description that checkpoints and pickles store, and the columns of their content.

    The description's keys are those of format 1, whatever the attributes are called now.
    """
    engine, layout = table.engine, table.find_layout()
    if not for_child:
        table.copies.check_children()
    table.copies.note_use()
    # In a forked child, the first call into Go mixes the pending seeds into the generator. Make
    # that call now, so that the seeds are not both listed below and already mixed in.
    Table.size(table)
    description: dict[str, Any] = {
        "settings": table.settings.description(),
        "layout": layout and layout.description(),
        "keys": engine.pending_seeds.copy(),
        "children": engine.forks,
        "seat": engine.stream_block,
    }
    if (version := table.settings.format(layout)) > 1:
        description["format"] = version
    return description, layout.columns() if layout else []


def restore(table: "StepTable", description: dict[str, Any], content: Source) -> "StepTable":
    """The reverse of `describe`, for a new table."""
    if description["layout"] is not None:
        table.load(_layout_of(table, description["layout"]), content)
    engine = table.engine
    engine.use_stream_block(checks.integer("seat", description["seat"], 0, MAX_STREAM_BLOCK))
    engine.forks = checks.integer("children", description["children"], 0, 2**62)
    engine.reseed([checks.integer("key", x, 0, 2**64 - 1) for x in description["keys"]])
    return table
