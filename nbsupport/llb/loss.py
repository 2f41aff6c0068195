"""Cross-entropy on the branch's logits, minus the entropy of its object usage; and the test-time mixture."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from nbsupport.llb.branch import BranchOutput
from nbsupport.llb.settings import BranchSettings

Loss = Callable[[Tensor, Tensor], Tensor]  # logits [B, C] and targets -> a scalar


def usage_entropy(assignment: Tensor, group: int) -> Tensor:
    """Returns the entropy of the mean assignment in each ``group`` of images, averaged over a batch's groups."""
    per_image = assignment.mean(1)
    usage = torch.stack([images.mean(0) for images in per_image.split(group)]) + 1e-12
    return -(usage * usage.log()).sum(1).mean()


def branch_losses(
    output: BranchOutput, targets: Tensor, settings: BranchSettings, loss: Loss = F.cross_entropy
) -> dict[str, Tensor]:
    """Returns the ``loss``, and for the curves its first term and the effective number of objects in use."""
    cross_entropy = loss(output.logits.float(), targets)
    if output.assignment is None:
        return {"loss": cross_entropy, "cross_entropy": cross_entropy}
    entropy = usage_entropy(output.assignment, settings.entropy_group)
    return {
        "loss": cross_entropy - settings.diversity * entropy,
        "cross_entropy": cross_entropy,
        "objects_in_use": entropy.detach().exp(),
    }


def mix(visual_logits: Tensor, branch_logits: Tensor, alpha: float) -> Tensor:
    """Returns the log of ``alpha`` times the backbone's probabilities plus the rest times the branch's."""
    visual = visual_logits.float().log_softmax(-1)
    branch = branch_logits.float().log_softmax(-1)
    if alpha == 1:
        return visual
    if alpha == 0:
        return branch
    return torch.logaddexp(visual + math.log(alpha), branch + math.log(1 - alpha))
