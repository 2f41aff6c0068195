"""LLB as a classifier: a frozen ViT, a branch on it, and the mixture of their predictions.

After the model come its passes through the ViT, the conversion of other libraries' ViTs to timm's, and its checkpoint.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torchvision.models import VisionTransformer as TorchvisionViT

from nbsupport.llb.branch import Branch, branch_losses, mix
from nbsupport.llb.settings import BranchSettings
from nbsupport.models.classifier import Classifier, Preprocessing, Reference, Source, mark_as_built, name_weights
from nbsupport.models.other_libraries import build_network
from nbsupport.models.timm_models import from_timm, heads_of, with_head, without_files
from nbsupport.models.weight_files import Weights, split_name
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.checks import Share, checked, with_changes
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.seeds import seeded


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

    def built_networks(self) -> dict[str, tuple[nn.Module, Source]]:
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


# Passes through the ViT


@dataclass(frozen=True)
class BackboneOutput:
    tokens: dict[int, Tensor]  # block, from 1 -> its output, [B, prefix + P, D]
    logits: Tensor  # [B, C]
    features: Tensor  # [B, D], what enters the head
    last: Tensor  # [B, prefix + P, D], the last layer's tokens


def tap(network: Any, pixels: Tensor, taps: Sequence[int]) -> dict[int, Tensor]:
    """Returns the tokens after some blocks, from normalised pixels. Later blocks and the head are not run."""
    return _run_blocks(network, pixels, taps, stop_early=True)[0]


def run_whole(network: Any, pixels: Tensor, taps: Sequence[int]) -> BackboneOutput:
    """Returns the same tokens, and all that the rest of the network makes of them."""
    tokens, last = _run_blocks(network, pixels, taps, stop_early=False)
    features = network.forward_head(last, pre_logits=True)
    return BackboneOutput(tokens, network.forward_head(last), features, last)


def _run_blocks(vit: Any, pixels: Tensor, taps: Sequence[int], stop_early: bool) -> tuple[dict[int, Tensor], Tensor]:
    blocks = sorted(set(taps))
    indices = [block - 1 for block in blocks]
    last, tapped = vit.forward_intermediates(
        pixels, indices=indices, return_prefix_tokens=True, output_fmt="NLC", stop_early=stop_early
    )
    # timm gives (patches, prefix), or only the patches of a ViT without a class token.
    tokens = [output if isinstance(output, Tensor) else torch.cat(output[::-1], dim=1) for output in tapped]
    return dict(zip(blocks, tokens, strict=True)), last


# Other libraries' ViTs


def as_timm_vit(model: Classifier) -> Classifier:
    """Returns a timm ViT as it is, and any other as a copy that is checked to give the same logits."""
    network: Any = model.network
    if all(hasattr(network, name) for name in ("blocks", "num_prefix_tokens", "patch_embed", "forward_intermediates")):
        return model
    if isinstance(network, TorchvisionViT):
        parts, heads = _torchvision_parts(network), network.encoder.layers[0].num_heads
    elif type(network).__name__ == "ViTForImageClassification":
        parts, heads = _transformers_parts(network), network.config.num_attention_heads
    else:
        raise InputError(
            f"LLB needs a ViT as its backbone, and {model.source['name']} is not one. Use a timm ViT, a Hugging Face "
            "or torchvision ViT, or mae:<file>."
        )
    weights: Weights = {}
    for name, part in parts.items():
        weights |= part.state_dict(prefix=f"{name}.") if isinstance(part, nn.Module) else {name: part}
    width, _, patch, _ = weights["patch_embed.proj.weight"].shape
    size = model.preprocessing.size
    arguments = {
        "patch_size": patch,
        "embed_dim": width,
        "depth": sum(name.endswith("norm1") for name in parts),
        "num_heads": heads,
        "mlp_ratio": (parts["blocks.0.mlp.fc1"].out_features + 0.5) / width,  # timm rounds down
        "norm_eps": parts["norm"].eps,
        "num_classes": len(model.classes),
    }
    with seeded("conversion"), torch.no_grad():
        built = from_timm("vit_base_patch16_224", arguments, size)
        copy = Classifier(built.network, model.preprocessing, model.classes, built.source).to(model.device).eval()
        missing = copy.network.load_state_dict(weights, strict=False).missing_keys
        image = torch.rand(1, 3, size, size).to(model.device)
        if missing or not torch.allclose(copy(image), model.eval()(image), atol=0.02):
            raise InputError(f"{model.source['name']} is no plain ViT: as a timm ViT, it gives other logits.")
    copy.trained_on = model.trained_on
    copy.inherit_reference(model)
    return copy


def _torchvision_parts(network: Any) -> dict[str, Any]:
    """Returns its layers and tensors, by timm's names for them."""
    parts = {
        "cls_token": network.class_token,
        "pos_embed": network.encoder.pos_embedding,
        "patch_embed.proj": network.conv_proj,
        "norm": network.encoder.ln,
        "head": network.heads.head,
    }
    for index, block in enumerate(network.encoder.layers):
        parts |= _block_parts(index, block, block.self_attention.in_proj_weight, block.self_attention.in_proj_bias)
    return parts


def _transformers_parts(network: Any) -> dict[str, Any]:
    embeddings = network.vit.embeddings
    parts = {
        "cls_token": embeddings.cls_token,
        "pos_embed": embeddings.position_embeddings,
        "patch_embed.proj": embeddings.patch_embeddings.projection,
        "norm": network.vit.layernorm,
        "head": network.classifier,
    }
    for index, block in enumerate(_layers_of_kind(network, nn.ModuleList)[0]):
        qkv = _layers_of_kind(block, nn.Linear)[:3]
        biases = [torch.zeros_like(layer.weight[:, 0]) if layer.bias is None else layer.bias for layer in qkv]
        parts |= _block_parts(index, block, torch.cat([layer.weight for layer in qkv]), torch.cat(biases))
    return parts


def _block_parts(index: int, block: nn.Module, qkv_weight: Tensor, qkv_bias: Tensor) -> dict[str, Any]:
    """Goes by the order of the layers, since their names differ between the libraries and their versions."""
    names = ["norm1", "norm2", "attn.proj", "mlp.fc1", "mlp.fc2", "attn.qkv.weight", "attn.qkv.bias"]
    parts = [*_layers_of_kind(block, nn.LayerNorm), *_layers_of_kind(block, nn.Linear)[-3:], qkv_weight, qkv_bias]
    return {f"blocks.{index}.{name}": part for name, part in zip(names, parts, strict=True)}


def _layers_of_kind(module: nn.Module, kind: type) -> list[Any]:
    return [layer for layer in module.modules() if isinstance(layer, kind)]


# Its checkpoint holds the branch and a reference to the backbone, or the backbone too if that has no name


def llb_content(model: LLB, path: Path) -> tuple[Weights, dict[str, Any]]:
    """Returns the tensors to save at ``path``, and what to say about the rest."""
    reference = model.backbone.valid_reference()
    _, backbone_file = split_name(reference.name if reference else "")
    if reference is None or backbone_file == str(path.resolve()):
        return model.network.state_dict(), {"alpha": model.alpha, "backbone": None}

    kept = nn.ModuleDict({"branch": model.branch})
    if reference.own_head:
        kept["heads"] = nn.ModuleList(heads_of(model.network.backbone))
    # Both paths are kept, so that a whole output folder can be moved, and so can this file alone.
    nearby = os.path.relpath(backbone_file, path.resolve().parent) if Path(backbone_file).is_absolute() else None
    return kept.state_dict(), {"alpha": model.alpha, "backbone": asdict(reference), "backbone_nearby": nearby}


def build_llb(tensors: Weights, about: Mapping[str, Any], path: Path, load: Callable[..., Classifier]) -> LLB:
    """Returns the model that a checkpoint describes, for :func:`fill_llb`. ``load`` fetches a backbone by its name."""
    source, classes = about["source"], about["classes"]
    if "branch_class" in source:
        raise InputError(
            f"{path} holds the weights of your own {source['branch_class']}. Build the model as it was trained, and "
            f"call load_classifier(run.folder, network=LLB(vit, branch={source['branch_class']}, ...))."
        )
    if about["backbone"] is None:
        backbone = Classifier(build_network(source["backbone"], path), Preprocessing(), classes, source["backbone"])
    else:
        reference = Reference(**about["backbone"])
        name = reference.name
        if about["backbone_nearby"] and (nearby := path.resolve().parent / about["backbone_nearby"]).exists():
            name = f"{split_name(name)[0]}{nearby.resolve()}"
        try:
            backbone = as_timm_vit(load(name, **without_files(reference.options)))
        except InputError as error:
            raise InputError(f"{path} holds a branch for the backbone {name}. {error}") from error
        if reference.own_head:
            heads = [_under(tensors, "heads.0."), _under(tensors, "heads.1.")]
            backbone = with_head(backbone, classes, [head for head in heads if head])
        if not backbone.reference or backbone.reference.checksum != reference.checksum:
            raise InputError(
                f"The backbone {name} has changed since {path} was trained on it. Put the earlier weights back, or "
                "train the branch again."
            )
    return LLB(backbone.changed(classes, **about["preprocessing"]), **source["branch"])


def fill_llb(model: LLB, tensors: Weights, about: Mapping[str, Any]) -> None:
    """Puts a checkpoint's weights into the model. A backbone that it only refers to stays as it is."""
    model.branch.load_state_dict(_under(tensors, "branch."))
    if about["backbone"] is None:
        model.network.backbone.load_state_dict(_under(tensors, "backbone."))
    model.alpha = about["alpha"]


def _under(tensors: Weights, prefix: str) -> Weights:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
