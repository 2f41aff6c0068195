"""Trains one or several LLB branches on one pass of their frozen backbone, and chooses each one's alpha."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import scipy
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nbsupport.llb.branch import Branch, BranchOutput, Loss, branch_losses, mix
from nbsupport.llb.settings import BranchSettings
from nbsupport.models import LLB, load_classifier
from nbsupport.models.checkpoints import ALPHA_RULE, joined, read_checkpoint, save_checkpoint
from nbsupport.models.checkpoints import NAME as CHECKPOINT
from nbsupport.models.classifier import Classifier, Origin, checksum, has_users_layers, name_weights
from nbsupport.models.llb_model import as_timm_vit, tap
from nbsupport.models.weight_files import split_name
from nbsupport.photos.collection import Photos
from nbsupport.plumbing import ranks
from nbsupport.plumbing.checks import Share, checked
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.seeds import seeded
from nbsupport.recombine import Recombination
from nbsupport.runs.records import Run
from nbsupport.store import SceneStore
from nbsupport.train.fitting import check_inputs, fit
from nbsupport.train.loop import Learner, OnEpoch, pick_loss, smoothed
from nbsupport.train.photo_cache import BackbonePasses, Cache
from nbsupport.train.recipes import Execution, Recipe
from nbsupport.train.samples import augment_batch, row_samples, training_samples, unseen_photos

ALPHAS = [step / 10 for step in range(11)]
FALSE_ALARMS = 0.05  # how often, at most, a branch that does not help is mixed in
SECOND_HEAD = "second_head"
_STOCK_LOSS = LLB.loss


class SecondHead(Branch):
    """The control for mere ensembling: a perceptron on the tap's class token and mean patch, as large as the branch."""

    def __init__(self, width: int, heads: int, patches: int, classes: int, settings: BranchSettings) -> None:
        super().__init__(width, heads, patches, classes, settings)
        size_of_branch = sum(weight.numel() for weight in self.parameters())
        del self.entry, self.scorer, self.table, self.cls_token
        hidden = size_of_branch // (2 * width + 1 + classes)
        self.norm = nn.LayerNorm(2 * width)
        self.blocks = nn.Sequential(nn.Linear(2 * width, hidden), nn.GELU())
        self.head = nn.Linear(hidden, classes)

    def forward(self, tokens: Tensor, with_patches: bool = False, attention_bias: Tensor | None = None) -> BranchOutput:
        patches = tokens[:, -self.patches :]
        pooled = torch.cat([tokens[:, 0], patches.mean(1)], dim=1)
        features = self.blocks(self.norm(pooled))
        return BranchOutput(self.head(features), features, assignment=None, disconnected=patches, structured=None)


def new_branches(
    backbone: Classifier, branches: Mapping[str, BranchSettings], seed: int = 0, branch: type[Branch] = Branch
) -> dict[str, LLB]:
    """Returns an LLB model for each of the settings. A branch starts from the same weights alone and in company.

    The one named ``second_head`` is a :class:`SecondHead`.
    """
    backbone = as_timm_vit(backbone)
    models: dict[str, LLB] = {}
    for name, settings in branches.items():
        kind = SecondHead if name == SECOND_HEAD else branch
        with seeded("branch", seed):
            model = LLB(backbone, branch=kind, **asdict(settings))
        if any(model.source == other.source for other in models.values()):
            continue  # a sweep may repeat the default tap
        if kind in (Branch, SecondHead):  # the seed does not tell how a user's class draws its weights
            model.origin = Origin(f"new branch, seed {seed}", checksum(model.branch.state_dict()))
        models[name] = model
    return models


def branch_files(names: list[str]) -> dict[str, str]:
    """Returns the file of each branch of a run. The first is the run's model."""
    main, *others = names
    return {main: CHECKPOINT, **{name: f"branch-{name}.safetensors" for name in others}}


def load_branches(run: Run) -> dict[str, LLB]:
    """Returns each trained model of a run, by its name. They share one backbone."""
    if "branches" not in run.settings:
        raise InputError(f"The run in {run.folder} trained no LLB model. 05_llb does.")
    settings = {name: of_branch for name, of_branch, *_ in run.settings["branches"]}
    names = list(settings)
    models: dict[str, Any] = {}
    for name, file in branch_files(names).items():
        if name == SECOND_HEAD and models:  # a file holds no code, so the class must be given
            empty = LLB(models[names[0]].backbone, branch=SecondHead, **settings[name])
            models[name] = load_classifier(run.folder / file, network=empty)
        else:
            models[name] = load_classifier(run.folder / file)
        models[name].network.backbone = models[names[0]].network.backbone
    return models


def train_llb(
    models: Mapping[str, LLB],
    source: SceneStore | Photos,
    validation: Photos,
    recipe: Recipe,
    folder: PathLike,
    *,
    recombination: Recombination | None = None,
    held_out: Photos | None = None,
    loss: Loss | None = None,
    alpha: float | str | None = None,
    cached_tokens: bool = False,
    cache_gigabytes: float = 4,
    cache_folder: PathLike | None = None,
    seed: int = 0,
    execution: Execution | None = None,
    on_epoch: OnEpoch = None,
    force: bool = False,
) -> Run:
    """Trains copies of the branches of ``models``, which share a backbone. :func:`load_branches` gives the results.

    ``source`` is photos, or a store with ``recombination``; the photos ``held_out`` are left out of it. ``alpha`` is a
    number, or is chosen on ``"held_out"`` or, as in the paper, on ``"validation"``; by default it stays as it is.
    Held-out photos choose 1, the backbone alone, unless a mixture beats that by more than luck would.
    ``cached_tokens`` runs the backbone once per photo and so drops all augmentation, which departs from the paper.
    ``loss`` replaces the cross-entropy, as in :func:`train_classifier`.
    """
    execution = execution or Execution()
    device = pick_device(execution.device)
    main = next(iter(models.values()))
    recipe = replace(recipe, size=main.preprocessing.size, crop_fraction=main.preprocessing.crop_fraction)
    check_inputs(main, source, validation, recipe)
    group = _check_branches(models, recipe, execution)
    choosing = _alpha_photos(alpha, held_out, validation)
    has_override = any(_overrides_loss(model) for model in models.values())
    if cached_tokens and (isinstance(source, SceneStore) or recipe.mixup or recipe.cutmix or recipe.erasing):
        raise InputError(
            "cached_tokens fixes one view of each photo, so it goes with neither a store nor mixing. Set it to False."
        )
    if has_override and (cached_tokens or loss is not None):
        raise InputError("An override of LLB.loss takes images and is the whole loss. Drop cached_tokens and loss.")

    models = {name: model.to(device) for name, model in deepcopy(dict(models)).items()}
    if alpha is not None and choosing is None:
        for model in models.values():
            model.alpha = checked("alpha", alpha, Share)
    mixing = bool(recipe.mixup or recipe.cutmix or (recombination and recombination.label == "mixed"))
    branches = Branches(models, pick_loss(loss, recipe), recipe.label_smoothing, mixing).to(device)
    branches.runs_users_code = loss is not None or has_override or has_users_layers(branches.branches)
    main = branches.main

    cache = Cache(
        folder=Path(cache_folder or Path(folder).parent / "cache"),
        gigabytes=cache_gigabytes,
        batch_size=min(execution.device_batch_size, 32 if device.type == "cpu" else 256),
        workers=execution.workers,
        processes=execution.processes,
    )
    passes_of = partial(BackbonePasses, main.backbone, taps=branches.taps, cache=cache)
    if cached_tokens and not isinstance(source, SceneStore):
        photos = source.without(held_out)
        if len(photos) < recipe.batch_size:  # fit would say so only after every token has been extracted
            raise InputError(
                f"The recipe's batch_size is {recipe.batch_size}, but there are only {len(photos)} training photos. "
                f"Make the recipe with get_recipe(..., batch_size={len(photos)})."
            )
        samples = row_samples(passes_of(photos, half=True).rows(), [f"tap_{block}" for block in branches.taps], photos)
    else:
        samples = training_samples(source, recombination, recipe, seed, held_out, validation)

    trained_on = joined(main.trained_on, samples.photos)
    unseen = unseen_photos(validation, trained_on)
    scored = passes_of(unseen)
    # What judges alpha is part of the validation, so a change to it keeps the weights and chooses alpha again.
    judging: dict[str, Any] = {"choose_alpha": None}
    evaluate = partial(validate_branches, branches, scored)
    alpha_setting: list[Any] = [model.alpha for model in models.values()]
    if alpha == "validation":
        judging = {"choose_alpha": unseen}
        evaluate = partial(evaluate, scored if unseen else None, most_accurate_alpha)
        alpha_setting = [alpha, choosing] if choosing else alpha_setting
    elif choosing:  # the backbone may have seen the held-out photos, which only favours it; the branch must not have
        judges = unseen if choosing is validation else unseen_photos(choosing, samples.photos, "held-out")
        judging = {"choose_alpha": judges, "alpha_rule": ALPHA_RULE}
        evaluate = partial(evaluate, passes_of(judges), proven_alpha)
        alpha_setting = [alpha, choosing, ALPHA_RULE]

    parts = {
        "branches": models,
        "order": list(models) if len(models) > 1 else None,
        "validation": {"scored": unseen, **judging},
        "cached_tokens": cached_tokens or None,
        "loss": loss,
    }
    starts = {name: name_weights(model.branch, model.origin) for name, model in models.items()}
    settings = {
        "backbone": main.source["backbone"]["name"],
        "backbone_weights": _published_name(main.backbone),
        "branches": [[name, model.source["branch"], starts[name]] for name, model in models.items()],
        "validation": validation,
        "alpha": alpha_setting,
        "cached_tokens": cached_tokens,
    }
    return fit(
        branches,
        samples,
        evaluate,
        recipe,
        seed,
        Path(folder),
        execution,
        parts=parts,
        settings=settings,
        trained_on=trained_on,
        group=group,
        on_epoch=on_epoch,
        force=force,
    )


def _check_branches(models: Mapping[str, LLB], recipe: Recipe, execution: Execution) -> int:
    """Returns how many samples must reach the device together, for the loss not to depend on its memory."""
    if strange := [name for name in models if not name.replace("_", "").replace("-", "").isalnum()]:
        raise InputError(f"A branch's name becomes a file's, so {strange[0]!r} may hold only letters, digits, _ and -.")
    if len({id(model.network.backbone) for model in models.values()}) > 1:
        raise InputError("Branches that train together must share one backbone. Make them with new_branches.")
    if recipe.clip_norm and len(models) > 1:
        raise InputError(
            "The recipe's clip_norm would tie the branches' steps to each other. Train one at a time (ablations = [] "
            "and no sweeps), or set it to None (recipe_changes = {'clip_norm': None})."
        )
    group = math.lcm(*(min(model.branch.settings.entropy_group, recipe.batch_size) for model in models.values()))
    if recipe.batch_size % group or execution.device_batch_size < group:
        raise InputError(
            f"The diversity loss is taken over groups of {group} images (entropy_group), so batch_size "
            f"({recipe.batch_size}) must be a multiple of that, and device_batch_size ({execution.device_batch_size}) "
            "at least that. In a notebook, batch_size is set in recipe_changes, and entropy_group in branch. A smaller "
            "entropy_group needs less memory, but changes the loss."
        )
    return group


def _alpha_photos(alpha: float | str | None, held_out: Photos | None, validation: Photos) -> Photos | None:
    """Returns the photos on which alpha is chosen, or None if it is given."""
    if alpha == "held_out" and not held_out:
        raise InputError(
            "alpha='held_out' needs photos that are held out of training, and so a class with two at least. "
            "Raise holdout above 0, or give alpha as a number."
        )
    if alpha in ("held_out", "validation"):
        return held_out if alpha == "held_out" else validation
    checked("alpha, if not 'held_out' or 'validation',", alpha, Share | None)
    return None


def _published_name(backbone: Classifier) -> str:
    """Returns the name under which the weights were loaded, without folders; or nothing for a run's or edited ones."""
    reference = backbone.valid_reference()
    prefix, name = split_name(reference.name if reference else "")
    if prefix:
        return prefix + Path(name).name
    return "" if Path(name).is_absolute() else name


def _overrides_loss(model: LLB) -> bool:
    """Whether a user has overridden ``LLB.loss``: in a subclass, on the class or on this model."""
    return "loss" in vars(model) or type(model).loss is not _STOCK_LOSS


class Branches(Learner):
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
        self.files = list(branch_files(list(models)).values())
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

    def prepare(self, inputs: Tensor, labels: Tensor, recipe: Recipe) -> tuple[Tensor, Tensor]:
        if inputs.dtype == torch.float16:  # cached tokens
            return inputs, F.one_hot(labels, len(self.main.classes)).float()
        return augment_batch(inputs, labels, recipe, self.main)

    def forward(self, inputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        tokens = self._tokens(inputs)
        losses: dict[str, Tensor] = {}
        for name, model in self.models.items():
            if _overrides_loss(model):  # it takes class indices, unless the labels are mixed or smoothed
                is_soft = self.mixing or self.label_smoothing
                labels = smoothed(targets, self.label_smoothing) if is_soft else targets.argmax(1)
                terms = {"loss": model.loss(inputs, labels)}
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
        if all(_overrides_loss(model) for model in self.models.values()):
            return {}
        if inputs.dtype == torch.float16:
            return dict(zip(self.taps, inputs.float().unbind(1), strict=True))
        return tap(self.main.network.backbone, self.main.normalise(inputs), self.taps)

    def save(self, folder: Path, about: dict[str, Any]) -> None:
        for (name, alpha), file in zip(self.alpha_by_name().items(), self.files, strict=True):
            self.models[name].alpha = alpha
            save_checkpoint(self.models[name], folder / file, about)

    def read(self, path: Path) -> dict[str, Tensor]:
        tensors, _ = read_checkpoint(path)
        prefix = f"branches.{self.files.index(path.name)}"
        of_branch = {name: tensor for name, tensor in tensors.items() if name.startswith("branch.")}
        return {name.replace("branch", prefix, 1): tensor for name, tensor in of_branch.items()}


class Tally(NamedTuple):
    """How the mixture with one alpha did on some photos."""

    photos: float
    right: float
    fixed: float  # right, where the backbone is wrong
    broken: float  # wrong, where the backbone is right
    log_likelihood: float


Tallies = Mapping[float, Tally]  # of one branch, by alpha


def most_accurate_alpha(tallies: Tallies) -> float:
    """Returns the alpha with the most photos right. Few photos leave ties, which the likelihood breaks."""
    return max(tallies, key=lambda alpha: (tallies[alpha].right, tallies[alpha].log_likelihood, alpha))


def proven_alpha(tallies: Tallies) -> float:
    """Returns the most accurate of the alphas that beat the backbone by more than luck would, or 1 if none does."""
    tries = len(tallies) - 1  # each alpha but 1 is another chance to be lucky
    proven = {alpha: tally for alpha, tally in tallies.items() if _chance_of_luck(tally) <= FALSE_ALARMS / tries}
    return most_accurate_alpha(proven) if proven else 1.0


def _chance_of_luck(tally: Tally) -> float:
    """Returns the sign test's p-value: the chance of so many fixed photos, if each changed one were a coin's toss."""
    return scipy.stats.binom.sf(tally.fixed - 1, tally.fixed + tally.broken, 0.5)


def validate_branches(
    branches: Branches,
    scored: BackbonePasses,
    choosing: BackbonePasses | None = None,
    rule: Callable[[Tallies], float] = most_accurate_alpha,
) -> dict[str, float]:
    """Returns the metrics on ``scored``. First ``rule`` chooses each alpha on ``choosing``; without that, it stays."""
    chosen = [model.alpha for model in branches.models.values()]
    if choosing:
        tallies = _tallies(branches, choosing, ALPHAS)
        chosen = [rule(of_branch) for of_branch in tallies.values()]
    branches.alphas.copy_(torch.tensor(chosen))
    alphas = branches.alpha_by_name()
    if scored is not choosing:
        tallies = _tallies(branches, scored, sorted({0, 1, *alphas.values()}))

    def accuracy(name: str, alpha: float) -> float:
        tally = tallies[name][alpha]
        return tally.right / tally.photos if tally.photos else math.nan

    metrics: dict[str, float] = {}
    for name, alpha in alphas.items():
        metrics[f"{name}/branch_accuracy"] = accuracy(name, 0)
        metrics[f"{name}/accuracy"] = accuracy(name, alpha)
        metrics[f"{name}/alpha"] = alpha
    main = next(iter(alphas))
    metrics["backbone_accuracy"] = accuracy(main, 1)
    metrics["accuracy"] = metrics[f"{main}/accuracy"]
    metrics["evaluated"] = int(tallies[main][1].photos)
    return metrics


@torch.no_grad()
def _tallies(branches: Branches, passes: BackbonePasses, alphas: list[float]) -> dict[str, Tallies]:
    """Returns each branch's tallies for these ``alphas``, over the photos of all ranks."""
    sums = torch.zeros(len(branches.models), len(alphas), len(Tally._fields), dtype=torch.float64)
    for batch in passes.own_share():
        for number, model in enumerate(branches.models.values()):
            logits = model.branch(batch[f"tap_{model.network.tap}"]).logits
            labels = batch["label"].to(logits.device)
            sums[number] += torch.stack([_sums(batch["logits"], logits, alpha, labels) for alpha in alphas])
    return {
        name: {alpha: Tally(*fields) for alpha, fields in zip(alphas, of_branch, strict=True)}
        for name, of_branch in zip(branches.models, ranks.total(sums).tolist(), strict=True)
    }


def _sums(visual_logits: Tensor, branch_logits: Tensor, alpha: float, labels: Tensor) -> Tensor:
    """Returns the fields of one batch's :class:`Tally`, on the CPU."""
    mixed = mix(visual_logits, branch_logits, alpha)
    right = mixed.argmax(1) == labels
    backbone_is_right = visual_logits.argmax(1) == labels
    fixed = right & ~backbone_is_right
    broken = backbone_is_right & ~right
    log_likelihood = mixed.gather(1, labels[:, None])[:, 0]
    per_photo = torch.stack([torch.ones_like(log_likelihood), right, fixed, broken, log_likelihood])
    return per_photo.cpu().double().sum(1)
