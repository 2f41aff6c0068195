"""Everything that decides what goes into a store, and the presets. It imports without PyTorch."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from nbsupport.plumbing.checks import Checked, Count, Natural, Share, from_preset, with_changes
from nbsupport.plumbing.errors import InputError

PAPER_GROWTH = 18 / 512
PAINTING = {"infill", "infill_weights", "infill_seed", "hole_growth", "check_backgrounds"}  # these keep the masks
FUNCTION = "a function"  # stands in a manifest for the user's mask finder or infill, whose checksum each row has

InfillName = Literal["attentive_eraser", "lama", "simple_lama", "mirror", "smooth", "telea", "grey"]


@dataclass(frozen=True)
class Segmentation(Checked):
    """The settings of the offline stage. docs/segmentation.md explains each."""

    detector: Literal["grounding_dino", "owlvit", "groundingdino_py"]
    detector_weights: str  # a Hugging Face name or a folder; for an original package, a checkpoint file
    detector_size: Count
    threshold: Share  # boxes must score above it
    boxes: Literal["all", "main", "weighed"]  # every one; that with most score times area; or see careful.py
    segmenter: Literal["sam", "sam2", "segment_anything"]
    segmenter_weights: str
    segmenter_size: Count
    mask_rule: Literal["union", "best"]  # of the three masks of a box; "best" also clicks on its centre
    infill: InfillName | Callable[..., Any]  # a function is called as paint(photo, hole)
    infill_weights: str = "stabilityai/stable-diffusion-xl-base-1.0"  # these two only for attentive_eraser
    infill_seed: Natural = 0
    prompt: Literal["general", "specific"] = "general"
    candidates: Annotated[int, Field(ge=1, le=3)] = 1  # prompts per photo: the class, its parent, its grandparent
    judges: tuple[str, ...] = ()  # classifiers that choose among the candidates
    tidy_names: bool = False  # drop a folder's number and words such as "side", and give a plural no article
    check_backgrounds: bool = False  # have the judges look for the class in each background
    hole_growth: Annotated[float, Field(ge=0, le=0.5)] = PAPER_GROWTH  # as a share of the long side
    mask_value: int | None = None  # the object's value in the user's own masks
    max_side: Annotated[int, Field(ge=16, le=4096)] = 512
    quality: Annotated[int, Field(ge=1, le=100)] = 85

    def in_effect(self, own_masks: bool) -> dict[str, Any]:
        """Returns the settings that a store's content depends on, as its manifest holds them."""
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        settings["judges"] = list(self.judges) if self.candidates > 1 or self.check_backgrounds else []
        if callable(self.infill):
            settings["infill"] = FUNCTION
        if self.infill != "attentive_eraser":
            del settings["infill_weights"], settings["infill_seed"]
        if own_masks:
            kept = PAINTING | {"mask_value", "max_side", "quality"}
            if self.check_backgrounds:
                kept.add("judges")
            settings = {name: value for name, value in settings.items() if name in kept}
        return {"own_masks": own_masks, **settings}


def default_settings() -> dict[str, Any]:
    """Returns the settings that have a default, as a manifest would hold them."""
    defaults = {field.name: field.default for field in fields(Segmentation) if field.default is not MISSING}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in defaults.items()}


_PARTS = ("detector", "segmenter")
# What each back end brings along when it is swapped into a preset.
_DETECTORS: dict[str, dict[str, Any]] = {
    "grounding_dino": {
        "detector_weights": "IDEA-Research/grounding-dino-tiny",
        "detector_size": 800,
        "threshold": 0.3,
        "boxes": "all",
    },
    "owlvit": {
        "detector_weights": "google/owlvit-base-patch32",
        "detector_size": 384,
        "threshold": 0.001,
        "boxes": "main",
    },
}
_SEGMENTERS: dict[str, dict[str, Any]] = {
    "sam": {"segmenter_weights": "facebook/sam-vit-base", "segmenter_size": 1024, "mask_rule": "union"},
    "sam2": {"segmenter_weights": "facebook/sam2.1-hiera-tiny", "segmenter_size": 512, "mask_rule": "best"},
}
_DETECTORS["groundingdino_py"] = _DETECTORS["grounding_dino"] | {"detector_weights": "groundingdino_swint_ogc.pth"}
_SEGMENTERS["segment_anything"] = _SEGMENTERS["sam"] | {"segmenter_weights": "sam_vit_b_01ec64.pth"}
_PAPER_JUDGES = (
    "torchvision:resnet50.IMAGENET1K_V2",
    "torchvision:resnet101.IMAGENET1K_V2",
    "torchvision:vit_b_16.IMAGENET1K_V1",
    "torchvision:vit_l_16.IMAGENET1K_V1",
    "torchvision:swin_t.IMAGENET1K_V1",
    "torchvision:swin_s.IMAGENET1K_V1",
)

PRESETS = {
    "fast": Segmentation(
        detector="owlvit",
        **_DETECTORS["owlvit"],
        segmenter="sam2",
        **_SEGMENTERS["sam2"],
        infill="mirror",
        judges=("resnet18.a1_in1k",),
    ),
    "lama": Segmentation(
        detector="grounding_dino",
        **_DETECTORS["grounding_dino"],
        segmenter="sam",
        **_SEGMENTERS["sam"],
        infill="lama",
        candidates=3,
        judges=_PAPER_JUDGES,
    ),
}
PRESETS["careful"] = replace(
    PRESETS["fast"], detector_size=576, threshold=0.008, boxes="weighed", tidy_names=True, check_backgrounds=True
)
PRESETS["paper"] = replace(PRESETS["lama"], infill="attentive_eraser")


def with_back_ends(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the changes, completed by what a detector or a segmenter among them brings along."""
    of_detector = _DETECTORS.get(str(changes.get("detector")), {})
    of_segmenter = _SEGMENTERS.get(str(changes.get("segmenter")), {})
    return {**of_detector, **of_segmenter, **changes}


def resolve(preset: str, changes: Mapping[str, Any], own_masks: bool = False) -> Segmentation:
    """Returns the preset's settings with these changes. The backgrounds of own masks are checked only on request."""
    unchanged = from_preset("preset", PRESETS, preset, {})
    swapped = {part: changes[part] for part in _PARTS if part in changes and changes[part] != getattr(unchanged, part)}
    settings = with_changes(unchanged, {**with_back_ends(swapped), **changes})

    is_as_fitted = (settings.detector, settings.segmenter, settings.mask_rule) == ("owlvit", "sam2", "best")
    if settings.boxes == "weighed" and not is_as_fitted:
        if "boxes" in changes:
            raise InputError("boxes='weighed' needs detector='owlvit', segmenter='sam2' and mask_rule='best'.")
        settings = replace(settings, boxes="main")

    if "check_backgrounds" not in changes and (own_masks or not settings.judges):
        settings = replace(settings, check_backgrounds=False)
    if settings.check_backgrounds and not settings.judges:
        raise InputError("check_backgrounds needs a classifier in judges. Name one, or set check_backgrounds=False.")
    return settings


def get_segmentation(preset: str = "fast", /, **changes: Any) -> Segmentation:
    """Returns the settings that :func:`build_store` would use for a preset and its changes. No weights are loaded."""
    return resolve(preset, changes)
