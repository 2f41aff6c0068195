"""Decides whether a run may stand beside a published figure: only with the data, model and recipe of that figure."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from nbsupport.llb.settings import BranchSettings
from nbsupport.plumbing.errors import InputError, differences
from nbsupport.plumbing.identity import all_settings
from nbsupport.plumbing.reuse import kept_parts
from nbsupport.recombine.settings import get_arms, get_studies
from nbsupport.runs.records import Run
from nbsupport.store import SceneStore
from nbsupport.train.recipes import RECIPES, Recipe


class DataSet(NamedTuple):
    name: str
    classes: int
    train: int  # photos
    val: int


IMAGENET = DataSet("ImageNet", 1000, 1_281_167, 50_000)
TINY_IMAGENET = DataSet("TinyImageNet", 200, 100_000, 10_000)
_STORE_DATA = {"imagenet": IMAGENET, "tiny-imagenet-200": TINY_IMAGENET}  # by the output folder's name
_PLACES = DataSet("Places365", 365, 1_803_460, 36_500)
_INATURALIST = DataSet("iNaturalist 2018", 8142, 437_513, 24_426)
_DOWNSTREAM = {  # the data, the epochs and the batch size
    "aircraft": (DataSet("FGVC-Aircraft", 100, 3334, 3333), 500, 512),
    "cars": (DataSet("Stanford Cars", 196, 8144, 8041), 500, 1024),
    "flowers": (DataSet("Flowers-102", 102, 1020, 6149), 500, 256),
    "food": (DataSet("Food-101", 101, 75_750, 25_250), 100, 2048),
    "pets": (DataSet("Oxford-IIIT Pets", 37, 3680, 3669), 500, 512),
}
_MODELS = {
    "vit-ti": "vit_tiny_patch16_224",
    "vit-s": "vit_small_patch16_224",
    "vit-b": "vit_base_patch16_224",
    "vit-l": "vit_large_patch16_224",
    "deit-s": "deit_small_patch16_224",
    "deit-b": "deit_base_patch16_224",
    "deit-l": "vit_large_patch16_224",
    "swin-ti": "swin_tiny_patch4_window7_224",
    "swin-s": "swin_small_patch4_window7_224",
    "resnet-50": "resnet50",
    "resnet-101": "resnet101",
}
_BACKBONES = {  # the architecture that a run records, a part of its weights' name, its blocks, and the input's size
    "vit-b-in1k": ("vit_base_patch16_224", "augreg_in1k", 12, 224),
    "vit-b-in21k": ("vit_base_patch16_224", "augreg_in21k_ft_in1k", 12, 224),
    "vit-l-in21k": ("vit_large_patch16_224", "augreg_in21k_ft_in1k", 24, 224),
    "mae-b": ("vit_base_patch16_224", "mae:", 12, 224),
    "mae-l": ("vit_base_patch16_224", "mae:", 24, 224),
    "swag-b": ("vit_base_patch16_224", "SWAG_E2E", 12, 384),
}
_SET_BY_THE_RECIPE = {"num_classes", "img_size", "init_values", "no_embed_class", "drop_path_rate"}


@dataclass(frozen=True)
class Setup:
    """What a preset in ``params/paper`` trains. A test holds the two together."""

    data: DataSet
    model: str
    recipe: Recipe
    pretraining: str | None = None  # the experiment whose models it fine-tunes
    branch: BranchSettings | None = None
    weights: str = ""  # a part of the name of the backbone's weights
    study: str = ""  # whose arms change the recipe


def paper_setups() -> dict[str, Setup]:
    """Returns the setup of each experiment that a paper's table names."""
    setups = {}
    for key, model in _MODELS.items():
        recipe = RECIPES["deit" if key.startswith("deit") else "three_augment"]
        pretraining = replace(recipe, learning_rate=5e-4) if key == "deit-l" else recipe
        setups[f"imagenet-{key}"] = Setup(IMAGENET, model, pretraining)
        for study in ("segmentation", "recombination", "position"):
            setups[f"tiny-{key}-{study}"] = Setup(TINY_IMAGENET, model, recipe)
        for name, (data, epochs, batch_size) in _DOWNSTREAM.items():
            finetuning = replace(recipe, epochs=epochs, batch_size=batch_size, learning_rate=3e-4)
            setups[f"{name}-{key}"] = Setup(data, model, finetuning, pretraining=f"imagenet-{key}")
    for key in ("vit-s", "vit-b"):
        setups[f"imagenet-{key}-pipelines"] = Setup(IMAGENET, _MODELS[key], RECIPES["deit"], study="pipelines")
    for key, (backbone, weights, blocks, size) in _BACKBONES.items():
        recipe = replace(RECIPES["llb"], size=size, crop_fraction=RECIPES["llb"].test_crop(size)["crop_fraction"])
        setup = Setup(IMAGENET, backbone, recipe, branch=BranchSettings().for_depth(blocks))
        setups[f"llb-imagenet-{key}"] = replace(setup, weights=weights)
        setups[f"llb-places365-{key}"] = replace(setup, data=_PLACES)  # its backbone is a fine-tuned run
        setups[f"llb-inaturalist-{key}"] = replace(setup, data=_INATURALIST)
    setups["ablation-imagenet-recombination"] = setups["ablation-imagenet-ladder"] = setups["imagenet-vit-s"]
    setups["llb-ablations"] = setups["llb-sweeps"] = setups["llb-imagenet-vit-b-in21k"]
    return setups


def is_about(count: float, published: int) -> bool:
    """Returns whether a count of photos is the published one, but for a few that are copies, unreadable or misses."""
    return abs(count - published) <= 0.05 * published


def departure(run: Run, arm: str, setup: Setup) -> str:
    """Returns the first way in which a finished run departs from the setup, or nothing."""
    data = setup.data
    parts = kept_parts(run.folder) or {}
    trained = parts.get("store", {}).get("scenes") or parts.get("photos", {}).get("count", data.train)
    scored = int(run.epochs[-1]["evaluated"])
    if not is_about(scored, data.val):
        return f"it was scored on {scored:,} photos, and {data.name} has {data.val:,}"
    if not is_about(trained, data.train):
        return f"it was trained on {trained:,} photos, and {data.name} has {data.train:,}"
    if run.model_name != setup.model:
        return f"its model is {run.model_name}, not {setup.model}"

    settings = run.settings
    wanted: dict[str, Any] = {"recipe": all_settings(setup.recipe), "cached_tokens": False}
    if arm == "foraug":
        wanted["recombination"] = all_settings(get_arms([arm], misses="drop")[arm])
    if setup.study and (of_study := get_studies([setup.study], misses="drop")[setup.study].get(arm)):
        wanted["recipe"] = all_settings(replace(setup.recipe, **of_study.recipe))
        wanted["recombination"] = all_settings(of_study.recombination)
    if setup.branch:
        if setup.weights not in settings.get("backbone_weights", setup.weights):  # a record need not say
            return f"its backbone's weights are not those of {setup.weights}"
        _, main_branch, _ = settings["branches"][0]
        settings = {**settings, "branch": main_branch, "alpha": settings["alpha"][0]}
        wanted |= {"branch": all_settings(setup.branch), "alpha": "validation"}
    else:
        model = settings["model"]
        if len(model["classes"]) != data.classes:
            return f"it has {len(model['classes']):,} classes, and {data.name} has {data.classes:,}"
        if arguments := model["source"].get("arguments", {}).keys() - _SET_BY_THE_RECIPE:
            return f"its model has another {min(arguments)}"
        if not setup.pretraining and settings["start"] != f"{setup.model}, new, seed {settings['seed']}":
            return "it did not start from new weights"
    if "loss" in settings or parts.get("model", {}).get("edits"):
        return "it has a loss or a layer of yours"
    changes = differences(wanted, settings)
    return f"against the paper's preset, {changes[0]}" if changes else ""


def store_count(out: Path, folder: str, split: str, count: str) -> list[int]:
    """Returns how many ``photos`` a store has, or how many are ``cut_out``. It is empty without the paper's store."""
    data_folder = out if out.resolve().name == folder else out / folder
    try:
        store = SceneStore(data_folder / "stores" / split)
        store.check_finished()
    except InputError:
        return []
    data = _STORE_DATA[folder]
    has_its_photos = len(store.classes) == data.classes and is_about(len(store), getattr(data, split))
    has_its_masks = store.settings.get("imported") or store.settings.get("detector", "").startswith("grounding")
    if not (has_its_photos and has_its_masks):
        return []
    return [len(store) if count == "photos" else store.counts().done.sum()]
