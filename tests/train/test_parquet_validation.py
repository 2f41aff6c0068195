"""A photo in a parquet file costs the reading of its whole row group, so validation must not jump between them."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from vits import BRANCH, tiny_vit

from nbsupport import open_photos
from nbsupport.cli.export import predict
from nbsupport.llb import get_branches
from nbsupport.photos import parquet
from nbsupport.train import Execution, new_branches
from nbsupport.train.branches import Branches, validate_branches
from nbsupport.train.classifiers import Top1
from nbsupport.train.photo_cache import BackbonePasses, Cache

GROUPS = 8


@pytest.fixture
def packed(world_val, tmp_path):
    """The validation photos, dealt out among the row groups like cards."""
    order = sorted(range(len(world_val)), key=lambda index: index % GROUPS)
    images = [{"bytes": world_val.path(index).read_bytes(), "path": world_val.path(index).name} for index in order]
    table = pa.table({"image": images, "label": [world_val.class_of(index) for index in order]})
    pq.write_table(table, tmp_path / "validation.parquet", row_group_size=-(-len(order) // GROUPS))
    return open_photos(tmp_path, "val")


def top_1(model, photos, folder):
    return Top1(model.eval(), photos, Execution(device="cpu", precision="float32"))


def llb(model, photos, folder):
    branches = Branches(new_branches(model, get_branches(**BRANCH))).eval()
    passes = BackbonePasses(model, photos, branches.taps, Cache(folder, gigabytes=0))
    return lambda: validate_branches(branches, passes)


def predictions(model, photos, folder):
    return lambda: predict(model.eval(), photos).label.tolist()


@pytest.mark.parametrize("scorer", [top_1, llb, predictions])
def test_each_row_group_is_read_once_and_the_answers_stay(scorer, packed, world_val, tmp_path):
    model = tiny_vit(packed.classes)
    expected = scorer(model, world_val, tmp_path / "cache")()
    score = scorer(model, packed, tmp_path / "cache")
    parquet._row_group.cache_clear()
    assert score() == expected
    assert parquet._row_group.cache_info().misses == GROUPS
