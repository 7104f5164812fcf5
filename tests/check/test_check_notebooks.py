"""`goreplay check` reads a Jupyter notebook, and edits it by cell."""

import json

import pytest

from support.check_kit import ANY_TOOL, APPEND, DEQUE, DRAW, IMPORTS, apply, check, memory

CLASS = memory(DEQUE + "  # é", APPEND, DRAW, imports="").strip()
EDITED = "import goreplay\n" + CLASS.replace("collections.deque", "goreplay.deque")


def notebook(*sources, whole=False, **options):
    cells = [{"cell_type": "markdown", "source": ["Not Python"]}]
    for text in sources:
        source = text if whole else text.splitlines(keepends=True)
        outputs = [{"data": {"source": "elsewhere"}, "text": '"source": []'}]
        cells.append({"cell_type": "code", "outputs": outputs, "source": source})
    return json.dumps({"cells": cells, "nbformat": 4}, **{"indent": 1} | options)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "dqn.ipynb"


@pytest.mark.parametrize(
    "cell",
    [
        "",
        "%matplotlib inline\n!pip install gym[atari] \\\n  torch's (",
        "files = !ls é\na, b = %time f()\nnp.zeros?\n??np",
        "if a:\n    !ls\nelse:\n    %cd ..",
        "x = (1\n% 2\n!= 3)\ny = '''\n!not a command'''",
        "%%bash\nfor x in *; do echo; done",
        "\n%%time\nx = 1",
        "await train()",
        "  x = 1\n  y = 2",
    ],
)
def test_what_ipython_runs_is_read(cell, path):
    path.write_text(notebook(IMPORTS, cell, CLASS))
    result = check(path)
    assert result.out.decode().splitlines()[:6] == [
        "Keep your code, and move self.m into goreplay:",
        "  dqn.ipynb, cell 4, line 1",
        "    + import goreplay",
        "  dqn.ipynb, cell 4, line 4",
        f"    - {DEQUE}  # é",
        "    + self.m = goreplay.deque(maxlen=n)  # é",
    ]
    assert b"left out" not in result.out


@pytest.mark.parametrize("cell", ["def f(:", "x = '''", "x = (", "\0"])
def test_a_cell_with_a_syntax_error_is_named_and_left_out(cell, path):
    path.write_text(notebook(IMPORTS, cell, CLASS))
    out = check(path).out
    assert b"cell 3 is left out" in out
    assert b"goreplay.deque" in out


def test_what_a_timed_cell_does_to_a_step_counts(path):
    use = "%%time\n!ls\nfor step in Memory(1, 2).sample(3):\n    step[0].fill(0)"
    path.write_text(notebook(IMPORTS, CLASS, use))
    assert b"cell 4, line 4: self.m is left as it is" in check(path).out


@pytest.mark.parametrize(
    "options", [{}, {"indent": 2, "ensure_ascii": False}, {"indent": None}, {"whole": True}]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_patch_changes_only_the_cells_of_each_definition(options, newline, path):
    def saved(text):
        return notebook(IMPORTS, text, "!ls", f"%%time\n{text}", **options).replace("\n", newline)

    path.write_bytes(saved(CLASS).encode())
    apply(ANY_TOOL, path.parent, check("--diff", path.name).out)
    assert path.read_bytes() == saved(EDITED).encode()


@pytest.mark.parametrize("text", ["", "[]", '{"worksheets": []}', '{"cells": [1]}', "x = 1"])
def test_what_is_no_notebook_is_refused(text, path):
    path.write_text(text)
    result = check(path)
    assert (result.status, result.out) == (2, b"")
    assert "cannot read" in result.err
