"""The edit of the batch: the edited program makes the same batches, byte for byte."""

import ast
import random
import sys
import textwrap
import types

import numpy as np
import pytest

import goreplay
from goreplay._cli.check import batches
from goreplay._cli.check.batches import File, Member
from goreplay._cli.check.code import Code
from goreplay._cli.check.source import Source
from goreplay._records.comparing import difference

torch = pytest.importorskip("torch")

IMPORTS = "import random\nimport numpy as np\nimport torch\n"
MEMORY = """\
{imports}from collections import namedtuple
Step = namedtuple("Step", "state action reward after done")
class Memory:
    def __init__(self):
        self.steps = {new}
        self.rng = random.Random(5)
    def push(self, *step):
        self.steps.append({item})
    def sample(self, k):
{body}
"""
AGENT = """\
from memory import Memory, Step
class Agent:
    def __init__(self):
        self.memory = {memory}
    def learn(self, k):
{body}
"""
FIELDS = ["state", "action", "reward", "after", "done"]
ITEMS = {"Step(*step)": FIELDS, "step": range(5), "dict(zip(Step._fields, step))": FIELDS}


def arrays(rng, at):
    """Rewards are ints and floats, and `done` is Python's or NumPy's."""
    state, after = rng.random((2, 3))
    return state, at % 3, at if at % 2 else at / 7, after, np.True_ if at % 5 == 0 else False


def tensors(rng, at):
    state, after = torch.from_numpy(rng.random((2, 1, 3)))
    reward = torch.tensor([at / 7])
    return state, torch.tensor([[at % 3]]), reward, after if at % 4 else None, at % 4 == 0


def members_of(feed, names):
    rng = np.random.default_rng(0)
    columns = zip(*(feed(rng, at) for at in range(20)), strict=True)
    for name, values in zip(names, columns, strict=True):
        some = next(x for x in values if x is not None)
        kinds = {np.ndarray: "array", torch.Tensor: "tensor", tuple: "numbers"}
        shapes = {tuple(np.shape(x)) for x in values if x is not None}
        shape = shapes.pop() if len(shapes) == 1 else None
        yield Member(name, kinds.get(type(some), "number"), any(x is None for x in values), shape)


class Program:
    def __init__(
        self,
        folder,
        sample,
        learn="return self.memory.sample(k)",
        feed=arrays,
        item="Step(*step)",
        new="[]",
        imports=IMPORTS,
        memory="Memory()",
        **options,
    ):
        def body(text):
            own, *methods = textwrap.dedent(text).strip("\n").split("\ndef ")
            text = textwrap.indent(own, " " * 4) + "".join(f"\ndef {x}" for x in methods)
            return textwrap.indent(text, " " * 4)

        self.feed, self.new = feed, new
        self.before = {
            "memory": MEMORY.format(imports=imports, new=new, item=item, body=body(sample)),
            "agent": IMPORTS + AGENT.format(memory=memory, body=body(learn)),
        }
        files = {}
        for name, text in self.before.items():
            (path := folder / f"{name}.py").write_text(text)
            files[path] = File(source := Source(path), Code(source.tree))
        home = folder / "memory.py"
        uses = [x for x in files[home].code.attributes["steps"] if type(x.ctx) is ast.Load]
        edits = batches.edits(files, home, uses, list(members_of(feed, ITEMS[item])), **options)
        self.after = {
            path.stem: file.source.edited(edits.get(path, [])).decode()
            for path, file in files.items()
        }
        self.text = self.after["memory"] + self.after["agent"]

    def run(self, texts, container):
        try:
            for name, text in texts.items():
                sys.modules[name] = module = types.ModuleType(name)
                exec(text, vars(module))
            agent = module.Agent()
        finally:
            for name in texts:
                sys.modules.pop(name, None)
        agent.memory.steps = container(agent.memory.steps)
        rng = np.random.default_rng(1)
        for at in range(40):
            agent.memory.push(*self.feed(rng, at))
        random.seed(2), np.random.seed(3), torch.manual_seed(4)
        made = [plain(agent.learn(k)) for k in (8, 8, 13, 40)]
        return made, random.random(), np.random.random(), torch.rand(1)

    def check(self, *expected):
        ours, theirs = self.run(self.after, goreplay.List), self.run(self.before, list)
        assert difference(ours, theirs) is None, self.text
        for each in expected:
            assert each in self.text, self.text


def plain(value):
    """Each run has classes of its own, and an iterator cannot be compared."""
    if hasattr(value, "__next__"):
        return "iterator", plain(list(value))
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return type(value).__name__, [plain(each) for each in value]
    return value


DRAW = "batch = random.sample(self.steps, k)\n"
UNZIP = DRAW + "s, a, r, n, d = zip(*batch)\n"


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        ("batch = random.sample(self.steps, k=k)", "self.steps.sample(k, np.stack)"),
        ("batch = random.sample(list(self.steps), k)", "self.steps.sample(k, np.stack)"),
        ("batch = self.rng.sample(self.steps, k)", "stack(self.rng.sample(range(len(self.steps"),
        ("batch = random.choices(self.steps, k=k)", "stack(random.choices(range(len(self.steps"),
        ("batch = [random.choice(self.steps) for _ in range(k)]", "stack([random.choice(range("),
        ("at = np.random.choice(40, k)\nbatch = [self.steps[i] for i in at]", "stack(at, np.st"),
        ("at = torch.randint(0, 40, (k,))\nbatch = [self.steps[i] for i in at]", "stack(at, np."),
        ("at = iter(range(k))\nbatch = [self.steps[i] for i in at]", "stack(list(at), np.stack)"),
        ("batch = [self.steps[-1 - i] for i in range(k)]", "stack([-1 - i for i in range(k)], "),
        ("all = list(self.steps)\nbatch = random.sample(all, k)", "all = self.steps\n"),
        ("x = list(self.steps)\nrandom.shuffle(x)\nbatch = x[:k]", "steps.stack(x[:k], np.stack)"),
        ("x = list(self.steps)\nnp.random.shuffle(x)\nbatch = x[-k:]", "list(range(len(self.st"),
    ],
)
def test_each_draw_gives_the_same_items(tmp_path, draw, expected):
    sample = draw + "\ns, a, r, n, d = map(np.stack, zip(*batch))\nreturn s, a, r, n, d"
    Program(tmp_path, sample, item="step").check(expected, "s, a, r, n, d = batch\n")


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (UNZIP + "return np.array(s), a, r, np.vstack(n), d", "(np.array, tuple, tuple, np.vst"),
        (UNZIP + "return np.concatenate(s, axis=0), np.stack(r)", "return s, r"),
        (UNZIP + "return np.array(s), len(s)", "return s, len(s)"),
        (DRAW + "return map(np.array, zip(*batch))", "return iter(batch)"),
        (DRAW + "return zip(*batch)", "sample(k, tuple)"),
        (DRAW + "return [np.array(x) for x in zip(*batch)]", "return list(batch)"),
        (UNZIP + "s = np.stack(s)\nreturn s", "d = batch\n        return s"),
        (UNZIP + "if k:\n    s = np.stack(s)\n    return s", "if k:\n            return s"),
        (DRAW + "return np.vstack([[e.state] for e in batch])", "return batch.state"),
        (UNZIP + "return np.array(s) if k > 9 else np.vstack(s)", "sample(k, (np.array, tuple"),
        (DRAW + "return np.stack([e[0] for e in batch]), batch[0][0].shape", "batch[0][0].shape"),
        (DRAW + "return np.stack([e.state for e in batch]), batch[1].reward", "batch.reward[1]"),
        ("return np.array([self.steps[i][2] for i in range(k)])", "np.array, tuple, tuple))[2]"),
        (DRAW + "c = list(zip(*batch))\nreturn np.stack(c[0]), c[-1]", "return c[0], c[-1]"),
        (DRAW + "b = Step(*zip(*batch))\nreturn np.stack(b.after), b.done", "return b.after, b."),
        (DRAW + "s, a, r, n, d = map(list, zip(*batch))\nreturn np.array(s), a", "k, tuple)"),
        (DRAW + "return np.vstack([e.reward for e in batch if e is not None])", "n batch.reward"),
        (DRAW + "return np.array([e[0] for e in batch]), [e[1] for e in batch]", "list(batch[1])"),
        (DRAW + "return np.array([s for s, _, _, _, _ in batch]), len(batch)", "len(batch.state)"),
        (DRAW + "return np.stack(tuple(e.state for e in batch))", "sample(k, (np.stack, tuple"),
        (DRAW + "return sum(e.reward * e.action for e in batch)", "zip(batch.action, batch.rew"),
        (DRAW + "return [e.state[1:] for e in batch if e.done]", "sample(k, tuple)"),
        (UNZIP + "x, y = np.stack(s), np.stack(s)\nx += 1\nreturn x, y", "np.copy(s), np.copy(s)"),
        (UNZIP + "return [np.stack(s).__iadd__(1) for _ in range(2)]", "np.copy(s)"),
    ],
)
def test_columns_get_their_joins(tmp_path, sample, expected):
    Program(tmp_path, sample).check(expected)


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list", "ignore:In future")
@pytest.mark.parametrize(
    "converter",
    [
        "torch.tensor(x, dtype=torch.float32)",
        "torch.as_tensor(x, dtype=torch.double, device='cpu')",
        "torch.FloatTensor(x)",
        "torch.Tensor(x)",
        "np.array(x, dtype=np.float32)",
        "np.array(x, 'int64')",
        "np.asarray(x, dtype=bool)",
        "np.float32(x)",
    ],
)
def test_a_converter_stays_and_gets_an_array(tmp_path, converter):
    sample = DRAW + f"return [{converter} for x in zip(*batch)]"
    Program(tmp_path, sample).check("sample(k, np.array)", converter)


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
def test_a_file_without_numpy_needs_no_import(tmp_path):
    sample = DRAW + "return [torch.tensor(x, dtype=torch.float32) for x in zip(*batch)]"
    Program(tmp_path, sample, imports="import random, torch\n").check("sample(k, join={})")


def test_dicts_name_their_joins(tmp_path):
    sample = DRAW + "return np.stack([e['after'] for e in batch]), [e['done'] for e in batch]"
    program = Program(tmp_path, sample, item="dict(zip(Step._fields, step))")
    program.check('"after": np.stack, "done": tuple}', 'return batch["after"], list(batch["done"])')


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (
            """
            states, rewards = [], []
            for i in np.random.randint(0, 40, k):
                step = self.steps[i]
                s, a, r, n, d = step
                states.append(np.asarray(s))
                rewards.append(r)
            return np.array(states), np.array(rewards)
            """,
            "k):\n        batch = self.steps.stack(np.random.randint(0, 40, k), (np.array, ",
        ),
        (
            """
            drawn = random.sample(self.steps, k)
            states = []
            masks = []
            for s, a, r, n, d in drawn:
                states.append(s)
                masks.append([0.0 if d else 1.0])
            return torch.tensor(np.array(states)), torch.tensor(masks)
            """,
            "masks = [[0.0 if d else 1.0] for d in drawn[4]]",
        ),
        (
            """
            columns = [[], [], [], [], []]
            for step in random.sample(self.steps, k):
                for column, value in zip(columns, step):
                    column.append(value)
            return [np.array(column) for column in columns]
            """,
            "self.steps.sample(k, np.array)",
        ),
        (
            """
            states, actions = [], []
            for i in range(k):
                states.append(self.steps[i][0])
                actions.append(self.steps[i][1])
            return np.array(states), actions
            """,
            "states = batch[0]\n        actions = list(batch[1])",
        ),
    ],
)
def test_loops_that_append(tmp_path, sample, expected):
    Program(tmp_path, sample, item="step").check(expected)


def test_a_lambda_over_the_columns(tmp_path):
    sample = """
        columns = zip(*random.sample(self.steps, k))
        return map(lambda x: torch.autograd.Variable(torch.cat(x, 0)), columns)
    """

    def feed(rng, at):
        return [torch.from_numpy(rng.random((1, 2))) for _ in range(5)]

    program = Program(tmp_path, sample, feed=feed)
    program.check("columns = self.steps.sample(k, torch.cat)", "Variable(x), columns)")


TUTORIAL = """
    steps = self.memory.sample(k)
    batch = Step(*zip(*steps))
    mask = torch.tensor(tuple(map(lambda s: s is not None, batch.after)), dtype=torch.bool)
    after = torch.cat([s for s in batch.after if s is not None])
    return mask, after, torch.cat(batch.state), torch.cat(batch.action), torch.cat(batch.reward)
"""


@pytest.mark.parametrize(
    "sample",
    [
        "return random.sample(self.steps, k)",
        "at = np.random.choice(40, k)\nbatch = [self.steps[i] for i in at]\nreturn batch",
    ],
)
def test_a_caller_passes_the_join_and_others_still_get_a_list(tmp_path, sample):
    learn = TUTORIAL.rstrip() + ", self.memory.sample(2)"
    program = Program(tmp_path, sample, learn, feed=tensors)
    program.check("def sample(self, k, join=None, optional=()):", 'optional="after")')
    assert "torch.cat(" not in program.text


@pytest.mark.parametrize(
    ("sample", "learn"),
    [
        (DRAW + "return zip(*batch)", "s, a, r, n, d = self.memory.sample(k)"),
        (UNZIP + "return s, a, r", "s, a, r = self.memory.sample(k)"),
        (DRAW + "return batch, k", "x, _ = self.memory.sample(k)\ns, a, r, n, d = zip(*x)"),
    ],
)
def test_columns_and_tuples_are_followed_to_the_caller(tmp_path, sample, learn):
    learn += "\nreturn np.stack(s), a, self.memory.sample(3)"
    Program(tmp_path, sample, learn).check("sample(k, join=(np.stack, tuple, ", "return s, a,")


def test_a_caller_that_may_have_another_memory_is_left(tmp_path):
    memory = "Memory() if Step else Other()"
    sample = "return random.sample(self.steps, k)"
    program = Program(tmp_path, sample, TUTORIAL, feed=tensors, memory=memory)
    program.check("return self.steps.sample(k)")
    assert program.after["agent"] == program.before["agent"]


@pytest.mark.parametrize(
    "rest",
    [
        "return batch",
        "return batch[0], np.stack([e.state for e in batch])",
        "batch.sort(key=lambda e: e.action)\nreturn map(np.stack, zip(*batch))",
        "if k > 20:\n    batch = batch[:3]\nreturn map(np.stack, zip(*batch))",
        "return [e._asdict() for e in batch]",
        "return [(e.state, e) for e in batch]",
        "x = []\nfor e in batch:\n    x.append(e.state)\nreturn np.stack(x), e",
        "x = [0]\nfor e in batch:\n    x.append(e.action)\nreturn np.stack(x)",
        "x = []\nfor e in batch:\n    x.append(e.action)\n    x.append(e.done)\nreturn np.stack(x)",
        "x, y = [], []\nfor e in batch:\n    x.append(e.action + random.random())\n"
        "    y.append(e.action + random.random())\nreturn x, y",
        "tuple = 3\ns, a, r, n, d = zip(*batch)\nreturn np.stack(s), a",
    ],
)
def test_items_that_are_used_otherwise_stay_a_list(tmp_path, rest):
    Program(tmp_path, DRAW + rest).check("batch = self.steps.sample(k)\n")


@pytest.mark.parametrize(
    "result",
    [
        "torch.tensor(r)",
        "np.stack(s, axis=1)",
        "np.array(r, dtype=object)",
        "np.stack(s), np.concatenate(s)",
        "np.concatenate(s), len(s)",
        "np.stack(s), s",
        "np.concatenate(a) if k > 99 else 0",
        "np.array([x for x in s if x is not None])",
        "np.asarray(r, float).__iadd__(1), np.asarray(r, float)",
    ],
)
def test_a_column_that_a_join_would_change_stays_a_tuple(tmp_path, result):
    Program(tmp_path, UNZIP + f"return {result}").check("sample(k, tuple)", f"return {result}")


@pytest.mark.parametrize(
    "sample",
    [
        "x = list(self.steps)\nself.steps.pop()\nrandom.shuffle(x)\nreturn x[:k]",
        "x = list(self.steps)\nrandom.shuffle(x)\nreturn x[:k], x",
        "x = list(self.steps)\nrandom.shuffle(x)\nfor i in range(k):\n    self.use(x[i:])",
        DRAW + "return zip(*batch)\ndef load(self, x):\n    self.steps = x[1:]",
    ],
)
def test_no_edit_where_the_storage_may_be_something_else_by_then(tmp_path, sample):
    program = Program(tmp_path, sample)
    assert program.after == program.before


def test_a_filter_for_unfilled_slots_stays(tmp_path):
    sample = DRAW + "return np.stack([e.state for e in batch if e is not None])"
    Program(tmp_path, sample, new="[None] * 5").check("sample(k)\n", "if e is not None")


def test_a_shuffle_that_returns_items_reads_only_those(tmp_path):
    sample = "x = list(self.steps)\nrandom.shuffle(x)\nreturn x[:k]"
    Program(tmp_path, sample).check("return [self.steps[i] for i in x[:k]]")


@pytest.mark.parametrize("test", ["len(after) > 0", "after", "not after"])
def test_asking_whether_any_next_state_is_there(tmp_path, test):
    yes, no = ("0", "torch.cat(after)")[:: 1 if test == "not after" else -1]
    sample = DRAW + "after = [e.after for e in batch if e.after is not None]\n"
    sample += f"return {yes} if {test} else {no}, [e.after is not None for e in batch]"
    for feed in (tensors, lambda rng, at: tensors(rng, at if at == 1 else 0)):
        Program(tmp_path, sample, feed=feed).check('optional="after"', "batch.after[1].tolist()")


FIT = """
return self.fit(self.memory.sample(k)){more}
def fit(self, steps):
    s, a, r, n, d = zip(*steps)
    return np.stack(s), a
"""


def test_a_function_with_no_other_caller_takes_the_batch(tmp_path):
    program = Program(tmp_path, "return random.sample(self.steps, k)", FIT.format(more=""))
    program.check("self.fit(self.memory.sample(k, join=(np.stack, tuple,", "n, d = steps\n")


@pytest.mark.parametrize("more", [", self.fit(self.memory.steps[:2])", ""])
def test_a_function_with_another_caller_stays_and_is_copied(tmp_path, more):
    if not more:
        (tmp_path / "evaluate.py").write_text("agent.fit(steps)")
    program = Program(tmp_path, "return random.sample(self.steps, k)", FIT.format(more=more))
    program.check("self.fit_stacked(self.memory.sample(k, join=", "n, d = zip(*steps)\n")


@pytest.mark.parametrize(("join", "expected"), [("np.array", "(np.array"), ("np.stack", "tuple")])
def test_a_shared_function_gets_an_array_only_if_it_needs_no_edit(tmp_path, join, expected):
    sample = UNZIP + f"return self.fit(s), self.fit([1])\ndef fit(self, x):\n    return {join}(x)"
    Program(tmp_path, sample).check(f"sample(k, {expected}", f"return {join}(x)")


def test_a_join_whose_error_is_caught_still_raises(tmp_path):
    sample = DRAW + "b = Step(*zip(*batch))\ntry:\n"
    sample += "    after = torch.cat([s for s in b.after if s is not None])\n"
    sample += "except Exception:\n    after = 'none'\nreturn after, torch.cat(b.state)"
    program = Program(tmp_path, sample, feed=tensors)
    program.feed = lambda rng, at: tensors(rng, 0)
    program.check("sample(k, tuple)")


def test_a_member_that_is_never_read_may_become_anything(tmp_path):
    program = Program(tmp_path, UNZIP + "return np.stack(s)")
    program.feed = lambda rng, at: (*arrays(rng, at)[:3], None if at % 2 else np.ones(3), False)
    program.check("return s")


def test_the_number_of_items_does_not_depend_on_the_shapes_that_were_seen(tmp_path):
    program = Program(tmp_path, DRAW + "return np.vstack([e.state for e in batch]), len(batch)")
    program.feed = lambda rng, at: (rng.random((2, 3)), *arrays(rng, at)[1:])
    program.check("return batch.state, len(batch.action)")


@pytest.mark.parametrize("value", ["[]", "pickle.load(k)"])
def test_no_edit_if_another_file_assigns_the_storage(tmp_path, value):
    learn = f"return self.memory.sample(k)\ndef load(self, k):\n    self.memory.steps = {value}"
    program = Program(tmp_path, UNZIP + "return np.stack(s)", learn, always_container=True)
    assert program.after == program.before


@pytest.mark.parametrize(
    "rest",
    [
        "x = [y for y in n if y is not None]\nreturn torch.stack(x), 1 + len(x)",
        "return torch.cat(s), [y is not None for y in s]",
        "return f'{torch.cat(s)!r:>9}'",
        "class Batch:\n    states = s\nreturn torch.cat(s), Batch.states",
    ],
)
def test_other_uses_of_a_column_of_tensors_see_what_they_saw(tmp_path, rest):
    program = Program(tmp_path, UNZIP + rest, feed=tensors)
    program.check("self.steps.sample(k")
    assert "torch.cat(s)" in program.text or "torch.stack(x)" in program.text


@pytest.mark.parametrize(
    "rest",
    [
        "x = []\nfor e in batch:\n    x.append(e.action)\nelse:\n    random.random()\nreturn x",
        "x = []\nfor _ in range(2):\n    for e in batch:\n        x.append(e.action)\nreturn x",
    ],
)
def test_a_loop_that_does_more_than_fill_a_list_once_stays(tmp_path, rest):
    Program(tmp_path, DRAW + rest).check("batch = self.steps.sample(k)\n")


def test_a_method_with_a_variable_called_join_gains_no_parameter(tmp_path):
    sample = "join = k\nreturn random.sample(self.steps, join)"
    Program(tmp_path, sample, TUTORIAL, feed=tensors).check("def sample(self, k):")


def test_a_method_that_python_calls_is_not_edited(tmp_path):
    learn = FIT.format(more=", self([range(5)])").replace("fit", "__call__")
    Program(tmp_path, "return random.sample(self.steps, k)", learn).check("d = zip(*steps)\n")


def test_an_object_array_is_read_with_a_vector_of_indices(tmp_path):
    sample = "batch = self.steps[np.random.randint(0, 40, k)]\nreturn map(np.stack, zip(*batch))"
    program = Program(tmp_path, sample, new="np.empty(40, object)")
    assert "self.steps.stack(np.random.randint(0, 40, k), np.stack)" in program.text


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
@pytest.mark.parametrize(
    ("dtype", "cast", "join"),
    [("float32", "", "tuple"), ("float32", ".cpu().float()", "(np.a"), ("float64", "", "(np.a")],
)
def test_a_tensor_keeps_its_dtype_when_a_state_is_later_a_list(
    tmp_path, monkeypatch, dtype, cast, join
):
    seen = [x._replace(dtype=dtype) for x in members_of(arrays, FIELDS)]
    monkeypatch.setitem(globals(), "members_of", lambda *_: seen)
    program = Program(tmp_path, UNZIP + f"return torch.tensor(s){cast}")
    program.feed = lambda rng, at: (np.ones(2, dtype) if at % 3 else [0.1, 0.2], 0, 0, 0, 0)
    program.check(f"sample(k, {join}")
