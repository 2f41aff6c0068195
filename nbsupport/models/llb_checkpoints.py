"""An LLB checkpoint holds the branch and a reference to the backbone, or the backbone too where there is none."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.llb_model import LLB
from nbsupport.models.references import Reference, split_name
from nbsupport.models.refitting import heads_of, with_head
from nbsupport.models.vit_conversion import as_timm_vit
from nbsupport.plumbing.errors import InputError

ALPHA_RULE = "sign test"  # how held-out photos choose alpha, as a run records it

Load = Callable[[str, Mapping[str, Any]], Classifier]  # a reference's name and options -> its model


def llb_content(model: LLB, path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Returns the tensors to save, and what to say about the rest."""
    reference = model.backbone.valid_reference()
    _, backbone_file = split_name(reference.name if reference else "")
    if reference is None or backbone_file == str(path.resolve()):
        return model.network.state_dict(), {"alpha": model.alpha, "backbone": None}

    kept = nn.ModuleDict({"branch": model.branch})
    if reference.own_head:
        kept["heads"] = nn.ModuleList(heads_of(model.network.backbone))
    # Both paths are kept, so that a whole output folder can be moved, and so can this file alone.
    nearby = os.path.relpath(backbone_file, path.resolve().parent) if Path(backbone_file).is_absolute() else None
    return kept.state_dict(), {"alpha": model.alpha, "backbone": asdict(reference), "backbone_nearby": nearby}


def restore_llb(
    tensors: Mapping[str, Tensor],
    about: Mapping[str, Any],
    path: Path,
    build: Callable[[Mapping[str, Any]], nn.Module],
    load: Load,
) -> LLB:
    """Returns the saved model. ``build`` makes a backbone from its source, and ``load`` fetches one by its name."""
    source, classes = about["source"], about["classes"]
    if "branch_class" in source:
        raise InputError(
            f"{path} holds the weights of your own {source['branch_class']}. Build the model as it was trained, and "
            f"call load_classifier(run.folder, network=LLB(vit, branch={source['branch_class']}, ...))."
        )
    if about["backbone"] is None:
        preprocessing = Preprocessing(**about["preprocessing"])
        backbone = Classifier(build(source["backbone"]), preprocessing, classes, source["backbone"])
    else:
        backbone = _referenced_backbone(tensors, about, path, load)
    model = LLB(backbone.changed(classes, **about["preprocessing"]), **source["branch"])
    fill_llb(model, tensors, about)
    return model


def _referenced_backbone(tensors: Mapping[str, Tensor], about: Mapping[str, Any], path: Path, load: Load) -> Classifier:
    reference = Reference(**about["backbone"])
    name = reference.name
    if about["backbone_nearby"]:
        nearby = path.resolve().parent / about["backbone_nearby"]
        if nearby.exists():
            prefix, _ = split_name(name)
            name = f"{prefix}{nearby.resolve()}"
    try:
        backbone = as_timm_vit(load(name, reference.options))
    except InputError as error:
        raise InputError(f"{path} holds a branch for the backbone {name}. {error}") from error

    if reference.own_head:
        heads = [_under(tensors, "heads.0."), _under(tensors, "heads.1.")]
        backbone = with_head(backbone, about["classes"], [head for head in heads if head])
    if not backbone.reference or backbone.reference.checksum != reference.checksum:
        raise InputError(
            f"The backbone {name} has changed since {path} was trained on it. Put the earlier weights back, or train "
            "the branch again."
        )
    return backbone


def fill_llb(model: LLB, tensors: Mapping[str, Tensor], about: Mapping[str, Any]) -> None:
    """Puts a checkpoint's weights into a user's own model. A backbone that it only refers to stays as it is."""
    model.branch.load_state_dict(_under(tensors, "branch."))
    if about["backbone"] is None:
        model.network.backbone.load_state_dict(_under(tensors, "backbone."))
    model.alpha = about["alpha"]
    how_chosen = about["training"].get("alpha", [])
    if "held_out" in how_chosen and ALPHA_RULE not in how_chosen and model.alpha < 1:
        warnings.warn(
            f"This LLB model's alpha, {model.alpha:g}, was chosen by an earlier rule, which took luck on the held-out "
            "photos for a gain. Run 05_llb or train_llb again: that keeps the weights, and chooses alpha anew.",
            stacklevel=2,
        )


def _under(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
