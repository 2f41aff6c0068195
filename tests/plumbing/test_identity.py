"""The one function that decides whether a result is reused."""

import importlib
import subprocess
import sys
import threading
from dataclasses import dataclass, make_dataclass
from functools import partial
from types import FunctionType

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from nbsupport import Recombination, open_photos
from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.plumbing.identity import identify, layer_parts
from nbsupport.plumbing.reuse import FORCED_AT, is_forced, provenance, staging_folder, swap_in, undo_broken_swap

CELL = """
import functools, math
import numpy as np
import torch
from nbsupport import Recombination

STRENGTH = 0.5
TABLE = np.arange(3)
UNUSED = 1

@functools.cache
def helper(x):
    return x + 1

class Mine(Recombination):
    steep = 2

    @torch.no_grad()
    def share_of_originals(self, epoch, epochs, floor=0.1):
        # a comment
        shares = [helper(step) * STRENGTH for step in TABLE if step in {1, 2}]
        return max(math.cos(sum(shares) * self.steep), floor)

idea = Mine()
"""


def of_cell(source):
    names = {"__name__": "__main__"}
    exec(source, names)
    return identify("test", idea=names["idea"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("STRENGTH = 0.5", "STRENGTH = 0.6"),
        ("arange(3)", "arange(4)"),
        ("x + 1", "x + 2"),
        ("x + 1", "x - 1"),
        ("steep = 2", "steep = 3"),
        ("floor=0.1", "floor=0.2"),
        ("math.cos", "math.sin"),
        ("{1, 2}", "{0, 2}"),
        ("Mine()", "Mine(eta=2)"),
        ("Mine()", "Recombination()"),
    ],
)
def test_an_edit_to_a_users_code_or_to_a_value_that_it_reads_counts(old, new):
    before, after = of_cell(CELL), of_cell(CELL.replace(old, new))
    assert not before.unknown and not after.unknown
    assert before.digest != after.digest and after.changes(before.parts)


@pytest.mark.parametrize(
    ("old", "new"), [("UNUSED = 1", "UNUSED = 2"), ("# a comment", '"""Words."""\n\n'), ("Mine()", "Mine(eta=1)")]
)
def test_what_changes_no_result_does_not_count(old, new):
    assert of_cell(CELL).digest == of_cell(CELL.replace(old, new)).digest


def test_another_process_gives_the_same_identity():
    code = f"{CELL}\nfrom nbsupport.plumbing.identity import identify\nprint(identify('test', idea=idea).digest)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == of_cell(CELL).digest


@pytest.mark.parametrize(
    "cell", ["import my_ideas\nidea = lambda: my_ideas.f()", "def idea():\n from my_ideas import f"]
)
def test_a_users_module_counts_as_it_was_imported(cell, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_ideas", raising=False)
    (tmp_path / "my_ideas.py").write_text("def f():\n    return 1\n")
    first = of_cell(cell)
    (tmp_path / "my_ideas.py").write_text("def f():\n    return 1000\n")
    assert of_cell(cell).digest == first.digest  # the old code is still what runs
    importlib.reload(sys.modules["my_ideas"])
    assert of_cell(cell).digest != first.digest


@dataclass
class Holder:
    content: object = None


@pytest.mark.parametrize(
    "make",
    [
        lambda x: partial(max, x),
        lambda x: lambda: x,
        lambda x: torch.full((2,), x, dtype=torch.bfloat16),
        lambda x: Holder(np.full(2, x)),
        lambda x: pd.DataFrame({"weight": [x]}),
        lambda x: np.random.default_rng(x),
        lambda x: np.float32(x),
        lambda x: {(x, 0): range(3)},
        lambda x: nn.CrossEntropyLoss(label_smoothing=x / 10),
        lambda x: nn.CrossEntropyLoss(weight=torch.tensor([1.0, x])),
    ],
)
def test_values_count_by_their_content(make):
    one, same, other = (identify("test", value=make(x)) for x in (1, 1, 2))
    assert one.digest == same.digest != other.digest and not one.unknown


def test_a_method_set_on_a_library_class_counts(monkeypatch):
    before = identify("test", layer=nn.ReLU())
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: x)
    assert identify("test", layer=nn.ReLU()).digest != before.digest


@pytest.mark.parametrize(
    "wrap", [lambda network: network, lambda network: Classifier(network, Preprocessing(), [], {})]
)
def test_the_mode_of_a_network_counts_where_a_users_function_runs_it(wrap):
    teacher = wrap(torch.nn.Dropout())

    def loss(logits, targets):
        return teacher(logits).sum()

    in_training = identify("run", loss=loss).digest
    teacher.eval()
    assert identify("run", loss=loss).digest != in_training


def test_a_function_of_the_package_can_move_without_changing_an_identity():
    moved = FunctionType(open_photos.__code__, {"__name__": "nbsupport.elsewhere"})
    assert identify("test", idea=moved).parts["idea"] == "nbsupport.photos.layouts.open_photos"
    assert identify("test", idea=swap_in).parts["idea"] == "nbsupport.swap_in"


def test_a_new_setting_at_its_default_orphans_nothing():
    released = make_dataclass("Settings", [("epochs", int, 1)])
    later = make_dataclass("Settings", [("epochs", int, 1), ("new", int, 0)])
    for kind in (released, later):
        kind.__module__ = Recombination.__module__
    before = identify("test", settings=released(epochs=5))
    assert identify("test", settings=later(epochs=5), new_part=None).digest == before.digest
    after = identify("test", 2, settings=later(epochs=6, new=1))
    assert after.changes(before.parts) == [
        "settings.epochs was 5, now 6",
        "settings.new was the default, now 1",
        "version was 1, now 2",
    ]


def test_what_cannot_be_compared_is_named_and_equals_nothing():
    lock = threading.Lock()
    first, second = (identify("test", idea=lambda: lock) for _ in range(2))
    assert first.unknown == ("a lock",) and first.digest != second.digest


def test_force_spares_what_was_made_after_the_command_was_given(tmp_path, monkeypatch):
    (made := tmp_path / "record").touch()
    assert is_forced(True, made) and not is_forced(False, made)
    monkeypatch.setenv(FORCED_AT, str(made.stat().st_mtime - 1))
    assert not is_forced(True, made)


def test_a_swap_that_is_cut_short_loses_neither_result(tmp_path, monkeypatch):
    folder, staging = tmp_path / "run", staging_folder(tmp_path / "run", "1234")
    for place, text in {folder: "earlier", staging: "new"}.items():
        place.mkdir()
        (place / "result").write_text(text)
    rename = type(folder).rename
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(type(folder), "rename", lambda self, to: sys.exit() if self == staging else rename(self, to))
        swap_in(staging, folder)
    undo_broken_swap(folder)
    assert (folder / "result").read_text() == "earlier"
    swap_in(staging, folder)
    assert (folder / "result").read_text() == "new" and list(tmp_path.iterdir()) == [folder]


def test_the_commit_is_the_clones():
    head = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True).stdout.strip()
    assert provenance()["commit"].removesuffix("-dirty") == (head or "unknown")


IMPORTS = (
    "import functools, io, os, sqlite3, types, dataclasses, pathlib, cv2, torch, numpy as np, PIL.Image as Image\n"
)


@pytest.mark.parametrize(
    "cell",
    [
        "coats = DICT\nidea = lambda: [*coats.values()]",
        "coats = DICT\nidea = lambda: list(coats)[0]",
        "coats = DICT\nidea = lambda: [coats[name] for name in coats]",
        "coats = {'cat': [DICT]}\nidea = lambda name: list(coats[name][0])",
        "idea = (lambda coats: lambda: list(coats))(DICT)",
        "idea = lambda coats=DICT: list(coats)",
        "idea = functools.partial(lambda coats: list(coats), coats=DICT)",
        "held = types.SimpleNamespace(coats=DICT)\nidea = lambda: list(held.coats)",
        "class Idea:\n coats = DICT\nidea = Idea()",
        "class Idea: pass\nidea = Idea()\nidea.coats = DICT",
        "@dataclasses.dataclass(slots=True)\nclass Idea:\n coats: dict\nidea = Idea(DICT)",
        "class Idea(torch.nn.Module):\n def forward(self): return [*self.coats]\n"
        "idea = torch.nn.Sequential(Idea())\nidea[0].coats = DICT",
    ],
)
def test_the_order_of_a_users_dict_counts(cell):
    dicts = ["dict(a=1, b=2, c=3)", "dict(b=2, a=1, c=3)", "dict(c=3, b=2, a=1)"]
    identities = [of_cell(IMPORTS + cell.replace("DICT", each)) for each in dicts * 2]
    assert len({identity.digest for identity in identities}) == 3


@pytest.mark.parametrize("use", ["limits[name]", "limits[name.lower()] + 1", "limits.get(name)", "name in limits"])
def test_the_order_of_a_dict_that_is_only_looked_into_does_not_count(use):
    one, other = (of_cell(f"limits = dict({each})\nidea = lambda name: {use}") for each in ("a=1, b=2", "b=2, a=1"))
    assert one.digest == other.digest


def test_the_order_of_a_module_dict_and_a_dicts_default_count():
    one, other = (layer_parts(nn.ModuleDict({name: nn.ReLU() for name in names})) for names in ("ab", "ba"))
    assert identify("test", layer=one).digest != identify("test", layer=other).digest
    cell = "import collections\nlimits = collections.defaultdict(lambda: 1)\nidea = lambda name: limits[name]"
    assert of_cell(cell).digest != of_cell(cell.replace("1", "2")).digest


@pytest.mark.parametrize(
    "cell",
    [
        "idea = lambda name: open(f'{name}.txt').read()",
        "idea = lambda name: [line for line in open(name)]",
        "idea = lambda name: Image.open(name)",
        "idea = lambda name: cv2.imread(name)",
        "idea = lambda: list(pathlib.Path('textures').glob('*'))",
        "idea = lambda: sqlite3.connect('table')",
        "fetch = np.loadtxt\nidea = lambda name: fetch(name)",
        "helper = functools.cache(lambda name: torch.load(name))\nidea = lambda: helper('a')",
        "class Idea:\n def __call__(self): self.load_it()\n def load_it(self): np.load(self.path)\nidea = Idea()",
        "class Table:\n def __init__(self): self.rows = np.load('a')\nidea = lambda: Table().rows",
    ],
)
def test_a_function_that_reads_files_is_never_reused(cell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table").touch()
    first, second = of_cell(IMPORTS + cell), of_cell(IMPORTS + cell)
    assert "file" in first.unknown[0] and first.digest != second.digest


@pytest.mark.parametrize(
    "cell",
    [
        "idea = lambda: open('table', 'a').write('called')",
        "idea = lambda: os.path.exists('table')",
        "def idea(image):\n buffer = io.BytesIO()\n image.save(buffer, 'JPEG')\n return Image.open(buffer)",
        "rows = pathlib.Path('table').read_text()\nidea = lambda: rows",
        "class Idea:\n def __init__(self): self.rows = open('table').read()\nidea = Idea()",
        "class Idea(torch.nn.Module):\n def load_weights(self, path): torch.load(path)\nidea = Idea()",
    ],
)
def test_one_that_writes_or_has_read_before_is_reused(cell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table").touch()
    assert of_cell(IMPORTS + cell).digest == of_cell(IMPORTS + cell).digest


def test_an_environment_variable_that_a_function_names_counts(monkeypatch):
    digests = set()
    for radius in ("8", "16", "8"):
        monkeypatch.setenv("RADIUS", radius)
        digests.add(of_cell("import os\nidea = lambda: os.environ['RADIUS']").digest)
    assert len(digests) == 2
