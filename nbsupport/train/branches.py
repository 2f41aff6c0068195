"""Several LLB models on one backbone: made together, trained as one module, and loaded together."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nbsupport.llb.branch import Branch
from nbsupport.llb.loss import Loss, branch_losses
from nbsupport.llb.settings import BranchSettings
from nbsupport.models import LLB, checkpoints, load_classifier
from nbsupport.models.classifier import Classifier
from nbsupport.models.edits import Origin
from nbsupport.models.tensor_files import checksum
from nbsupport.models.vit_backbones import tap
from nbsupport.models.vit_conversion import as_timm_vit
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.seeds import seeded
from nbsupport.runs.records import Run
from nbsupport.train.losses import smoothed

_STOCK_LOSS = LLB.loss


def new_branches(
    backbone: Classifier, branches: Mapping[str, BranchSettings], seed: int = 0, branch: type[Branch] = Branch
) -> dict[str, LLB]:
    """Returns an LLB model for each of the settings. A branch starts from the same weights alone and in company."""
    backbone = as_timm_vit(backbone)
    models: dict[str, LLB] = {}
    for name, settings in branches.items():
        with seeded("branch", seed):
            model = LLB(backbone, branch=branch, **asdict(settings))
        if any(model.source == other.source for other in models.values()):
            continue  # a sweep may repeat the default tap
        if branch is Branch:  # the seed does not tell how a user's class draws its weights
            model.origin = Origin(f"new branch, seed {seed}", checksum(model.branch.state_dict()))
        models[name] = model
    return models


def branch_files(names: list[str]) -> dict[str, str]:
    """Returns the file of each branch of a run. The first is the run's model."""
    main, *others = names
    return {main: checkpoints.NAME, **{name: f"branch-{name}.safetensors" for name in others}}


def load_branches(run: Run) -> dict[str, LLB]:
    """Returns each trained model of a run, by its name. They share one backbone."""
    if "branches" not in run.settings:
        raise InputError(f"The run in {run.folder} trained no LLB model. 05_llb does.")
    names = [name for name, *_ in run.settings["branches"]]
    models: dict[str, Any] = {}
    for name, file in branch_files(names).items():
        models[name] = load_classifier(run.folder / file)
        models[name].network.backbone = models[names[0]].network.backbone
    return models


def overrides_loss(model: LLB) -> bool:
    """Whether a user has overridden ``LLB.loss``: in a subclass, on the class or on this model."""
    return "loss" in vars(model) or type(model).loss is not _STOCK_LOSS


class Branches(nn.Module):
    """The trained part of several LLB models. It maps images, or cached tokens [B, taps, T, D], to their losses.

    ``label_smoothing`` and ``mixing`` say what the targets are to a model that overrides its loss.
    """

    alphas: Tensor

    def __init__(
        self, models: Mapping[str, LLB], loss: Loss = F.cross_entropy, label_smoothing: float = 0, mixing: bool = False
    ) -> None:
        super().__init__()
        self.models = dict(models)
        self.loss, self.label_smoothing, self.mixing = loss, label_smoothing, mixing
        self.branches = nn.ModuleList(model.branch for model in models.values())
        self.taps = sorted({model.network.tap for model in models.values()})
        # In the state, so that a run that resumes at its very end still has them.
        self.register_buffer("alphas", torch.tensor([model.alpha for model in models.values()]))

    @property
    def main(self) -> LLB:
        return next(iter(self.models.values()))

    def alpha_by_name(self) -> dict[str, float]:
        return {name: round(alpha, 6) for name, alpha in zip(self.models, self.alphas.tolist(), strict=True)}

    def train(self, mode: bool = True) -> Self:
        for model in self.models.values():
            model.train(mode)
        return super().train(mode)

    def forward(self, inputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        tokens = self._tokens(inputs)
        losses: dict[str, Tensor] = {}
        for name, model in self.models.items():
            if overrides_loss(model):
                terms = {"loss": model.loss(inputs, self._labels(targets))}
            else:
                output = model.branch(tokens[model.network.tap])
                terms = branch_losses(output, targets, model.branch.settings, self.loss)
            for term, value in terms.items():
                losses[f"{name}/{term}"] = value
        losses["loss"] = torch.stack([losses[f"{name}/loss"] for name in self.models]).sum()
        return losses

    @torch.no_grad()
    def _tokens(self, inputs: Tensor) -> dict[int, Tensor]:
        """Returns the backbone's tokens by block, unless every model will compute its own."""
        if all(overrides_loss(model) for model in self.models.values()):
            return {}
        if inputs.dtype == torch.float16:  # they were cached
            return dict(zip(self.taps, inputs.float().unbind(1), strict=True))
        return tap(self.main.network.backbone, self.main.normalise(inputs), self.taps)

    def _labels(self, targets: Tensor) -> Tensor:
        """Returns what ``LLB.loss`` takes: class indices, unless the labels are mixed or smoothed."""
        if self.mixing or self.label_smoothing:
            return smoothed(targets, self.label_smoothing)
        return targets.argmax(1)
