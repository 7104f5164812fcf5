"""Chooses a join for each member, from all that the program does with its column."""

import ast
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from ..code import Code, last_name
from .project import CannotRewriteError, Member, called, full_name
from .rewrites import Parts, Rewrites, bound_names

ARRAY = "numpy.array"
_JOINS = {f"numpy.{x}": f"numpy.{x}" for x in ("array", "concatenate", "stack", "vstack")}
_JOINS |= {f"torch.{x}": f"torch.{x}" for x in ("cat", "stack", "vstack")}
_JOINS |= {"numpy.asarray": ARRAY, "torch.concat": "torch.cat"}
_STACKS = {ARRAY, "numpy.stack", "torch.stack"}  # each value becomes one row, whatever its shape
_MOVES = {"cpu", "cuda", "to"}
_DTYPES = {"bool", "bool_", "double", "float", "float32", "float64", "int", "long", "uint8"}
_DTYPES |= {"int8", "int16", "int32", "int64"}
_TYPED = {f"torch.{x}Tensor" for x in ("", "Bool", "Byte", "Double", "Float", "Int", "Long")}
_TYPED |= {f"numpy.{x}" for x in _DTYPES}


class Use(Enum):
    JOIN = auto()  # `np.stack(column)`, which the container can do in its place
    COPY = auto()  # `torch.tensor(column, dtype=x)`, which gives the same for an array
    VIEW = auto()  # the same, but it may return that array's own memory
    LENGTH = auto()  # its own, or the shape of a value
    MASK = auto()  # which values are not None
    OTHER = auto()  # it must get the very values that it had


class Column(NamedTuple):
    """The values that the drawn items have for a member."""

    members: tuple[int, ...]  # several for the variable of a loop over columns
    present: bool = False  # those that are None are left out
    often: bool = False  # this place may be reached more than once for one draw
    maybe: bool = False  # or not at all


class Need(NamedTuple):
    column: Column
    use: Use
    join: str = ""
    call: ast.Call | None = None  # the join's, if it can be taken out


class Choice(NamedTuple):
    """What is rewritten if these members are joined, and if they are not. They go together."""

    members: tuple[int, ...]
    joined: Rewrites
    plain: Rewrites


@dataclass
class Findings:
    rewrites: Rewrites = field(default_factory=dict)  # whatever the joins are
    needs: list[Need] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    lengths: list[ast.expr] = field(default_factory=list)  # the `items` of each `len(items)`
    by_key: bool = False  # the steps are dicts, whose order may vary

    def add(self, other: "Findings") -> None:
        self.rewrites |= other.rewrites
        self.needs += other.needs
        self.choices += other.choices
        self.lengths += other.lengths
        self.by_key |= other.by_key

    def without_edits(self) -> bool:
        """Leave the code that was followed as it is, and say so, unless it needs an edit."""
        calls = [x for x in self.needs if x.use is Use.JOIN]
        if self.rewrites or self.choices or self.lengths or any(x.join != ARRAY for x in calls):
            return False
        for at, need in enumerate(self.needs):
            if need in calls:  # np.array of what np.array has made changes nothing
                is_copy = need.call and last_name(need.call.func) == "array"
                self.needs[at] = Need(need.column, Use.COPY if is_copy else Use.VIEW, ARRAY)
        return True


def join_named(code: Code, function: ast.expr) -> str:
    return _JOINS.get(full_name(code, function), "")


def need_of(code: Code, call: ast.Call, column: Column, members: list[Member]) -> Need:
    """What a call needs of the column that is its first argument."""
    name, join = called(code, call), join_named(code, call.func)
    options = {x.arg: x.value for x in call.keywords}
    if len(call.args) == 2:
        options["dtype" if join == ARRAY else "axis"] = call.args[1]
    if len(call.args) > 2:
        return Need(column, Use.OTHER)
    if name == "len":
        return Need(column, Use.LENGTH)
    if join and all(x in ("axis", "dim") and ast.unparse(y) == "0" for x, y in options.items()):
        return Need(column, Use.JOIN, join, call)
    chosen = [members[at] for at in column.members]
    if name in _TYPED:
        is_same = not options
    elif join == ARRAY or name in ("torch.tensor", "torch.as_tensor"):
        # With no dtype, torch makes float32 of Python's floats, and has its own rules for a mix.
        # A later step may have a list of them, as a final state, where the run saw only arrays.
        is_cast = _is_made_float(code, call)
        is_typed = _is_dtype(code, options.get("dtype")) or (
            "dtype" not in options
            and all(x.kind == "array" and (is_cast or x.dtype == "float64") for x in chosen)
        )
        is_same = is_typed and options.keys() <= {"dtype", "device"}
    else:
        is_same = False
    if not (is_same and all(_fits(ARRAY, x) for x in chosen)):
        return Need(column, Use.OTHER)
    return Need(column, Use.COPY if name in (ARRAY, "torch.tensor") else Use.VIEW, ARRAY)


def _is_made_float(code: Code, tensor: ast.expr) -> bool:
    call = code.method_call(tensor)
    name = last_name(call.func) if call else ""
    return name == "float" or bool(call and name in _MOVES and _is_made_float(code, call))


def _is_dtype(code: Code, node: ast.expr | None) -> bool:
    if isinstance(node, ast.Constant):
        return node.value in _DTYPES
    library, _, name = full_name(code, node).rpartition(".") if node else ("", "", "")
    return library in ("", "numpy", "torch") and name in _DTYPES


def _fits(join: str, member: Member, present: bool = False) -> bool:
    """Whether the join is sure to take such values."""
    kinds = ("tensor",) if join.startswith("torch.") else ("array", "number", "numbers")
    if member.kind not in kinds or (member.optional and not present):
        return False
    shape = () if member.kind == "number" else member.shape
    return shape is not None and (bool(shape) or not join.endswith(("cat", "concatenate")))


def _is_like_array(join: str, member: Member) -> bool:
    is_vector = member.kind == "array" and len(member.shape or ()) == 1
    return is_vector and join in ("numpy.stack", "numpy.vstack")


def _join_for(needs: list[Need], member: Member) -> str:
    """The one join that serves all these needs, or "" if there is none."""
    uses, reads = {x.use for x in needs}, [x for x in needs if x.join]
    kinds = {(ARRAY if _is_like_array(x.join, member) else x.join, x.column.present) for x in reads}
    if Use.OTHER in uses or len(kinds) != 1:
        return ""
    join = reads[0].join if len({x.join for x in reads}) == 1 else ARRAY
    present = reads[0].column.present
    # Where all are None the container gives None, and these joins raise. np.array does not.
    if (present and join == ARRAY) or (Use.MASK in uses and not present):
        return ""
    if Use.LENGTH in uses and (present or join not in _STACKS):
        return ""
    if _is_shared(reads) and any(x.use is Use.VIEW or _is_bare(x) for x in reads):
        return ""
    # The join now happens at the draw, so it must not raise where the program would have left it.
    is_sure = any(not x.column.maybe for x in reads) and (present or not member.optional)
    return join if is_sure or _fits(join, member, present) else ""


def _is_shared(reads: list[Need]) -> bool:
    return len(reads) > 1 or reads[0].column.often


def _is_bare(need: Need) -> bool:
    """Whether it is a join beside which no function to copy can be named."""
    return need.use is Use.JOIN and not (need.call and isinstance(need.call.func, ast.Attribute))


class Plan(NamedTuple):
    join: str  # as it is to be written
    optional: str  # likewise, or ""
    rewrites: Rewrites
    joins_any: bool


def choose(found: Findings, members: list[Member], code: Code, place: ast.AST) -> Plan:
    """`place` is where the joins are to be named."""
    names = _spellings(code, place)
    needs = [[x for x in found.needs if at in x.column.members] for at in range(len(members))]
    joins = [_join_for(*pair) for pair in zip(needs, members, strict=True)]
    written = [_written(*pair, names) for pair in zip(joins, members, strict=True)]
    ties = [x.members for x in found.choices] + [x.column.members for x in found.needs]
    for _ in members:  # as often as one tie can lead to another
        for tie in (x for x in ties if not all(written[at] for at in x)):
            written = ["" if at in tie else each for at, each in enumerate(written)]

    rewrites, optional = dict(found.rewrites), []
    for choice in found.choices:
        rewrites |= choice.joined if written[choice.members[0]] else choice.plain
    for at in (at for at, each in enumerate(written) if each):
        reads = [x for x in needs[at] if x.join]
        optional += [members[at].name] if reads[0].column.present else []
        for call in (x.call for x in reads if x.call):
            if _is_shared(reads) or call not in rewrites:
                rewrites[call] = _without_join(call, joins[at], _is_shared(reads))
    for items in found.lengths:
        rows = (at for at, x in enumerate(written) if not x or joins[at] in _STACKS)
        name = next((members[at].name for at in rows if members[at].name not in optional), None)
        if name is None:
            raise CannotRewriteError
        rewrites[items] = items, accessor(name, found.by_key)

    listed = _literal(optional[0] if len(optional) == 1 else optional) if optional else ""
    return Plan(_argument(written, members, found.by_key), listed, rewrites, any(written))


def accessor(name: str | int, by_key: bool) -> str:
    return f".{name}" if isinstance(name, str) and not by_key else f"[{_literal(name)}]"


def _literal(value: object) -> str:
    text = repr(value)
    return text if '"' in text or "\\" in text else text.replace("'", '"')


def _without_join(call: ast.Call, join: str, is_shared: bool) -> Parts:
    if not (is_shared and isinstance(call.func, ast.Attribute)):
        return (call.args[0],)
    # Each of the joins made a new array, which the program may write into.
    return call.func.value, ".clone(" if join.startswith("torch.") else ".copy(", call.args[0], ")"


def _written(join: str, member: Member, names: dict[str, str]) -> str:
    library, _, function = join.partition(".")
    if library in names:
        return f"{names[library]}.{function}"
    # The container's own stacking needs no import. It would keep a transposed array's layout.
    is_default = join == ARRAY and _fits(join, member) and len(member.shape or ()) <= 1
    return names.get(join, "None" if is_default and member.kind != "numbers" else "")


def _spellings(code: Code, place: ast.AST) -> dict[str, str]:
    """The name that each module or function has here, if it is surely imported by now."""
    function, hidden = code.function(place), bound_names(code, place)
    line = getattr(place, "lineno", 0)
    statements = [x for x in code.tree.body if function or x.lineno < line]
    statements += [x for x in (function.body if function else ()) if x.lineno < line]
    imports = [x for x in statements if isinstance(x, ast.Import | ast.ImportFrom)]
    names = [(y.asname or y.name).partition(".")[0] for x in imports for y in x.names]
    return {code.imports[x]: x for x in names if x in code.imports and x not in hidden}


def _argument(written: list[str], members: list[Member], by_key: bool) -> str:
    joins = [each or "tuple" for each in written]
    if len(set(joins)) == 1:
        return "join={}" if joins[0] == "None" else joins[0]
    if not by_key:
        return f"({', '.join(joins)})"
    pairs = (f"{_literal(x.name)}: {join}" for x, join in zip(members, joins, strict=True))
    return f"{{{', '.join(pairs)}}}"


def is_as_array(code: Code, node: ast.AST) -> bool:
    """Whether it is `np.array(x)` or the like, with no option that changes a value."""
    return (
        isinstance(node, ast.Call)
        and join_named(code, node.func) == ARRAY
        and len(node.args) == 1
        and all(x.arg == "copy" for x in node.keywords)
    )
