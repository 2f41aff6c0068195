import os
import runpy
from pathlib import Path

import pytest
import torch
from forked import ForkedKernel
from hypothesis import settings
from scenes import write_scenes

from nbsupport import build_store, open_photos
from nbsupport.photos.builtin import make_world

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

START = Path(__file__).with_name("start")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(START), os.environ.get("PYTHONPATH")]))
runpy.run_path(START / "sitecustomize.py")


def pytest_collection_modifyitems(items):
    """Starts with the longest tests. At the end, they would run while the other processes have nothing to do."""
    items.sort(key=lambda item: item.path.name not in ("test_notebooks.py", "test_pretend_device.py"))


@pytest.fixture
def forked_kernels(monkeypatch):
    monkeypatch.setattr("jupyter_client.provisioning.local_provisioner.launch_kernel", ForkedKernel)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real photos in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def real_store(shared, tmp_path_factory):
    photos = open_photos(shared / "imagenet-originals", None).at_most(40)
    return build_store(photos, tmp_path_factory.mktemp("real"), masks=shared / "masks" / "imagenet-originals")


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    make_world(folder, train=8, val=5)
    return folder


@pytest.fixture(scope="session")
def world_store(world):
    return build_store(open_photos(world / "photos", "train"), world / "store", masks=world / "masks")


@pytest.fixture(scope="session")
def world_val(world):
    return open_photos(world / "photos", "val")


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Three classes of six scenes, with different sizes and ratios. The last is a miss."""
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder)
    return build_store(open_photos(folder / "photos", None), folder / "store", masks=folder / "masks")
