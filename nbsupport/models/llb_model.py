"""LLB as a classifier: a frozen ViT, a branch on it, and the mixture of their predictions."""

from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor, nn

from nbsupport.llb.branch import Branch
from nbsupport.llb.loss import branch_losses, mix
from nbsupport.llb.settings import BranchSettings
from nbsupport.models.classifier import Classifier
from nbsupport.models.edits import mark_as_built, name_weights
from nbsupport.models.vit_backbones import run_whole, tap
from nbsupport.models.vit_conversion import as_timm_vit
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.checks import Share, checked, with_changes
from nbsupport.plumbing.errors import InputError, some


class _Network(nn.Module):
    def __init__(self, backbone: nn.Module, branch: Branch, block: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.branch = branch
        self.tap = block
        self.alpha = 1.0

    def extra_repr(self) -> str:
        return f"tap={self.tap}, alpha={self.alpha}"

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.eval()
        return self

    def tokens(self, pixels: Tensor) -> Tensor:
        with torch.no_grad():
            return tap(self.backbone, pixels, [self.tap])[self.tap]

    def forward(self, pixels: Tensor) -> Tensor:
        if self.training:
            return self.branch(self.tokens(pixels)).logits
        visual = run_whole(self.backbone, pixels, [self.tap])
        return mix(visual.logits, self.branch(visual.tokens[self.tap]).logits, self.alpha)


class LLB(Classifier):
    """Freezes ``backbone``, a ViT with a head for the classes, and adds a new branch.

    In eval mode it gives the log-probabilities of the mixture: ``alpha`` of the backbone's and the rest of the
    branch's. In training mode it gives the branch's logits; :meth:`loss` adds the diversity term. The other keywords
    are ``tap``, ``objects``, ``blocks``, ``entry_blocks``, ``temperature``, ``diversity``, ``entropy_group``,
    ``disconnect`` and ``positions``, with the paper's values as defaults. ``branch`` takes a subclass of your own.
    """

    network: _Network

    def __init__(
        self, backbone: Classifier, *, alpha: float = 0.8, branch: type[Branch] = Branch, **changes: Any
    ) -> None:
        if not isinstance(backbone, Classifier):
            raise InputError("LLB's backbone must be a classifier. Pass it through load_classifier first.")
        if not (isinstance(branch, type) and issubclass(branch, Branch)):
            raise InputError(f"branch is {branch!r:.80}, but should be a subclass of nbsupport.llb.Branch.")
        settings = with_changes(BranchSettings(), changes)
        alpha = checked("alpha", alpha, Share)
        backbone = as_timm_vit(backbone)
        if not backbone.classes:
            raise InputError(f"{backbone.source['name']} has no head. 05_llb (or prepare_backbone) fits one.")

        vit: Any = backbone.network.requires_grad_(False)
        settings = settings.for_depth(len(vit.blocks))
        assert settings.tap is not None
        patches = (backbone.preprocessing.size // vit.patch_embed.patch_size[0]) ** 2
        new_branch = branch(vit.embed_dim, vit.blocks[0].attn.num_heads, patches, len(backbone.classes), settings)

        source = {"library": "llb", "name": "LLB", "backbone": backbone.source, "branch": asdict(settings)}
        super().__init__(_Network(vit, new_branch, settings.tap), backbone.preprocessing, backbone.classes, source)
        if branch is Branch:
            mark_as_built(new_branch, self.source["branch"])
        else:
            self.source["branch_class"] = branch.__name__
        self.alpha = alpha
        self.trained_on = backbone.trained_on
        self.new_head = backbone.new_head
        self.cam_layer = f"backbone.blocks.{settings.tap - 1}"  # the last layer that both predictions depend on
        self._backbone_reference = backbone.reference
        self._backbone_origin = backbone.origin
        self.to(backbone.device).eval()

    @property
    def alpha(self) -> float:
        return self.network.alpha

    @alpha.setter
    def alpha(self, alpha: float) -> None:
        self.network.alpha = checked("alpha", alpha, Share)

    @property
    def branch(self) -> Branch:
        return self.network.branch

    @property
    def backbone(self) -> Classifier:
        """The frozen ViT as a classifier of its own. It shares its weights with this model."""
        backbone = Classifier(self.network.backbone, self.preprocessing, self.classes, self.source["backbone"])
        backbone.reference = self._backbone_reference
        backbone.origin = self._backbone_origin
        backbone.trained_on = self.trained_on
        backbone.new_head = self.new_head
        return backbone.to(self.device).eval()

    def built_networks(self) -> dict[str, tuple[nn.Module, dict[str, Any]]]:
        return {
            "backbone.": (self.network.backbone, self.source["backbone"]),
            "branch.": (self.branch, self.source["branch"]),
        }

    def identity_parts(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "classes": self.classes,
            "preprocessing": self.preprocessing,
            "backbone_weights": name_weights(self.network.backbone, self._backbone_origin),
            "weights": name_weights(self.branch, self.origin),
            "edits": self.edits(),
            "tap": self.network.tap,
            "alpha": self.alpha,
        }

    def check_classes(self, photos: Photos) -> None:
        if photos.classes != self.classes:
            raise InputError(
                f"The LLB model has the classes {some(self.classes)}, but {photos.root} has {some(photos.classes)}. "
                "Use the same data as in 05_llb."
            )

    def tokens(self, images: Tensor) -> Tensor:
        """Returns what the branch reads: the backbone's tokens at the tap, [B, prefix + P, D], without gradients."""
        return self.network.tokens(self.normalise(images))

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """Returns the training loss. If a subclass overrides it, the package's training uses that too.

        ``labels`` are class indices, [B]; or class weights, [B, C], where the recipe mixes or smooths them.
        """
        output = self.branch(self.tokens(images))
        return branch_losses(output, labels, self.branch.settings)["loss"]
