"""Seconds per LLB training step on ViT-B, against the straightforward step: the whole backbone, the whole branch.

    python benchmarks/llb.py [BATCH [ROUNDS]]

Both start from the same random weights, see the same images and use the same optimiser. They take turns, the median
round counts, and their losses must agree at every step.
"""

import statistics
import sys
import time
from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn

from nbsupport import LLB, load_classifier
from nbsupport.llb import get_branches
from nbsupport.llb.branch import branch_losses
from nbsupport.models.llb_model import run_whole
from nbsupport.plumbing.devices import pick_device
from nbsupport.train import get_recipe, new_branches
from nbsupport.train.branches import Branches
from nbsupport.train.optimisers import make_optimizer

Step = Callable[[Tensor, Tensor], float]


def stepper(trained: nn.Module, loss: Callable[[Tensor, Tensor], Tensor], device: torch.device) -> Step:
    optimizer = make_optimizer(trained, get_recipe("llb"), device)

    def step(images: Tensor, labels: Tensor) -> float:
        value = loss(images, labels)
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        return value.item()

    return step


def straightforward(model: LLB) -> Step:
    branch, block = deepcopy(model.branch), model.network.tap

    def loss(images: Tensor, labels: Tensor) -> Tensor:
        with torch.no_grad():
            tokens = run_whole(model.network.backbone, model.normalise(images), [block]).tokens[block]
        return branch_losses(branch(tokens, with_patches=True), labels, branch.settings)["loss"]

    return stepper(branch, loss, model.device)


def compare(models: dict[str, LLB], batch: int, rounds: int, device: torch.device) -> None:
    alone, together = [straightforward(model) for model in models.values()], Branches(deepcopy(models))
    steps: list[Step] = [
        lambda images, labels: sum(step(images, labels) for step in alone),
        stepper(together, lambda images, labels: together(images, labels)["loss"], device),
    ]
    seconds, worst = [], 0.0
    for _ in range(1 + rounds):
        images, labels = torch.rand(batch, 3, 224, 224, device=device), torch.randint(1000, [batch], device=device)
        marks, losses = [time.perf_counter()], []
        for step in steps:
            losses.append(step(images, labels))
            marks.append(time.perf_counter())
        seconds.append((marks[1] - marks[0], marks[2] - marks[1]))
        worst = max(worst, abs(losses[0] - losses[1]))
    slow, fast = (statistics.median(column) for column in zip(*seconds[1:], strict=True))
    ratio = statistics.median(plain / ours for plain, ours in seconds[1:])
    print(f"{len(models)} at once: {slow:.2f} s against {fast:.2f} s, {ratio:.2f}x; losses differ by {worst:.1e}")
    if worst > 1e-2:
        sys.exit("The two ways do not compute the same.")


def main(batch: int = 8, rounds: int = 5) -> None:
    torch.manual_seed(0)
    device = pick_device()
    backbone = load_classifier("vit_base_patch16_224", pretrained=False).to(device)
    four = new_branches(backbone, get_branches(["no_diversity", "with_positions"], {"objects": [1024]}))
    print(f"ViT-B, the paper's branch, batch {batch}, {rounds} rounds, float32 on {device.type}")
    for models in ({"llb": four["llb"]}, four):
        compare(models, batch, rounds, device)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
