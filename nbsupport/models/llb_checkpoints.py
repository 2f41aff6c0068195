"""An LLB checkpoint holds the branch and a reference to the backbone, or the backbone too where there is none."""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.models.llb_model import LLB
from nbsupport.models.references import Reference, valid_reference
from nbsupport.models.vit_backbones import as_timm_vit, heads_of, with_head
from nbsupport.plumbing.errors import InputError


def llb_content(model: LLB, path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors to save, and what to say about the rest."""
    reference = valid_reference(model.backbone)
    if reference is None or _split(reference.name)[1] == str(path.resolve()):
        return model.network.state_dict(), {"alpha": model.alpha, "backbone": None}
    kept = nn.ModuleDict({"branch": model.branch})
    if reference.own_head:
        kept["heads"] = nn.ModuleList(heads_of(model.network.backbone))
    file = _split(reference.name)[1]
    # Both, so that a whole output folder can be moved, and so can this file alone.
    nearby = os.path.relpath(file, path.resolve().parent) if Path(file).is_absolute() else None
    return kept.state_dict(), {"alpha": model.alpha, "backbone": asdict(reference), "backbone_nearby": nearby}


def restore_llb(
    tensors: Mapping[str, Tensor],
    about: Mapping[str, Any],
    path: Path,
    build: Callable[[Mapping[str, Any]], nn.Module],
    load: Callable[[str, Mapping[str, Any]], Classifier],
) -> LLB:
    source, preprocessing = about["source"], Preprocessing(**about["preprocessing"])
    if about["backbone"] is None:
        backbone = Classifier(build(source["backbone"]), preprocessing, about["classes"], source["backbone"])
    else:
        reference = Reference(**about["backbone"])
        if about["backbone_nearby"] and (nearby := (path.resolve().parent / about["backbone_nearby"])).exists():
            reference = replace(reference, name=_split(reference.name)[0] + str(nearby.resolve()))
        try:
            backbone = as_timm_vit(load(reference.name, reference.options))
        except InputError as error:
            raise InputError(f"{path} holds a branch for the backbone {reference.name}. {error}") from error
        if reference.own_head:
            heads = [state for index in range(2) if (state := _under(tensors, f"heads.{index}."))]
            backbone = with_head(backbone, about["classes"], heads)
        if not backbone.reference or backbone.reference.checksum != reference.checksum:
            raise InputError(
                f"The backbone {reference.name} has changed since {path} was trained on it. Put the earlier weights "
                "back, or train the branch again."
            )
    model = LLB(backbone.changed(about["classes"], **asdict(preprocessing)), alpha=about["alpha"], **source["branch"])
    fill_llb(model, tensors, about)
    return model


def fill_llb(model: LLB, tensors: Mapping[str, Tensor], about: Mapping[str, Any]) -> None:
    """Puts a checkpoint's weights into a user's own model. A backbone that it only refers to stays as it is."""
    model.branch.load_state_dict(_under(tensors, "branch."))
    if about["backbone"] is None:
        model.network.backbone.load_state_dict(_under(tensors, "backbone."))
    model.alpha = about["alpha"]


def _under(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _split(name: str) -> tuple[str, str]:
    kind = next((kind for kind in ("mae:", "moco:") if name.startswith(kind)), "")
    return kind, name.removeprefix(kind)
