"""All that the integrations use of goreplay beyond its public modules.

They import no other private module, and never reach through a table to its engine. So whatever
moves inside the package, this is the only file of theirs that has to follow.
"""
# ruff: noqa: F401

import math
from typing import TYPE_CHECKING, Any

from .._base import checks
from .._base.compiling import untraced
from .._base.devices import device_name
from .._base.hooks import StandIn, Uncalled
from .._base.sizes import size_text
from .._base.types import Array, Self, Shape
from .._base.warnings import callers_frame
from .._buffer.base import Buffer
from .._checkpoint import folders, storing
from .._native.constants import MIN_INDEXED_SIZE
from .._native.copies import ADDS
from .._native.locks import new_lock
from .._native.marshalling import ends_and_real, flags_at
from .._native.replay import Steps
from .._native.system import at_fork
from .._records.columns import ArrayColumn
from .._records.items import ItemTable
from .._records.watching import Watch
from .._schema.arrays import NUMERIC_KINDS, UnevenError, alike, cast, conform, numpy_dtype, to_array
from .._schema.inputs import copier
from .._schema.layout import Layout
from .._schema.leaves import Leaf, objects
from .._schema.messages import described
from .._schema.parts import Part
from .._schema.skeletons import Nested, map_leaves
from .._schema.spaces import part_of_space
from .._steps import copying, mistakes, queries
from .._steps.lookahead import Lookahead, checked_depth
from .._steps.streams import Stream
from .._steps.table import StepTable, replace_table, table_of
from .._stored import stored
from ..buffer import ReplayBuffer
from ..containers._checkout import Checkout
from ..containers._indexing import on_host
from ..containers._lock import LOCK
from ..containers._row_array import RowArray
from ..containers.arrays import packed_zeros, zeros

if TYPE_CHECKING:
    from ..containers import _tensor_rows as tensor_rows
    from ..containers._stored_tensors import SHARING, StoredTensor
else:

    def __getattr__(name: str) -> Any:
        """These need torch, which Gymnasium's users may lack."""
        if name not in ("SHARING", "StoredTensor", "tensor_rows"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ..containers import _stored_tensors, _tensor_rows

        return _tensor_rows if name == "tensor_rows" else getattr(_stored_tensors, name)


def advised(table: StepTable, advice: dict[int, str], remedy: str = "") -> StepTable:
    """Word the table's errors for a framework: wrong wiring, and use of a copy in a child."""
    table.advisor.advice, table.copies.remedy = advice, remedy or table.copies.remedy
    return table


def is_shared(table: StepTable) -> bool:
    return table.engine.shared


def before_own_draw(table: StepTable) -> None:
    """The caller is about to draw ids by itself, which the table would take for a plain `get`."""
    if table.copies.involved:
        table.copies.before_read(drawing=True)


def retire(buffer: ReplayBuffer) -> None:
    """Another buffer takes this one's place, so children's copies of it are out of date."""
    table_of(buffer).copies.outdate_children(ADDS)


def with_extras(table: StepTable, layout: Layout, leaves: dict[Any, Leaf]) -> StepTable:
    """A copy of the table whose dict of extras has more keys. They are zeros so far."""
    old, wider = layout.extras, StepTable(table.settings)
    extras = Part(old.skeleton | dict.fromkeys(leaves), [*old.leaves, *leaves.values()])
    layout = Layout(layout.parts | {"extras": extras}, None, (), layout.obs_fields)
    copying.succeed(wider, table, layout)
    return wider


def save_arrays(kind: str, arrays: dict[Any, zeros], leading: Shape, path: storing.Path) -> None:
    """Write packed arrays that share their frames. Each has a row for each place in `leading`."""
    states = {name: x.__getstate__() for name, x in arrays.items()}
    table: ItemTable = next(iter(states.values()))["table"]
    tensors = [(name, state["list"], state["column"]) for name, state in states.items()]
    ours = {"class": kind, "attributes": {}, "leading": leading, "tensors": tensors}
    storing.save(path, table.engine, lambda: (table.describe()[0] | ours, []))


def load_arrays(kind: str, path: storing.Path) -> tuple[dict[Any, zeros], Shape]:
    with storing.loading(path, kind) as (saved, content), storing.as_damage():
        (table := ItemTable()).restore(saved, content)
        arrays = {
            name: storing.instance(zeros, {"table": table, "list": number, "column": column})
            for name, number, column in saved["tensors"]
        }
        if any(len(x) != math.prod(saved["leading"]) for x in arrays.values()):
            raise ValueError("the tensors differ in length")
        return arrays, saved["leading"]
