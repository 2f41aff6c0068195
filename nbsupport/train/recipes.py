"""How to train: the recipes, and how a run uses the machine. This file needs no PyTorch."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from nbsupport.plumbing.checks import (
    BatchSize,
    Checked,
    Count,
    Epochs,
    Nodes,
    NonNegative,
    Positive,
    Precision,
    Processes,
    Share,
    Side,
    Steps,
    Workers,
    checked,
    from_preset,
)
from nbsupport.plumbing.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Recipe(Checked):
    """The defaults are the paper's recipe for ViT, Swin and ResNet."""

    epochs: Epochs = 300
    size: Side = 224
    batch_size: BatchSize = 2048  # per optimiser step, however the device splits it
    optimizer: Literal["lamb", "adamw", "adam"] = "lamb"
    learning_rate: Positive = 3e-3
    min_learning_rate: NonNegative = 1e-5
    layer_decay: Share | None = None  # each layer's rate is this share of the next one's
    head_rate: Positive = 1.0  # the factor on the head's rate: a new head must learn faster than pretrained layers
    warmup_epochs: Annotated[int, Field(ge=0, le=1_000_000)] = 5  # linear, from 1e-6
    schedule_per: Literal["epoch", "step"] = "epoch"
    cosine_epochs: Epochs | None = None  # the rate falls for so many epochs, rises for as many, and so on
    epsilon: Positive = 1e-7
    weight_decay: NonNegative = 0.02
    clip_norm: Positive | None = 1.0
    label_smoothing: Share = 0.1
    mixup: NonNegative = 0.0
    cutmix: NonNegative = 1.0
    crop: Literal["simple", "random_resized", "centre"] = "simple"
    photometric: Literal["three_augment", "randaugment", "torchvision_randaugment", "none"] = "three_augment"
    jitter: Share = 0.3
    erasing: Share = 0.0
    repeats: Annotated[int, Field(ge=1, le=100)] = 1  # repeated augmentation
    drop_path: Share = 0.05
    layer_scale: Positive | None = 1e-4  # for ViTs, whose class token then gets no position embedding
    crop_fraction: Share = 1.0  # in evaluation

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.mixup or self.cutmix) and self.batch_size % 2:
            raise InputError(f"batch_size is {self.batch_size}, but Mixup and CutMix pair samples: make it even.")

    def test_crop(self, size: int) -> dict[str, Any]:
        """Returns the changes to a backbone's preprocessing. From 384 px up, it expects the whole short side."""
        return {"crop_fraction": 1 if size >= 384 else self.crop_fraction, "squash": False, "interpolation": "bicubic"}

    def with_length(self, samples: int, epochs: int | None = None, steps: int | None = None) -> "Recipe":
        """Returns the recipe with these ``epochs``, or else with about these ``steps``, or else as it is."""
        if epochs is not None:
            return replace(self, epochs=epochs)
        return self if steps is None else self.lasting(steps, samples)

    def lasting(self, steps: int, samples: int) -> "Recipe":
        """Returns the recipe with epochs for about ``steps`` steps on ``samples`` photos, and a batch that fits."""
        batch_size = min(self.batch_size, max(samples - samples % 2, 2))
        steps_per_epoch = max(samples // batch_size, 1)
        epochs = round(checked("steps", steps, Steps) / steps_per_epoch)
        return replace(self, epochs=max(epochs, self.warmup_epochs + 1), batch_size=batch_size)


_THREE_AUGMENT = Recipe()
_LLB = Recipe(
    epochs=70,
    batch_size=1024,
    optimizer="adam",
    learning_rate=1e-4,
    min_learning_rate=0,
    warmup_epochs=0,
    epsilon=1e-8,
    weight_decay=5e-4,
    clip_norm=None,
    label_smoothing=0,
    cutmix=0,
    crop="centre",
    photometric="torchvision_randaugment",
    jitter=0,
    drop_path=0,
    layer_scale=None,
    crop_fraction=0.875,
)
RECIPES = {
    "llb": _LLB,
    "llb_code": replace(_LLB, cosine_epochs=10, min_learning_rate=5e-5, weight_decay=1e-4),
    "llb_small": replace(
        _LLB, epochs=10, batch_size=64, learning_rate=1e-3, schedule_per="step", photometric="none", crop_fraction=1
    ),
    "three_augment": _THREE_AUGMENT,
    "deit": replace(
        _THREE_AUGMENT,
        batch_size=1024,
        optimizer="adamw",
        learning_rate=1e-3,
        epsilon=1e-8,
        weight_decay=0.05,
        clip_norm=None,
        mixup=0.8,
        crop="random_resized",
        photometric="randaugment",
        jitter=0,
        erasing=0.25,
        repeats=3,
        layer_scale=None,
    ),
    "finetune": replace(
        _THREE_AUGMENT,
        epochs=10,
        batch_size=32,
        optimizer="adamw",
        learning_rate=2e-4,
        head_rate=50,
        min_learning_rate=0,
        warmup_epochs=1,
        schedule_per="step",
        epsilon=1e-8,
        weight_decay=0.05,
        cutmix=0,
        photometric="none",
        jitter=0,
        drop_path=0,
        layer_scale=None,
    ),
    "small": replace(
        _THREE_AUGMENT,
        epochs=100,
        size=64,
        batch_size=32,
        optimizer="adamw",
        learning_rate=2e-3,
        warmup_epochs=1,
        schedule_per="step",
        epsilon=1e-8,
        weight_decay=0.05,
        clip_norm=None,
        cutmix=0,
        photometric="none",
        jitter=0,
        drop_path=0,
        layer_scale=None,
    ),
}


def get_recipe(name: str, **changes: Any) -> Recipe:
    """Returns one of ``RECIPES``, with any of its settings changed."""
    return from_preset("recipe", RECIPES, name, changes)


@dataclass(frozen=True, kw_only=True)
class Execution(Checked):
    """How a run uses the machine. These may change when it resumes."""

    device: str = "auto"
    processes: Processes = 1  # on each node, one per GPU
    nodes: Nodes = 1  # of the SLURM job
    precision: Precision = "auto"
    compile: bool | None = None  # by default on CUDA, for runs long enough to earn back the wait
    workers: Workers | None = None  # of each process
    renderer: Literal["cpu", "hybrid", "gpu"] = "cpu"  # hybrid renders on the CPU, and colours on the device
    host_decoding: Share = 0.5  # with the GPU renderer, the share of samples whose JPEGs the workers decode
    local_disk: Path | None = None  # each node copies the store there first
    device_batch_size: BatchSize = 256  # larger batches are accumulated
    evaluate_every: Count = 1  # epochs; the last is always evaluated
    checkpoint_minutes: NonNegative = 10  # besides the end of each epoch
    tensorboard: bool = False
