"""Compiled code is made once, by one process, and also where it cannot be kept."""

import importlib
import sys
from multiprocessing import get_context

import pytest
from numba import config

from nbsupport import RecombinedDataset, recombine

SOURCE = """
from nbsupport.plumbing.devices import compiled

@compiled("int64")
def doubled(number):
    return 2 * number
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a module with one compiled function anew, as another process would, and returns that function."""
    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "doubling.py").write_text(SOURCE)

    def load():
        sys.modules.pop("doubling", None)
        return importlib.import_module("doubling").doubled

    return load


def test_of_many_processes_that_start_at_once_one_compiles(load):
    forks = get_context("fork")
    start, compilations = forks.Barrier(4), forks.SimpleQueue()

    def work():
        start.wait()
        doubled = load()
        assert doubled(21) == 42
        compilations.put(len(doubled.stats.cache_misses))

    workers = [forks.Process(target=work) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0
    assert sorted(compilations.get() for _ in workers) == [0, 0, 0, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the user's cache folder is not XDG_CACHE_HOME")
def test_a_read_only_package_uses_the_users_cache(load, tmp_path):
    (tmp_path / "__pycache__").touch()  # a file in the folder's place stops root too
    assert load().stats.cache_misses and not load().stats.cache_misses
    assert list((tmp_path / "home").rglob("*.nbc"))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the user's cache folder is not XDG_CACHE_HOME")
def test_it_works_where_nothing_can_be_written(load, tmp_path):
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    with pytest.warns(UserWarning, match="NUMBA_CACHE_DIR"):
        assert load()(21) == 42


def test_a_data_set_loads_the_code_for_its_workers_unless_its_samples_are_small(world_store, monkeypatch):
    name = "nbsupport.recombine.compiled_steps"
    monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.delattr(recombine, "compiled_steps", raising=False)
    RecombinedDataset(world_store, size=64)
    assert name not in sys.modules
    RecombinedDataset(world_store, size=224)
    assert name in sys.modules
