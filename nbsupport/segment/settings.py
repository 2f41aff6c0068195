"""Everything that decides what goes into a store, and the presets."""

from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, fields, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from nbsupport.plumbing.checks import Checked, Count, Natural, Share, from_preset
from nbsupport.store.rows import QUALITY

PAPER_GROWTH = 18 / 512
PAINTING = {"infill", "infill_weights", "infill_seed", "hole_growth"}  # the settings that leave the masks alone


@dataclass(frozen=True)
class Segmentation(Checked):
    detector: Literal["grounding_dino", "owlvit", "groundingdino_py"]
    detector_weights: str  # a Hugging Face name or a folder; for an original package, a checkpoint file
    detector_size: Count
    threshold: Share  # boxes must score above it
    boxes: Literal["all", "main"]  # per prompt: every one, or that with the highest score times area
    segmenter: Literal["sam", "sam2", "segment_anything"]
    segmenter_weights: str
    segmenter_size: Count
    mask_rule: Literal["union", "best"]  # of the three masks of a box; "best" also clicks on its centre
    infill: Literal["attentive_eraser", "lama", "simple_lama", "mirror", "smooth", "telea", "grey"]
    infill_weights: str = "stabilityai/stable-diffusion-xl-base-1.0"  # these two only for attentive_eraser
    infill_seed: Natural = 0
    prompt: Literal["general", "specific"] = "general"
    candidates: Annotated[int, Field(ge=1, le=3)] = 1  # prompts per photo: the class, its parent, its grandparent
    judges: tuple[str, ...] = ()  # classifiers that choose among the candidates
    hole_growth: Annotated[float, Field(ge=0, le=0.5)] = PAPER_GROWTH  # as a share of the long side
    mask_value: int | None = None  # the object's value in the user's own masks
    max_side: Annotated[int, Field(ge=16, le=4096)] = 512
    quality: Annotated[int, Field(ge=1, le=100)] = QUALITY

    def in_effect(self, own_masks: bool) -> dict[str, Any]:
        """The settings that a store's content depends on."""
        always = PAINTING | {"mask_value", "max_side", "quality"}
        settings = asdict(self) | {"judges": list(self.judges) if self.candidates > 1 else []}
        if self.infill != "attentive_eraser":
            del settings["infill_weights"], settings["infill_seed"]
        return {"own_masks": own_masks} | {k: v for k, v in settings.items() if k in always or not own_masks}


def default_settings() -> dict[str, Any]:
    """The settings that have a default, as a manifest would hold them."""
    defaults = {field.name: field.default for field in fields(Segmentation) if field.default is not MISSING}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in defaults.items()}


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
    *(f"torchvision:{name}.IMAGENET1K_V2" for name in ("resnet50", "resnet101")),
    *(f"torchvision:{name}.IMAGENET1K_V1" for name in ("vit_b_16", "vit_l_16", "swin_t", "swin_s")),
)


def with_back_ends(changes: Mapping[str, Any]) -> dict[str, Any]:
    detector, segmenter = str(changes.get("detector")), str(changes.get("segmenter"))
    return {**_DETECTORS.get(detector, {}), **_SEGMENTERS.get(segmenter, {}), **changes}


PRESETS = {
    "fast": Segmentation(
        **with_back_ends({"detector": "owlvit", "segmenter": "sam2"}), infill="mirror", judges=("resnet18.a1_in1k",)
    ),
    "lama": Segmentation(
        **with_back_ends({"detector": "grounding_dino", "segmenter": "sam"}),
        infill="lama",
        candidates=3,
        judges=_PAPER_JUDGES,
    ),
}
PRESETS["paper"] = replace(PRESETS["lama"], infill="attentive_eraser")


def resolve(preset: str, changes: Mapping[str, Any]) -> Segmentation:
    return from_preset("preset", PRESETS, preset, with_back_ends(changes))
