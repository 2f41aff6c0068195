"""A branch's answer without some of a photo's patches. The model itself is never changed."""

from copy import copy
from functools import cached_property

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from nbsupport.llb.branch import Branch
from nbsupport.plumbing.errors import InputError


def log_odds(logits: Tensor, label: int) -> Tensor:
    """Returns log(p / (1 - p)) of one class: [..., C] to [...]. Unlike p, it still moves when the answer is sure."""
    if logits.shape[-1] == 1:  # there is nothing to choose
        return 0 * logits[..., 0]
    others = torch.cat([logits[..., :label], logits[..., label + 1 :]], dim=-1)
    return logits[..., label] - others.logsumexp(-1)


class BranchPass:
    """One photo's ``tokens``, [1, prefix + P, D], through a branch. All that comes back is on the CPU.

    ``logits`` is [C], and ``objects`` is each patch's most probable object, [P].
    """

    @torch.no_grad()
    def __init__(self, branch: Branch, tokens: Tensor) -> None:
        self._is_stock = _is_stock(branch)
        if self._is_stock:
            # Muting happens after the entry blocks, so they run only once.
            self._tokens = branch.entry(tokens)
            self._branch = _with_layer(branch, "entry", nn.Identity())
            self._attention_bias = tokens.new_zeros(1, 1, 1, 1 + branch.patches).requires_grad_()
            # Not every fused attention kernel gives the gradient of a bias.
            with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
                output = self._branch(self._tokens, attention_bias=self._attention_bias)
        else:
            self._tokens = tokens
            self._branch = branch
            output = branch(tokens)
        self._logits_with_gradient = output.logits
        self.logits = output.logits.detach()[0].cpu()
        self.objects = output.assignment[0].argmax(-1).cpu()

    @cached_property
    def can_mute(self) -> bool:
        """Whether the branch hands its patches to ``blocks``, and takes back fewer."""
        if self._is_stock:
            return True
        nothing = torch.zeros(self._branch.patches, dtype=torch.bool)
        try:
            self._run(muted=~nothing)
            return torch.allclose(self._run(muted=nothing), self.logits, atol=1e-3)
        except (RuntimeError, LookupError, TypeError, ValueError, AttributeError):
            return False

    def logits_without(self, muted: Tensor) -> Tensor:
        """Returns the logits, [C], when the patches that are ``muted``, bool [P], do not enter ``blocks``."""
        if not self.can_mute:
            raise InputError(
                f"{type(self._branch).__name__} cannot mute objects: its forward must call self.blocks on a class "
                "token and the patches, work with fewer patches, and draw no random numbers."
            )
        return self._run(muted)

    @torch.no_grad()
    def _run(self, muted: Tensor) -> Tensor:
        leave_out = _LeaveOut(muted)
        blocks = self._branch.blocks
        layers = list(blocks) if isinstance(blocks, nn.Sequential | nn.ModuleList) else [blocks]
        logits = _with_layer(self._branch, "blocks", nn.Sequential(leave_out, *layers))(self._tokens).logits
        if leave_out.calls != 1:
            raise ValueError("The patches did not pass through the branch's blocks once.")
        return logits[0].cpu()

    @torch.enable_grad()
    def slopes(self, label: int) -> Tensor:
        """Returns a first-order estimate of how far the log-odds of a class fall without each patch, [P].

        Leaving a patch out takes a factor on its attention from 1 to 0, so this is the gradient by that factor. It is
        NaN for a subclass, whose blocks may have no attention.
        """
        if not self._is_stock:
            return torch.full([self._branch.patches], torch.nan)
        score = log_odds(self._logits_with_gradient[0], label)
        (gradient,) = torch.autograd.grad(score, self._attention_bias, retain_graph=True)
        return gradient.flatten()[1:].cpu()


def _is_stock(branch: Branch) -> bool:
    """Returns whether the branch has the package's own ``forward`` and blocks, which the shortcuts rely on."""
    has_own_forward = type(branch) is not Branch or "forward" in vars(branch) or branch._forward_pre_hooks
    return not has_own_forward and all(type(block) is Block for block in branch.blocks)


class _LeaveOut(nn.Module):
    """Drops the muted patches from [B, 1 + P, D]."""

    def __init__(self, muted: Tensor) -> None:
        super().__init__()
        self.is_kept = torch.cat([torch.tensor([True]), ~muted])
        self.calls = 0

    def forward(self, x: Tensor) -> Tensor:
        self.calls += 1
        return x[:, self.is_kept.to(x.device)]


def _with_layer(branch: Branch, name: str, layer: nn.Module) -> Branch:
    """Returns a copy of the branch that shares all its weights, with one layer replaced."""
    other = copy(branch)
    other._modules = {**branch._modules, name: layer}
    return other
