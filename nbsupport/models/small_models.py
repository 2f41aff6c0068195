"""``small_cnn`` and ``small_vit``, which learn from scratch in minutes on a CPU. Registered with timm on import."""

from typing import Any

from timm.layers import PatchEmbed
from timm.models import VisionTransformer, generate_default_cfgs, register_model
from torch import Tensor, nn

# timm reads this name. A fixed input size makes load_classifier pass the size on to the ViT.
default_cfgs = generate_default_cfgs({"small_vit.untrained": {"input_size": (3, 64, 64), "fixed_input_size": True}})


def _convolution(inputs: int, outputs: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class ConvolutionalStem(PatchEmbed):
    """Patches of 8 px from three convolutions, which give a ViT the edges that few photos cannot teach it."""

    def __init__(self, embed_dim: int, **arguments: Any) -> None:
        super().__init__(embed_dim=embed_dim, **arguments)
        if self.patch_size != (8, 8):
            raise TypeError("stem=True needs patch_size=8")
        self.proj = nn.Sequential(_convolution(3, 24, 2), _convolution(24, 48, 2), _convolution(48, embed_dim, 2))


class SmallCnn(nn.Module):
    def __init__(self, num_classes: int, width: int) -> None:
        super().__init__()
        layers, inputs = [], 3
        for multiple, stride in [(1, 2), (2, 2), (2, 1), (4, 2), (4, 1), (8, 2)]:
            layers.append(_convolution(inputs, multiple * width, stride))
            inputs = multiple * width
        self.features = nn.Sequential(*layers)
        self.head = nn.Linear(inputs, num_classes)
        self.num_classes = num_classes

    def reset_classifier(self, num_classes: int) -> None:
        self.head = nn.Linear(self.head.in_features, num_classes)
        self.num_classes = num_classes

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images).mean((2, 3)))


@register_model
def small_cnn(pretrained: bool = False, num_classes: int = 1000, width: int = 24, **timm_arguments: Any) -> SmallCnn:
    if unknown := list(_without_timms_own(timm_arguments)):
        raise TypeError(f"small_cnn got an unexpected keyword argument {unknown[0]!r}")
    if pretrained:
        raise RuntimeError("small_cnn has no pretrained weights")
    return SmallCnn(num_classes, width)


@register_model
def small_vit(pretrained: bool = False, stem: bool = False, **arguments: Any) -> VisionTransformer:
    if pretrained:
        raise RuntimeError("small_vit has no pretrained weights")
    settings: dict[str, Any] = {"patch_size": 8, "embed_dim": 64, "depth": 4, "num_heads": 2, "mlp_ratio": 2}
    settings.update(_without_timms_own(arguments))
    if stem:
        settings["embed_layer"] = ConvolutionalStem
    return VisionTransformer(**settings)


def _without_timms_own(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments without those that timm passes to every model."""
    return {name: value for name, value in arguments.items() if not name.startswith(("pretrained_cfg", "cache_dir"))}
