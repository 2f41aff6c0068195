"""The optimiser and the schedule of the learning rate that a recipe describes."""

import math
from collections.abc import Callable
from functools import partial

import torch
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler
from torch import nn

from nbsupport.models.timm_models import heads_of
from nbsupport.plumbing.errors import InputError
from nbsupport.train.recipes import Recipe


def make_optimizer(network: nn.Module, recipe: Recipe, device: torch.device) -> torch.optim.Optimizer:
    """Returns timm's optimiser. Except under ``adam``, biases and norm weights get no weight decay."""
    extra = {"fused": True} if recipe.optimizer != "lamb" and device.type != "mps" else {}
    optimizer = create_optimizer_v2(
        network,
        recipe.optimizer,
        recipe.learning_rate,
        recipe.weight_decay,
        filter_bias_and_bn=recipe.optimizer != "adam",
        layer_decay=recipe.layer_decay,
        eps=recipe.epsilon,
        **extra,
    )
    if recipe.head_rate != 1:
        _scale_the_heads_rate(optimizer, network, recipe.head_rate)
    return optimizer


def _scale_the_heads_rate(optimizer: torch.optim.Optimizer, network: nn.Module, factor: float) -> None:
    """Moves the head's weights to groups of their own. The schedules multiply a group's rate by its ``lr_scale``."""
    heads = heads_of(network) if hasattr(network, "get_classifier") else []
    if not heads:
        raise InputError("The recipe has a head_rate, which takes a timm model with a linear head. Set it to 1.")
    of_the_head = {weight for head in heads for weight in head.parameters()}
    for group in list(optimizer.param_groups):
        if moved := [weight for weight in group["params"] if weight in of_the_head]:
            group["params"] = [weight for weight in group["params"] if weight not in of_the_head]
            optimizer.add_param_group({**group, "params": moved, "lr_scale": factor * group.get("lr_scale", 1)})
    optimizer.param_groups[:] = [group for group in optimizer.param_groups if group["params"]]


def make_schedule(optimizer: torch.optim.Optimizer, recipe: Recipe, steps_per_epoch: int) -> Callable[[int], None]:
    """Returns a function that sets the learning rate for a step. It has no state to save."""
    if recipe.cosine_epochs:
        return partial(_wave, optimizer, recipe, steps_per_epoch)
    ticks = steps_per_epoch if recipe.schedule_per == "step" else 1
    cosine = CosineLRScheduler(
        optimizer,
        t_initial=recipe.epochs * ticks,
        lr_min=recipe.min_learning_rate,
        warmup_t=recipe.warmup_epochs * ticks,
        warmup_lr_init=1e-6,
    )
    return lambda step: cosine.step(step * ticks // steps_per_epoch)


def _wave(optimizer: torch.optim.Optimizer, recipe: Recipe, steps_per_epoch: int, step: int) -> None:
    """Sets the rate on a cosine that rises again past its end, which no library's does from any step on."""
    share = (1 + math.cos(math.pi * (step // steps_per_epoch) / (recipe.cosine_epochs or 1))) / 2
    rate = recipe.min_learning_rate + share * (recipe.learning_rate - recipe.min_learning_rate)
    for group in optimizer.param_groups:
        group["lr"] = rate * group.get("lr_scale", 1)
