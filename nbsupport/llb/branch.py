"""The branch: visual tokens to latent objects, and from those alone to a class. Its settings, layers and loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

from nbsupport.llb.settings import BranchSettings

Loss = Callable[[Tensor, Tensor], Tensor]  # logits [B, C] and targets -> a scalar

_Norm = partial(nn.LayerNorm, eps=1e-6)


@dataclass(frozen=True)
class BranchOutput:
    logits: Tensor  # [B, C]
    features: Tensor  # [B, D], the non-visual feature that enters the head
    assignment: Tensor | None  # [B, P, O], in float32; None without disconnection
    disconnected: Tensor  # [B, P, D], the mixtures of object vectors
    structured: Tensor | None  # [B, P, D], the last block's patch tokens, if they were asked for


class Branch(nn.Module):
    """Tokens [B, prefix + P, D] to logits, in the steps ``entry``, :meth:`assign`, :meth:`disconnect` and ``blocks``.

    A subclass may override a step, or replace a layer after ``super().__init__``. See ``LLB(vit, branch=...)``.
    """

    def __init__(self, width: int, heads: int, patches: int, classes: int, settings: BranchSettings) -> None:
        super().__init__()
        self.settings = settings
        self.patches = patches
        blocks = [Block(width, heads, qkv_bias=True, norm_layer=_Norm) for _ in range(settings.blocks)]
        self.entry = nn.Sequential(*blocks[: settings.entry_blocks])
        self.blocks = nn.Sequential(*blocks[settings.entry_blocks :])
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.norm = _Norm(width)
        self.head = nn.Linear(width, classes)
        if settings.disconnect:
            self.scorer = nn.Linear(width, settings.objects)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)
        if settings.disconnect:
            self.table = nn.Parameter(nn.init.xavier_normal_(torch.empty(settings.objects, width)))
        if settings.positions:
            self.positions = nn.Parameter(0.02 * torch.randn(1 + patches, width))

    def assign(self, patches: Tensor) -> Tensor:
        """Returns each patch's soft choice among the objects: [B, P, D] to [B, P, O], in float32."""
        scores = self.scorer(patches).float() / self.settings.temperature
        if scores.device.type == "cpu":
            # Shares below e^-40 change nothing in float32, but turn subnormal, which makes a CPU many times slower.
            scores = scores.clamp(min=scores.detach().amax(-1, keepdim=True) - 40)
        return scores.softmax(-1)

    def disconnect(self, assignment: Tensor) -> Tensor:
        """Returns each patch as its mixture of the objects' learned vectors: [B, P, O] to [B, P, D]."""
        return assignment @ self.table

    def forward(self, tokens: Tensor, with_patches: bool = False, attention_bias: Tensor | None = None) -> BranchOutput:
        """``tokens`` is the tap, [B, prefix + P, D]. The class and register tokens take part only in the entry.

        ``attention_bias``, [B, 1, 1, 1 + P], is added to each token's attention scores in the stock ``blocks``.
        """
        patches = self.entry(tokens)[:, -self.patches :]
        assignment = None
        if self.settings.disconnect:
            assignment = self.assign(patches)
            patches = self.disconnect(assignment)

        x = torch.cat([self.cls_token.expand(len(patches), -1, -1), patches], dim=1)
        if self.settings.positions:
            x = x + self.positions
        if with_patches or type(self) is not Branch:  # the shortcut below knows only the stock block
            assert attention_bias is None
            x = self.blocks(x)
        else:
            *earlier_blocks, last_block = self.blocks
            for block in earlier_blocks:
                x = block(x) if attention_bias is None else block(x, attn_mask=attention_bias)
            x = _first_row(last_block, x, attention_bias)
        x = self.norm(x)

        return BranchOutput(
            logits=self.head(x[:, 0]),
            features=x[:, 0],
            assignment=assignment,
            disconnected=patches,
            structured=x[:, 1:] if with_patches else None,
        )


def _first_row(block: Any, x: Tensor, attention_bias: Tensor | None = None) -> Tensor:
    """Returns ``block(x)[:, :1]``. The other rows give only keys and values, which saves five sixths of the work."""
    attention = block.attn
    weight, bias = attention.qkv.weight, attention.qkv.bias
    width = x.shape[-1]

    def split_heads(part: Tensor) -> Tensor:
        return part.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)

    normed = block.norm1(x)
    query = F.linear(normed[:, :1], weight[:width], bias[:width])
    key, value = F.linear(normed, weight[width:], bias[width:]).chunk(2, dim=-1)
    attended = F.scaled_dot_product_attention(split_heads(query), split_heads(key), split_heads(value), attention_bias)
    row = x[:, :1] + attention.proj(attended.transpose(1, 2).flatten(2))
    return row + block.mlp(block.norm2(row))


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
