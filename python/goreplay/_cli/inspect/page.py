"""A summary, as one self-contained HTML page that runs no scripts."""

import base64
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

import numpy as np

from ..._base.types import Array
from . import charts, pictures
from .containers import Step
from .contents import Contents, Field
from .summary import Summary
from .text import printable

_STEPS, _MOST_FIELDS, _MOST_ITEMS, _MOST_FRAMES, _FRAME_SIDE = 8, 32, 24, 8, 112
_MOST_CHARACTERS = 200
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 76rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem } h2 { font-size: 1.15rem; margin-top: 2rem }
h3 { font-size: 1rem; margin: 0 0 .4rem }
th, td { padding: .1rem 1.2rem .1rem 0; text-align: left; vertical-align: top }
th { min-width: 6.5rem; font-weight: 600 }
.grid { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(20rem, 1fr)) }
.steps { grid-template-columns: repeat(auto-fill, minmax(min(34rem, 100%), 1fr)) }
figure, article { margin: 0; padding: .8rem; border: 1px solid #8885; border-radius: 6px }
p { margin: .3rem 0 } figure p { font-size: .85rem; opacity: .75 }
rect { fill: #3b82c4 } path { stroke: #8886 } text { fill: currentColor; font-size: 11px }
img { image-rendering: pixelated; margin: 0 3px 3px 0; outline: 1px solid #8885 }
article th, article td { padding-right: .5rem } article th { min-width: 5rem }
"""


def render(summary: Summary, contents: Contents) -> str:
    if not contents.size:
        return _document(summary, [], [])
    return _document(summary, [*_figures(summary, contents)], _steps(summary.priorities, contents))


def render_container(summary: Summary, steps: list[Step]) -> str:
    articles = [
        _article(
            step.heading,
            [(name, _any_value(x)) for name, x in step.values[:_MOST_FIELDS]],
            len(step.values),
        )
        for step in steps
    ]
    figures = [] if summary.priorities is None else [_priority_figure(summary.priorities)]
    return _document(summary, figures, _section("Some of what it holds", articles))


def _document(summary: Summary, figures: list[str], steps: list[str]) -> str:
    title = escape(summary.title)
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        _table([[escape(cell) for cell in row] for row in summary.facts]),
    ]
    if summary.schema:
        schema = [[escape(cell) for cell in row] for row in summary.schema]
        parts += ["<h2>Fields</h2>", _table(schema)]
    if figures:
        parts += ['<h2>Histograms</h2><div class="grid">', *figures, "</div>"]
    return "\n".join([*parts, *steps, "</html>\n"])


def _table(rows: Sequence[Sequence[str]]) -> str:
    """The cells are HTML, which the caller has escaped."""
    lines = (f"<tr><th>{name}<td>{'<td>'.join(cells)}" for name, *cells in rows)
    return f"<table>{''.join(lines)}</table>"


def _figure(title: str, chart: str, caption: str) -> str:
    return f"<figure><h3>{title}</h3>{chart}<p>{caption}</p></figure>"


def _priority_figure(priorities: Array | None) -> str:
    if priorities is None:
        return _figure("Priority", "", "None: steps are drawn uniformly.")
    if not len(positive := priorities[(priorities > 0) & np.isfinite(priorities)]):
        return _figure("Priority", "", "Every priority is 0.")
    wide = bool(positive.max() / 100 > positive.min())
    caption = f"Steps by positive priority{', on a logarithmic axis' if wide else ''}."
    return _figure("Priority", charts.of_values(positive, wide), caption)


def _figures(summary: Summary, contents: Contents) -> Iterator[str]:
    yield _priority_figure(priorities := summary.priorities)

    for label, returns in (summary.returns or {"Return": np.empty(0)}).items():
        if len(finite := returns[np.isfinite(returns)]):
            caption = "Whole episodes by undiscounted return."
            yield _figure(label, charts.of_values(finite), caption)
        else:
            yield _figure(label, "", "No whole episode has a finite return.")

    weights = np.ones(contents.size) if priorities is None else priorities
    if weights.any():
        caption = "Share of draws by age, which is the number of steps added since."
        yield _figure("Age", charts.of_ages(weights), caption)


def _steps(priorities: Array | None, contents: Contents) -> list[str]:
    size, articles = contents.size, []
    order = np.arange(size) if priorities is None else np.argsort(priorities, kind="stable")
    for row in order[::-1][:_STEPS].tolist():
        heading = f"Step {contents.added - size + row:,}: age {size - 1 - row:,}"
        if priorities is not None:
            heading += f", priority {priorities[row]:.4g}"
        cells = [
            (field.name, _value(contents, field, slice(row, row + 1)))
            for field in contents.fields[:_MOST_FIELDS]
        ]
        articles.append(_article(heading, cells, len(contents.fields)))
    return _section(f"{'Newest' if priorities is None else 'Highest-priority'} steps", articles)


def _section(title: str, articles: list[str]) -> list[str]:
    return (
        [f"<h2>{title}</h2>", '<div class="grid steps">', *articles, "</div>"] if articles else []
    )


def _article(heading: str, cells: list[tuple[str, str]], fields: int) -> str:
    """Each cell has a name, and a value that is already HTML."""
    rest = f"<p>and {fields - len(cells)} more fields</p>" if fields > len(cells) else ""
    table = _table([(escape(printable(name)), value) for name, value in cells])
    return f"<article><h3>{heading}</h3>{table}{rest}</article>"


def _any_value(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic | float):
        array = np.asarray(value)
        is_real = array.dtype.kind in "biuf" and array.size > 0
        return (_images(array, False) if is_real else "") or escape(_numbers(array))
    text = repr(value)
    return escape(printable(text[:_MOST_CHARACTERS]) + "…" * (len(text) > _MOST_CHARACTERS))


def _images(value: Array, history: bool) -> str:
    count = len(frames := pictures.frames(value, history))
    rest = f"<p>the last {_MOST_FRAMES} of {count} frames</p>" if count > _MOST_FRAMES else ""
    return "".join(map(_image, frames[-_MOST_FRAMES:])) + rest


def _value(contents: Contents, field: Field, row: slice) -> str:
    if contents.is_none(field, row)[0]:
        return "None"
    if field.varying:
        value = contents.read_varying(field, row)[0]
        return "<br>".join(map(_varying, value[-_MOST_FRAMES:] if field.history else [value]))
    value = contents.read(field, row)[0, ...]
    if field.real and (images := _images(value, field.history)):
        return images
    return escape(f"{_numbers(value)} as bits" if field.opaque else _numbers(value))


def _varying(value: Array | str | bytes) -> str:
    if isinstance(value, np.ndarray):
        return escape(f"{len(value):,} entries: {_numbers(value)}")
    return escape(printable(repr(value[:_MOST_CHARACTERS])) + "…" * (len(value) > _MOST_CHARACTERS))


def _numbers(value: Array) -> str:
    items = value.ravel()[:_MOST_ITEMS].tolist()
    words = [f"{item:.5g}" if isinstance(item, float | complex) else str(item) for item in items]
    text = ", ".join(words + ["…"] * (value.size > _MOST_ITEMS))
    return f"[{text}]" if value.ndim else text


def _image(frame: Array) -> str:
    height, width = frame.shape[:2]
    zoom = max(_FRAME_SIDE // max(height, width), 1)
    data = base64.b64encode(pictures.png(frame)).decode()
    size = f'width="{zoom * width}" height="{zoom * height}"'
    return f'<img alt="frame" {size} src="data:image/png;base64,{data}">'
