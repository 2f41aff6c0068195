"""The loss of a run: the recipe's cross-entropy, or a user's function of logits and targets."""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nbsupport.identity.user_code import function_name
from nbsupport.llb.loss import Loss
from nbsupport.plumbing.errors import InputError
from nbsupport.train.recipes import Recipe


def pick_loss(users_loss: Loss | None, recipe: Recipe) -> Loss:
    """Returns a function of logits and class weights, both [B, C], that includes the recipe's label smoothing."""
    if users_loss is None:
        return partial(F.cross_entropy, label_smoothing=recipe.label_smoothing)
    if isinstance(users_loss, type) or not callable(users_loss):
        raise InputError(f"loss is {users_loss!r:.80}, but should be a function: loss(logits, targets) -> a scalar.")
    if isinstance(users_loss, nn.Module):
        if any(weight.requires_grad for weight in users_loss.parameters()):
            raise InputError("The loss has weights of its own, which would not be trained. Put them into the network.")
        users_loss = deepcopy(users_loss)  # it is moved to the run's device
    return _UsersLoss(users_loss, recipe.label_smoothing)


def smoothed(targets: Tensor, label_smoothing: float) -> Tensor:
    """Returns the class weights [B, C], with the share ``label_smoothing`` spread over all classes."""
    return (1 - label_smoothing) * targets + label_smoothing / targets.shape[1]


@dataclass(frozen=True)
class _UsersLoss:
    function: Loss
    label_smoothing: float

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        if isinstance(self.function, nn.Module):
            self.function.to(logits.device)
        value = self.function(logits, smoothed(targets, self.label_smoothing))
        if not torch.is_tensor(value) or value.numel() != 1 or not value.requires_grad:
            name = function_name(self.function)
            raise InputError(
                f"loss ({name}) must return one number as a tensor that depends on the logits, such as the mean over "
                f"the batch, but gave {value!r:.100}."
            )
        return value.reshape(())
