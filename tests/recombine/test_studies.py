"""The design studies, and what they and fine-tuning are built from."""

import html
import shutil
from ast import literal_eval
from dataclasses import asdict
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch

from nbsupport import InputError, Recombination, SceneStore, open_photos
from nbsupport.recombine import get_studies
from nbsupport.segment import vary_store
from nbsupport.show import recombination_widget
from nbsupport.train import get_recipe, new_classifier, with_new_head
from nbsupport.train.optimisers import make_optimizer, make_schedule


def test_each_rung_of_the_ladder_changes_one_setting_and_the_last_is_foraug():
    plain, *rungs = (asdict(arm.recombination) for arm in get_studies(["ladder"])["ladder"].values())
    changed = [[name for name in a if a[name] != b[name]] for a, b in zip(rungs, rungs[1:], strict=False)]
    assert changed == [[name] for name in ["label", "label", "size", "infilled", "originals", "sigma_max", "pruning"]]
    assert plain["originals"] == 1 and rungs[0]["label"] == "background" and rungs[-1] == asdict(Recombination())


def test_an_arm_overrides_the_common_changes_and_is_checked():
    arm = get_studies(["size"], eta=2, size="max")["size"]["size=mean"]
    assert arm.recombination == Recombination(eta=2, size="mean")
    with pytest.raises(InputError, match="Did you mean 'sigma_max'"):
        get_studies([], {"edges": {"soft": {"sigma": 8}}})


def test_each_pipeline_is_trained_without_and_with_foraug_whatever_the_recipe():
    arms = get_studies(["pipelines"], eta=2, misses="drop")["pipelines"]
    assert [arm.recombination for arm in arms.values()] == 3 * [
        Recombination(originals=1, misses="drop"),
        Recombination(eta=2, misses="drop"),
    ]
    for name in ("small", "three_augment", "deit"):
        recipes = [get_recipe(name, **arm.recipe) for arm in arms.values()]
        assert recipes[::2] == recipes[1::2] and not any(recipe.jitter or recipe.erasing for recipe in recipes)
        used = [(recipe.photometric, recipe.mixup, recipe.cutmix) for recipe in recipes[::2]]
        assert used == [("none", 0, 0), ("randaugment", 0, 0), ("none", 0.8, 1)]
    assert get_recipe("small", **arms["crop and flip"].recipe) == get_recipe("small")  # so 03's runs are reused


def test_a_study_gets_plain_unless_it_begins_with_a_baseline():
    mixing = {"recipe": {"cutmix": 1}}
    studies = get_studies([], {"a": {"both": mixing}, "b": {"alone": mixing | {"originals": 1}, "both": mixing}})
    assert [list(arms) for arms in studies.values()] == [["plain", "both"], ["alone", "both"]]
    assert studies["a"]["plain"].recipe == {}
    with pytest.raises(InputError, match="recipe is 'deit'"):
        get_studies([], {"a": {"b": {"recipe": "deit"}}})


def test_a_store_with_another_infill_keeps_its_masks(world, world_store, tmp_path):
    store, photos = SceneStore(shutil.copytree(world_store.path, tmp_path / "train")), open_photos(world / "photos")
    store.reject(store[1].key)
    assert vary_store(store, photos, infill=store.settings["infill"]) is store
    grey = vary_store(store, photos, infill="grey")
    assert grey.path.parent == tmp_path and len(grey) == len(store) and grey[1].miss
    assert (grey[0].mask == store[0].mask).all()
    assert np.abs(np.asarray(grey[0].background)[grey[0].mask] - 128.0).mean() < 3
    with pytest.raises(InputError, match="not detected here, so prompt cannot be varied"):
        vary_store(store, photos, prompt="specific")


@pytest.mark.parametrize("name", ["small_cnn", "small_vit"])
def test_a_new_head_keeps_every_other_weight_and_follows_the_seed(name):
    recipe = get_recipe("small")
    model = new_classifier(name, list("abc"), recipe)
    first, again, other = (with_new_head(model, list("vwxyz"), recipe, seed) for seed in (0, 0, 1))
    before, after = model.state_dict(), first.state_dict()
    assert {key for key in before if not torch.equal(before[key], after[key])} == {
        "network.head.weight",
        "network.head.bias",
    }
    heads = [each.network.head.weight for each in (first, again, other)]
    assert len(heads[0]) == 5 and torch.equal(heads[0], heads[1]) and not torch.equal(heads[0], heads[2])


def test_layer_decay_slows_each_block_by_its_share():
    recipe = get_recipe("small", layer_decay=0.5, warmup_epochs=0)
    network = new_classifier("small_vit", list("ab"), recipe).network
    optimizer = make_optimizer(network, recipe, torch.device("cpu"))
    make_schedule(optimizer, recipe, 10)(0)
    rates = {id(weight): group["lr"] for group in optimizer.param_groups for weight in group["params"]}
    blocks = [rates[id(block.attn.qkv.weight)] for block in network.blocks]
    assert rates[id(network.head.weight)] == pytest.approx(recipe.learning_rate)
    assert np.divide(blocks[:-1], blocks[1:]) == pytest.approx(0.5)


def test_the_pictures_of_notebook_02_start_from_its_recombination(world_store):
    changes = {"size_factor": 3.0, "eta": 9, "pruning": 0.75, "background": "same", "misses": "drop"}
    cells = nbformat.read(Path(__file__).parents[2] / "notebooks/02_recombination_ablations.ipynb", 4).cells
    sources = [cell.source for cell in cells if cell.cell_type == "code"]
    names = {"recombination": changes, "store": world_store, "get_studies": get_studies, "Recombination": Recombination}
    names["recombination_widget"] = recombination_widget
    (definition,) = (source.partition("\n\n\n")[0] for source in sources if "def arms_of" in source)
    exec(definition, names)
    assert names["arms_of"]("position")["eta=2"].recombination == Recombination(**changes | {"eta": 2})
    (call,) = (source for source in sources if source.startswith("recombination_widget("))
    status = html.unescape(eval(call, names).children[1].value)
    assert literal_eval(status.removeprefix("recombination = ")) == changes
