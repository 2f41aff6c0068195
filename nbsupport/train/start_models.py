"""The models that a run starts from: a new one, or a trained one under a new head."""

from dataclasses import asdict
from typing import Any

from torch import Tensor

from nbsupport.models import load_classifier
from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.edits import Origin
from nbsupport.models.refitting import set_drop_path, with_classes
from nbsupport.models.tensor_files import checksum
from nbsupport.models.timm_models import without_files
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.seeds import seeded
from nbsupport.train.recipes import Recipe


def new_classifier(
    name: str, classes: list[str], recipe: Recipe, seed: int = 0, pretrained: bool = False, **arguments: Any
) -> Classifier:
    """Returns a timm model as the recipe asks for it, with seeded new weights or pretrained ones under a new head."""
    options: dict[str, Any] = {"size": recipe.size, "crop_fraction": recipe.crop_fraction}
    if not pretrained:
        options = asdict(Preprocessing(**options))
        if recipe.layer_scale and name.startswith(("vit_", "deit3_")):
            options.update(init_values=recipe.layer_scale, no_embed_class=True)
    options.update(arguments)
    with seeded("weights", seed):
        model = load_classifier(name, pretrained=pretrained, classes=classes, **options)
    if "drop_path_rate" not in arguments:
        set_drop_path(model, recipe.drop_path)
    from_a_file = pretrained or model.reference is not None or arguments != without_files(arguments)
    model.origin = Origin(
        name=f"{name}, {'pretrained' if pretrained else 'new'}, seed {seed}",
        checksum=checksum(model.network.state_dict()),
        loaded=checksum(_loaded_weights(model)) if from_a_file else None,
    )
    return model


def _loaded_weights(model: Classifier) -> dict[str, Tensor]:
    """Returns all weights but those of a head that timm has made anew, for another number of classes."""
    weights = model.network.state_dict()
    published = getattr(model.network, "pretrained_cfg", {})
    heads = published.get("classifier", ())
    if published.get("num_classes") == len(model.classes):
        return weights
    if isinstance(heads, str):
        heads = [heads]
    prefixes = tuple(f"{head}." for head in heads)
    return {name: tensor for name, tensor in weights.items() if not name.startswith(prefixes)}


def with_new_head(model: Classifier, classes: list[str], recipe: Recipe, seed: int = 0) -> Classifier:
    """Returns a copy for fine-tuning, with the recipe's drop path, and a new head that has an output for each class."""
    if model.source["library"] != "timm":
        raise InputError(
            f"{model.source['name']} cannot be given a new head. Fine-tuning takes a timm model, a run of "
            "03_imagenet_training, or a file of MAE or MoCo v2."
        )
    with seeded("head", seed):
        start = with_classes(model, classes).changed(crop_fraction=recipe.crop_fraction).requires_grad_(True)
    set_drop_path(start, recipe.drop_path)
    name = f"{checksum(model.network.state_dict())}, new head, seed {seed}"
    start.origin = Origin(name, checksum(start.network.state_dict()))
    return start
