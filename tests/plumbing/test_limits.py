"""Absurd sizes and YAML are refused before any work."""

from functools import partial

import pytest

from nbsupport import InputError, Recombination
from nbsupport.llb import get_branches
from nbsupport.measure.bias.settings import AuditSettings
from nbsupport.plumbing.texts import parse_yaml
from nbsupport.recombine.plan import Framing
from nbsupport.train import Execution, get_recipe

SIZES = [
    (partial(get_recipe, "small"), "size batch_size epochs warmup_epochs cosine_epochs repeats"),
    (partial(get_recipe("small").lasting, samples=100), "steps"),
    (Execution, "processes nodes workers device_batch_size"),
    (get_branches, "objects blocks entropy_group"),
    (AuditSettings, "draws"),
    (Recombination, "size_factor sigma_max"),
    (partial(Framing, crop="centre"), "size"),
]


@pytest.mark.parametrize(("make", "name"), [(make, name) for make, names in SIZES for name in names.split()])
def test_an_absurd_size_is_refused_with_its_limit(make, name):
    with pytest.raises(InputError, match=rf"{name} is 1000000000, but should be less than or equal to \d+"):
        make(**{name: 10**9})


def chain(first, link, length):
    """Returns YAML in which each line uses the line before it, where ``link`` has a star."""
    lines = [f"a{number}: &a{number} {link.replace('*', f'*a{number - 1}')}" for number in range(1, length)]
    return "\n".join([f"a0: &a0 {first}", *lines])


HOSTILE = {
    "aliases": (chain("[x, x]", "[*, *, *, *, *, *, *, *]", 7), "aliases written out"),
    "merges": (chain("{x: 1}", "{<<: [*, *, *, *, *, *, *, *]}", 7), "aliases written out"),
    "a long text, often": (chain("x" * 50_000, "[*, *, *]", 2), "aliases written out"),
    "a loop": ("a: &a [*a]", "inside its own anchor"),
    "brackets": ("[" * 5000 + "]" * 5000, "20 levels"),
    "dashes": ("- " * 5000 + "x", "20 levels"),
    "depth through aliases": (chain("[x]", "[*]", 100), "20 levels"),
    "length": ("a: " + "x" * 100_000, "longer than 100,000"),
}


@pytest.mark.parametrize(("text", "message"), HOSTILE.values(), ids=HOSTILE)
def test_yaml_past_the_limits_is_refused(text, message):
    with pytest.raises(InputError, match=f"mine.yaml.*{message}"):
        parse_yaml(text, "mine.yaml")


def test_modest_anchors_work_and_keys_stay_as_typed():
    text = "007: &small {size: 32}\n1.10: {<<: *small, rate: 1e-4}\n1.1: *small"
    assert parse_yaml(text, "") == {"007": {"size": 32}, "1.10": {"size": 32, "rate": 1e-4}, "1.1": {"size": 32}}
