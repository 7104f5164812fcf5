"""Writes the edit for the storage that a run found, with the options that it chose."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .. import batches, flow, hazards, plan, storage, words
from ..allocations import Allocation, Kind, allocation, extra_argument, with_argument
from ..code import Code, last_name, position
from ..source import Edit, Source
from ..storage import Storage
from . import array_calls
from .instrumenting import is_factory
from .jobs import Line, Memory, ObstacleError, Option, Part, Result
from .project import Files

Edits = dict[Path, list[Edit]]
_SB3 = "goreplay.integrations.sb3"


@dataclass
class Editor:
    files: Files
    memory: Memory
    option: Option
    search: Result
    edits: Edits = field(default_factory=lambda: defaultdict(list))
    batch: Edits = field(default_factory=lambda: defaultdict(list))
    notes: list[tuple[Line, str]] = field(default_factory=list)

    def write(self) -> None:
        parts = sorted(self.memory.parts, key=lambda x: x.site.span)
        self.path = parts[0].site.path
        self.source, self.code = self.files[self.path]
        self.options = ["compress=True"] * self.option.compress
        for part in parts:
            if part.obstacle:
                raise ObstacleError(part.site.line, part.obstacle)
            if part.kind in ("deque", "list", "objects"):
                self._sequence(part)
            elif part.kind != "array":
                self._library(part)
        self._arrays([x for x in parts if x.kind == "array"])

    def result(self, batch: bool) -> Edits:
        merged = {path: list(edits) for path, edits in self.batch.items()} if batch else {}
        for path, edits in self.edits.items():
            taken = merged.setdefault(path, [])
            # Both may rewrite one draw.
            taken += [x for x in dict.fromkeys(edits) if not any(_overlap(x, y) for y in taken)]
        ours = merged[self.path]
        imports = plan.import_edit(self.source, min(ours).start)
        kind = self.memory.parts[0].kind.partition(" ")[0]
        if kind in ("sb3", "torchrl"):
            module = f"goreplay.integrations.{kind}"
            imports = imports or self._before(
                self.files.node(self.memory.parts[0].site), "import goreplay"
            )
            imports = [x._replace(text=x.text.replace("goreplay", module)) for x in imports]
        ours[:0] = imports
        return merged

    def _replace(self, part: Part, node: ast.expr, text: str) -> None:
        if part.condition and node is self.files.node(part.site):
            text = f"{text} if {part.condition} else {self.source.segment(node)}"
            is_whole = isinstance(self.code.parent[node], ast.stmt | ast.DictComp | ast.Dict)
            text = text if is_whole else f"({text})"
        self.edits[self.path].append(self.source.replace(node, text))

    def _before(self, node: ast.expr, line: str) -> list[Edit]:
        statement = self.code.statement(node)
        start = self.source.start(statement)
        indent = self.source.text[self.source.line_start(statement.lineno) : start]
        between = "; " if indent.strip() else self.source.newline(statement.lineno) + indent
        return [Edit(start, start, line + between)]

    def _review(self, part: Part, found: Storage) -> None:
        review = hazards.review(self.source, self.code, found)
        own = {x.node.lineno for x in found.allocations if x.kind is Kind.ARRAY}
        for number, reason in sorted(review.obstacles + review.notes):
            line = self.path, number
            # A line that ran is judged by the verified run, if that would show its fault.
            if number in own or (line in self.search.ran and not hazards.is_silent(reason)):
                continue
            if (number, reason) in review.obstacles and part.kind != "array":
                raise ObstacleError(line, reason)
            self.notes.append((line, reason))
        if not part.condition:
            self.edits[self.path] += review.edits

    # Lists and deques

    def _sequence(self, part: Part) -> None:
        source, code, node = self.source, self.code, self.files.node(part.site)
        options = self.options + [f"by_value=[{', '.join(self._types(part))}]"] * bool(
            part.by_value
        )
        if is_factory(node, code.parent[node]):
            name = "goreplay.deque" if part.kind == "deque" else "goreplay.List"
            self._replace(part, node, f"lambda: {name}({', '.join(options)})" if options else name)
            return
        found = gathered(source, code, node)
        made = found.allocations if found and found.allocations else [self._sequence_at(part)]
        if (
            found
            and isinstance(node, ast.Call | ast.List | ast.ListComp)
            and node in found.other_values
        ):
            found.other_values.remove(node)
            found.allocations = made = [*found.allocations, self._sequence_at(part)]
        for value in list(found.other_values) if found and part.kind == "list" else ():
            if found and last_name(getattr(value, "func", None)) == "load":  # from an older pickle
                found.other_values.remove(value)
                made = [
                    *made,
                    Allocation(value, Kind.LIST, source.wrap(value, "goreplay.List(", ")")),
                ]
        for each in made:
            if each.obstacle:
                raise ObstacleError((self.path, each.node.lineno), each.obstacle)
            edits = with_argument(source, each, ", ".join(options)) if options else each.edits
            self._replace(part, each.node, _applied(source, each.node, edits))
            for module, name in part.by_value:
                if self._needs_import(module, top := name.partition(".")[0]):
                    self.edits[self.path] += self._before(each.node, f"from {module} import {top}")
        if found and found.allocations:
            self._review(part, found)
            self._review_callers(found)
            if not part.condition:
                self._batch(part, found)

    def _review_callers(self, found: Storage) -> None:
        """Refuse a line that did not run, and would change a value that its function has stored."""
        writers = (self.code.function(x) for x in found.uses if flow.written(self.code, x))
        functions = [(self.path, x) for x in writers if x]
        for home, function in functions:
            callers = self.search.callers.get((home, function.lineno), ())
            for path, call in self.files.calls(callers):
                if last_name(call.func) == function.name:
                    self._review_arguments(path, call)
                    outer = self.files[path].code.function(call)
                    if outer and (path, outer) not in functions:
                        functions.append((path, outer))

    def _review_arguments(self, path: Path, call: ast.Call) -> None:
        code = self.files[path].code
        stored = flow.parts(code, [*call.args, *(x.value for x in call.keywords)])
        mentions = (y for x in stored if isinstance(x, ast.Name) for y in code.mentions(x))
        for node in mentions:
            if not isinstance(node, ast.Name) or (path, node.lineno) in self.search.ran:
                continue
            # `reward += x` only gives the name another number.
            is_sum = isinstance(code.parent[node], ast.AugAssign)
            rebinds = is_sum and not words.is_observation(node.id)
            if flow.changes(code, node) and not (rebinds or _is_being_built(code, node, call)):
                raise ObstacleError(
                    (path, node.lineno),
                    f"a line that did not run changes `{node.id}`, which may be stored by then. "
                    "Store a copy of it",
                )

    def _sequence_at(self, part: Part) -> Allocation:
        node = self.files.node(part.site)
        if made := allocation(self.source, self.code, node):
            return made
        if part.kind == "list" and not isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            return Allocation(node, Kind.LIST, self.source.wrap(node, "goreplay.List(", ")"))
        raise ObstacleError(part.site.line, "it is made elsewhere, in code that cannot be edited")

    def _types(self, part: Part) -> Iterator[str]:
        return (name for _, name in part.by_value)

    def _needs_import(self, module: str, name: str) -> bool:
        known = name in self.code.imports or any(x.name == name for x in self.code.classes)
        return not (known or module == "builtins")

    def _batch(self, part: Part, found: Storage) -> None:
        callers = {x for x in {path for path, _ in self.search.ran} if _may_use(x, found)}
        files = {path: self.files[path] for path in {self.path, *callers}}
        always = not found.other_values
        changes = batches.edits(files, self.path, found.uses, part.members, always_container=always)
        for path, edits in changes.items():
            self.batch[path] += edits

    # Arrays

    def _arrays(self, parts: list[Part]) -> None:
        nodes = [array_calls.with_conversions(self.code, self.files.node(x.site)) for x in parts]
        functions = {self.code.function(x) for x in nodes}
        sharing = self.option.share and len(functions) == 1
        first = _plain_name(self.source, self.code, nodes, parts) if sharing else ""
        latest = next(plan.unused_names(self.code)) if sharing and not first else ""
        if latest:
            body = (self.code.function(nodes[0]) or self.code.tree).body
            opening = next(x for x in (*self.code.ancestors(nodes[0]),) if x in body)
            self.edits[self.path] += self._before(opening, f"{latest} = None")  # type: ignore[arg-type]
        for part, node in zip(parts, nodes, strict=True):
            arguments, device = array_calls.arguments(self.source, self.code, part, node)
            arguments += self.options
            if device and "cpu" not in device:
                remark = f"goreplay.zeros is in RAM, and raises if `{device}` is not the CPU"
                self.notes.append((part.site.line, remark))
            if latest:
                text = f"({latest} := goreplay.zeros({', '.join(arguments)}, share={latest}))"
            else:
                arguments += [f"share={first}"] * bool(first and node is not nodes[0])
                text = f"goreplay.zeros({', '.join(arguments)})"
            self._replace(part, node, text)
            if (found := gathered(self.source, self.code, node)) and found.allocations:
                self._review(part, found)

    # Stable-Baselines3 and TorchRL

    def _library(self, part: Part) -> None:
        node, text = self.files.node(part.site), self.source.segment
        if not isinstance(node, ast.Call) or last_name(node.func) == "load":
            raise ObstacleError(part.site.line, "it is loaded, or made inside a library")
        keywords = {x.arg: x.value for x in node.keywords}
        added = {"compress": "True"} if self.option.compress else {}
        if part.kind == "sb3 model":
            if "n_steps" in keywords:  # SB3 does not pass it on to a buffer that it does not know
                added["n_steps"] = text(keywords["n_steps"])
            entries = [f'"{name}": {value}' for name, value in added.items()]
            if entries and (own := keywords.get("replay_buffer_kwargs")):
                entries.insert(0, f"**({text(own)} or {{}})")
            added = {"replay_buffer_class": f"{_SB3}.ReplayBuffer"}
            added |= {"replay_buffer_kwargs": f"{{{', '.join(entries)}}}"} if entries else {}
        else:
            ours = "goreplay.integrations.torchrl.Storage"
            ours = f"{_SB3}.ReplayBuffer" if part.kind == "sb3" else ours
            self.edits[self.path].append(self.source.replace(node.func, ours))
        for name, value in added.items():
            self.edits[self.path].append(
                self.source.replace(keywords[name], value)
                if name in keywords
                else extra_argument(self.source, node, f"{name}={value}")
            )


def gathered(source: Source, code: Code, node: ast.expr) -> Storage | None:
    """The variable or attribute that is given this value, or that this expression is."""
    if isinstance(node, ast.Name | ast.Attribute):
        return storage.gather(source, code, node, None)
    for target in ast.walk(code.statement(node)):
        if isinstance(target, ast.Name | ast.Attribute):
            for key, value in storage.assignments(code, target):
                if value is node:
                    return storage.gather(source, code, target, key)
    return None


def _overlap(one: Edit, other: Edit) -> bool:
    return one.start < other.end and other.start < one.end


def _applied(source: Source, node: ast.expr, edits: Iterable[Edit]) -> str:
    after = len(source.text) - source.end(node)
    text = source.edited_text(edits)
    return text[source.start(node) : len(text) - after]


def takes_turns(files: Files, part: Part) -> bool:
    """Whether the list is handed to another attribute and made anew, as in a queue of two lists."""
    source, code = files[part.site.path]
    found = part.kind == "list" and gathered(source, code, files.node(part.site))
    if not found or len(found.allocations) < 2:
        return False
    makers = {code.function(x.node) for x in found.allocations}
    for use in found.uses:
        match code.parent[use]:
            case ast.Assign([ast.Attribute()], value) if value is use:
                if code.function(use) in makers:
                    return True
    return False


def _is_being_built(code: Code, name: ast.Name, storing: ast.Call) -> bool:
    """Whether the name holds a new value, which that call is yet to store."""
    return position(name) < position(storing) and all(
        isinstance(code.assigned(x), ast.Dict | ast.List | ast.Call)
        and position(x) < position(name)
        and code.function(x) is code.function(storing)
        and code.loops(x) == code.loops(storing)
        for x in code.assignments(name)
    )


def _may_use(path: Path, found: Storage) -> bool:
    """Spares reading the many files that have nothing to do with the memory."""
    methods = [getattr(x, "name", "_") for x in found.owner.body] if found.owner else []
    data = path.read_bytes()
    names = [found.name, *(f"{x}(" for x in methods if not x.startswith("_"))]
    return any(f".{name}".encode() in data for name in names)


def _plain_name(source: Source, code: Code, nodes: list[ast.expr], parts: list[Part]) -> str:
    """The name of the first array, if each of the others can use that to share its frames."""
    match code.parent[nodes[0]]:
        case ast.Assign([ast.Name() | ast.Attribute() as name]) | ast.AnnAssign(
            ast.Name() | ast.Attribute() as name
        ):
            if (
                nodes[1:]
                and not parts[0].condition
                and all(code.always_before(nodes[0], x) for x in nodes[1:])
            ):
                return source.segment(name)
    return ""
