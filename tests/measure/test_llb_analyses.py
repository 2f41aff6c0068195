"""The object index, centroids, t-SNE, ReaL, and the cache that they stream from."""

import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import store_of
from timm.data import RealLabelsImagenet
from vits import BRANCH, shaken, tiny_vit

from nbsupport import LLB, InputError, load_classifier, open_photos
from nbsupport.cli.jobs import plan_jobs
from nbsupport.measure import ObjectIndex, class_centroids, objects, pair_maps, patch_maps
from nbsupport.measure.embeddings import Centroids, project
from nbsupport.measure.scores import real_accuracy, real_labels
from nbsupport.photos.builtin import _look_alike, make_world, sample_photos
from nbsupport.photos.names import imagenet_lineages
from nbsupport.plumbing import row_cache
from nbsupport.plumbing.row_cache import cached_rows
from nbsupport.show import centroid_maps, map_panels, object_maps
from nbsupport.show.objects import object_parts
from nbsupport.train import photo_cache


@pytest.fixture
def model(world_val):
    model = LLB(tiny_vit(world_val.classes), **BRANCH)
    shaken(model.branch)
    return model


def test_the_index_agrees_with_the_model_and_is_built_once(model, world_val, tmp_path, monkeypatch):
    index = ObjectIndex(model, world_val, tmp_path)
    direct = [index.explain(photo).map for photo, _ in world_val]
    assert all(np.array_equal(index[row].objects, found.objects) for row, found in enumerate(direct))
    torch.testing.assert_close(
        index[7].probabilities(0.8), model(model.preprocessing(world_val[7][0])[None] / 255)[0].exp()
    )
    assert index.counts[1].tolist() == np.bincount(np.ravel([f.objects for f in direct[5:10]]), minlength=12).tolist()
    monkeypatch.setattr(photo_cache, "run_whole", None)
    monkeypatch.setattr(type(model.branch), "forward", None)
    assert ObjectIndex(model, world_val, tmp_path).table.equals(index.table)


def test_confused_pairs_are_ranked_by_mistakes_both_ways(model, world_val, tmp_path):
    index = ObjectIndex(model, world_val, tmp_path)
    wrong = index.predictions.query("backbone != label")
    counts = wrong.apply(lambda row: tuple(sorted([row.backbone, row.label])), axis=1).value_counts()
    pairs = index.confused_pairs(3)
    first, second, _, mistakes = pairs.values[0]
    answers = index.predictions.query("mixture != label")
    assert mistakes == (answers.label.isin([first, second]) & answers.mixture.isin([first, second])).sum()
    assert pairs.backbone.tolist() == counts.head(3).tolist() == [counts[a, b] for a, b, _, _ in pairs.values]


def test_a_planted_object_is_found_on_the_foreground_and_in_its_gallery(tmp_path, monkeypatch):
    """The object is white, in the top right quarter. Latent object 1 is planted on white patches."""
    mask = np.zeros((64, 64), np.uint8)
    mask[:32, 32:] = 255
    store = store_of(tmp_path, {f"{name}/{n}": (mask, mask) for name in "ab" for n in range(2)})
    photos, model = open_photos(tmp_path / "photos", None), LLB(tiny_vit("ab").changed(crop_fraction=1), **BRANCH)
    white = torch.nn.functional.avg_pool2d(model.preprocessing(photos[0][0]) / 255, 8)[0].flatten() > 0.5
    monkeypatch.setattr(model.branch, "assign", lambda x: torch.eye(12)[white.long()].expand(len(x), -1, -1))
    index = ObjectIndex(model, photos, tmp_path, store)
    assert index.table.foreground.to_dict() == {0: 0, 1: 1} and index.foreground_area == 0.25
    gallery = index.gallery(1, 4)
    assert len({row for row, _ in gallery}) == 4 and all(patch.getpixel((12, 12)) == (255,) * 3 for _, patch in gallery)
    assert {index.labels[row] for row, _ in index.gallery(1, 4, labels=[1])} == {1}


@pytest.mark.parametrize("kind", ["fair", "parts"])
def test_a_store_of_other_photos_is_left_aside(kind, world_store, tmp_path, capsys):
    """The fair world's photos have the same names as those in the store."""
    make_world(tmp_path, train=2, val=1, **{kind: True})
    photos = open_photos(tmp_path / "photos", "train")
    index = ObjectIndex(LLB(tiny_vit(photos.classes), **BRANCH), photos, tmp_path, world_store)
    assert index.store is None and index.table.foreground.isna().all() and "no mask" in capsys.readouterr().out


def test_look_alikes_differ_only_in_small_parts():
    for seed in range(5):
        photos = [np.asarray(_look_alike(label, np.random.default_rng(seed))[0]) for label in range(6)]
        for first, second in zip(photos[::2], photos[1::2], strict=True):
            assert 0 < (first != second).any(-1).mean() < 0.2


def test_the_demo_puts_the_users_photos_in_place_of_the_look_alikes(tmp_path):
    demo = [Path(__file__).parents[2] / "params" / "demo"]
    names = [job.name for job in plan_jobs(demo) if job["data"] == "synthetic-parts"]
    assert len(names) == 3
    assert {job["data"] for job in plan_jobs(demo, str(tmp_path)) if job.name in names} == {str(tmp_path)}


def test_objects_of_real_photos_are_seeded_learned_and_drawn(tmp_path):
    photos = sample_photos(tmp_path)
    vit = shaken(tiny_vit(photos.classes))
    found, again = (objects.sample_objects(vit, photos) for _ in range(2))
    assert np.array_equal(found.objects, again.objects) and not np.array_equal(found.objects, found.untrained)
    assert found.tokens.shape[:2] == (4, found.objects[0].size)
    assert len(object_parts(found.images, found.objects).axes) == 12


def test_object_numbers_are_outlined_so_that_light_patches_do_not_hide_them(model, world_val, tmp_path):
    texts = object_maps(ObjectIndex(model, world_val, tmp_path), [0], each=1).axes[0].texts
    assert texts and all(text.get_path_effects() for text in texts)


@pytest.mark.parametrize("name", ["resnet10t", "torchvision:mobilenet_v3_small"])
def test_a_centroid_is_the_mean_of_what_enters_the_head(world_val, tmp_path, monkeypatch, name):
    monkeypatch.setenv("NBSUPPORT_PRECISION", "float32")
    model = shaken(load_classifier(name, pretrained=False, size=32))
    head, seen = [m for m in model.modules() if isinstance(m, torch.nn.Linear)][-1], []
    with head.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0])), torch.no_grad():
        model(torch.stack([model.preprocessing(photo) for photo, _ in world_val]) / 255)
    means = seen[0].unflatten(0, (6, 5)).mean(1)
    found = class_centroids(model, world_val, tmp_path)
    np.testing.assert_allclose(found.vectors, means - means.mean(0), atol=1e-4 * float(means.abs().max()))


def test_unrelated_neighbours_skip_relatives():
    beagle, basset, komondor, mop, volcano = "n02088364", "n02088238", "n02105505", "n04367480", "n09472597"
    angles = np.array([0, 0.01, 1.5, 1.6, 3.5])
    vectors = np.stack([np.cos(angles), np.sin(angles)], 1)
    centroids = Centroids([beagle, basset, komondor, mop, volcano], np.ones(5), vectors)
    assert centroids.unrelated_neighbours(2) == [komondor, mop]
    assert centroids.find(["komondor", mop, "volcano"]) == [komondor, mop, volcano]
    assert centroids.distances.loc[komondor, mop] < 0.01 < 1 < centroids.distances.loc[komondor, volcano]


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_tsne_copes_with_few_and_repeated_points(count):
    points = np.random.default_rng(0).normal(size=(count, 8)).repeat(2, 0)
    found = project(points).points
    assert found.shape == (2 * count, 2) and len(np.unique(found, axis=0)) == count and np.isfinite(found).all()


@pytest.mark.parametrize(("count", "said"), [(3, "no t-SNE"), (10, "lowered from 30 to 3 "), (91, "")])
def test_a_map_of_classes_states_a_lowered_perplexity(count, said):
    classes = [f"class {number}" for number in range(count)]
    centroids = Centroids(classes, np.ones(count, int), np.random.default_rng(0).normal(size=(count, 8)))
    label = centroid_maps({"model": centroids}, classes[:2]).axes[0].get_xlabel().replace("\n", " ")
    assert said in label and bool(label) == bool(said)


def test_maps_of_patches_and_photos_state_a_lowered_perplexity(model, world_val, tmp_path):
    index = ObjectIndex(model, world_val, tmp_path)
    photos = map_panels(index, pair_maps(index, index.confused_pairs(1)))
    patches = map_panels(index, patch_maps(index, [0, 1], each=1))
    assert all("perplexity lowered" in figure.axes[0].get_xlabel() for figure in (photos, patches))


def test_real_is_scored_as_timm_scores_it():
    keys = [f"x/ILSVRC2012_val_{number:08d}.JPEG" for number in range(1, 50_001)]
    guesses = np.array(
        [labels[-1] if labels and i % 3 else 5 for i, labels in enumerate(list(real_labels().values())[:200])]
    )
    theirs = RealLabelsImagenet([key[2:] for key in keys], topk=(1,))
    theirs.add_result(torch.eye(1000)[guesses])
    classes = list(imagenet_lineages())[::-1]
    assert real_accuracy(keys[:200], 999 - guesses[:, None], classes) * 100 == pytest.approx([theirs.get_accuracy(1)])
    assert np.isnan(real_accuracy(["x/1.jpg"], guesses[:1, None], classes)).all()
    assert sum(map(bool, real_labels().values())) == 46_837


def test_timms_real_labels_are_the_published_ones(shared):
    assert list(real_labels().values()) == json.loads((shared / "label-tables/real.json").read_text())


def test_a_row_cache_continues_after_a_stop_and_starts_again_after_damage(tmp_path, monkeypatch):
    clock, starts = iter(range(0, 10**6, 20)), []
    monkeypatch.setattr(row_cache, "monotonic", lambda: next(clock))

    def batches(start):
        starts.append(start)
        for first in range(start, 20, 2):
            if first == 10 and len(starts) == 1:
                raise KeyboardInterrupt
            yield {"index": np.arange(first, first + 2), "square": np.arange(first, first + 2) ** 2.0}

    with pytest.raises(KeyboardInterrupt):
        cached_rows(tmp_path, 20, batches, "")
    assert cached_rows(tmp_path, 20, batches, "")["square"].tolist() == [n**2 for n in range(20)]
    (tmp_path / "square.bin").write_bytes(b"")
    assert cached_rows(tmp_path, 20, batches, "")["square"].tolist() == [n**2 for n in range(20)]
    assert starts == [0, 8, 0]


def test_an_index_of_imagenets_size_is_streamed(world_val, tmp_path, monkeypatch):
    """50,000 photos, 1000 classes, 196 patches and 2048 objects: 450 MB on disk, of which little is ever held."""
    classes, random = list(imagenet_lineages()), np.random.default_rng(0)
    photos = replace(world_val, classes=classes, keys=world_val.keys[:1] * 50_000, labels=list(range(1000)) * 50)
    logits, labels = random.random((1000, 1000), np.float32), np.arange(1000)
    batch = {"label": labels, "visual_logits": logits, "branch_logits": logits, "features": logits[:, :24]}

    def batches(start):
        for first in range(0, 50_000, 1000):
            yield batch | {"index": first + labels, "objects": random.integers(2048, size=(1000, 196), dtype=np.int32)}

    monkeypatch.setattr(objects, "llb_rows", lambda *_: cached_rows(tmp_path, 50_000, batches, ""))
    model = LLB(tiny_vit(classes, patch_size=2).changed(size=28), blocks=2)
    tracemalloc.start()
    index = ObjectIndex(model, photos, tmp_path)
    assert index.table.patches.sum() == 50_000 * 196 and len(index.confused_pairs(3)) == 3 and index.gallery(7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_an_unreadable_photo_shifts_nothing(model, world_val, tmp_path):
    for name in model.classes:
        (tmp_path / name).mkdir()
        Image.effect_noise((40, 40), 60).save(tmp_path / name / "1.png")
    (tmp_path / "cross/0.png").touch()
    with pytest.warns(UserWarning, match="cross/0.png"):
        index = ObjectIndex(model, open_photos(tmp_path, None), tmp_path / ".out")
    assert [index.key(row) for row in range(6)] == [f"{model.classes[label]}/1.png" for label in index.labels]
    with pytest.raises(InputError, match="no latent objects"):
        ObjectIndex(model.backbone, world_val, tmp_path)
