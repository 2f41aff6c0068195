"""How the preset ``careful`` chooses among dozens of masks: by a weighted sum of signs.

It finds the main object, its other instances, and the chance that their union is wrong. Some signs come from a
self-supervised ViT: which patches are alike, and which catch its attention.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import timm
import torch
from scipy.special import expit, softmax
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou

from nbsupport.plumbing.devices import fast_precision
from nbsupport.plumbing.errors import fetching
from nbsupport.segment.candidates import Candidate
from nbsupport.segment.networks import model_input
from nbsupport.store.rows import mask_box

# Fitted by ``benchmarks/fit_masks.py``, once and for all classes.
WEIGHTS: dict[str, dict[str, float]] = {
    "object": {
        "agreement": 2.54,
        "votes_inside": 1.18,
        "detected": 0.74,
        "attention": 5.64,
        "contrast": 4.07,
        "fill": -1.81,
        "border": -1.81,
    },
    "instance": {"constant": -5.04, "likeness": 5.71, "score": 0.49, "support": 5.57, "larger": -1.67, "contrast": 2.2},
    "mistake": {"constant": 2.96, "expected_iou": -4.15, "support": -3.51},
}
INSTANCE_FROM = 0.45  # the chance from which a mask counts as another instance
MOST_OVERLAP = 0.2  # of such a mask with those that are already chosen

PATCH_MODEL = "vit_small_patch14_reg4_dinov2.lvd142m"
SIDE = 24  # patches across and down
_PATCH = 14  # pixels
GRID = 4 * SIDE  # masks are compared on a square of so many cells a side, however the photo is shaped
_FEWEST_CELLS = 5
_SMALLEST_PART = 0.05  # of the largest part
_SMALLEST_HOLE = 0.01  # of the mask

Signs = dict[str, np.ndarray]  # each has a number per mask


@dataclass(frozen=True)
class Patches:
    """One photo's patches, row by row."""

    features: np.ndarray  # [patches, width], each of length 1
    attention: np.ndarray  # [patches], from the class token of the last block


class PatchModel:
    """``model(photos)`` returns the :class:`Patches` of each photo, from DINOv2-small, ``side`` across and down."""

    def __init__(self, device: torch.device, side: int = SIDE) -> None:
        self.device = device
        self.side = side
        with fetching(PATCH_MODEL, "Check the connection to huggingface.co."):
            self.model = timm.create_model(PATCH_MODEL, pretrained=True, img_size=_PATCH * side).eval().to(device)

    def __call__(self, photos: Sequence[np.ndarray]) -> list[Patches]:
        pixels = torch.stack([model_input(photo, [_PATCH * self.side] * 2, self.device) for photo in photos])
        with fast_precision(self.device):
            before_last, after_last = self._tokens_around_the_last_block(pixels)
        patches = self.model.norm(after_last.float())[:, -(self.side**2) :]
        features = F.normalize(patches, dim=2).cpu().numpy()
        attention = self._attention(before_last.float()).cpu().numpy()
        return [Patches(*of_photo) for of_photo in zip(features, attention, strict=True)]

    def _tokens_around_the_last_block(self, pixels: Tensor) -> list[Tensor]:
        outputs = self.model.forward_intermediates(
            pixels, indices=2, return_prefix_tokens=True, output_fmt="NLC", intermediates_only=True
        )
        return [torch.cat([prefix, patches], dim=1) for patches, prefix in outputs]

    def _attention(self, tokens: Tensor) -> Tensor:
        """Returns how the last block's class token attends to the patches, as the mean of its heads."""
        block = self.model.blocks[-1]
        queries, keys, _ = block.attn.qkv(block.norm1(tokens)).unflatten(2, (3, block.attn.num_heads, -1)).unbind(2)
        logits = torch.einsum("bhd,bphd->bhp", queries[:, 0], keys[:, -(self.side**2) :]) * block.attn.scale
        return logits.softmax(2).mean(1)


@dataclass(frozen=True)
class Proposals:
    """What the three networks propose for one photo and one prompt."""

    boxes: np.ndarray  # [boxes, 4], as shares of the photo's width and height
    scores: np.ndarray  # [boxes]
    logits: np.ndarray  # [masks, h, w], positive on the mask
    quality: np.ndarray  # [masks], the segmenter's own estimate of the IoU
    box_of: np.ndarray  # [masks], the box that each was drawn for
    patches: Patches

    def mask(self, number: int, height: int, width: int) -> np.ndarray:
        """Returns one of the masks at this size, tidied."""
        return tidy(cv2.resize(self.logits[number], (width, height)) > 0)


def tidy(mask: np.ndarray) -> np.ndarray:
    """Returns the mask without specks and pinholes. Parts that lie apart stay, and so do true holes, as in a handle."""
    if not mask.any():
        return mask
    parts, areas = _pieces(mask)
    mask = (areas >= _SMALLEST_PART * areas.max())[parts]
    gaps, areas = _pieces(~mask)
    return mask | (areas < _SMALLEST_HOLE * mask.sum())[gaps]


def _pieces(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the number of each pixel's connected piece, and the pieces' areas. Number 0, off the mask, has none."""
    _, numbers, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)
    return numbers, np.r_[0, statistics[1:, cv2.CC_STAT_AREA]]


class Masks:
    """The proposed masks that are not empty, on the grid, and their signs. ``numbers`` says which they are."""

    def __init__(self, proposals: Proposals) -> None:
        on_grid = np.stack([proposals.mask(number, GRID, GRID) for number in range(len(proposals.logits))])
        self.proposals = proposals
        self.numbers = np.flatnonzero(on_grid.sum(axis=(1, 2)) >= _FEWEST_CELLS)
        self.grids = on_grid[self.numbers]
        self.cells = self.grids.reshape(-1, GRID**2).astype(np.float32)
        self.areas = self.cells.sum(axis=1)
        self.scores = proposals.scores[proposals.box_of[self.numbers]]
        self.boxes = np.array([mask_box(grid) for grid in self.grids]).reshape(-1, 4) / GRID
        self.box_ious = box_iou(torch.tensor(self.boxes), torch.tensor(proposals.boxes)).numpy()
        self.cover = self.grids.reshape(-1, SIDE, 4, SIDE, 4).mean(axis=(2, 4)).reshape(-1, SIDE**2)  # of each patch
        self.looks = _unit(self.cover @ proposals.patches.features)
        self.contrast = 1 - (self.looks * _unit((1 - self.cover) @ proposals.patches.features)).sum(axis=1)
        self.border = np.array([_edge_share(grid) for grid in self.grids])
        self.votes = self._votes()
        self.votes_by_cell = self.votes @ self.cells

    def _votes(self) -> np.ndarray:
        """Returns each mask's say: large for a clear mask of a good box, small for one that may be the background."""
        logits = self.proposals.logits[self.numbers]
        stability = (logits > 1).sum(axis=(1, 2)) / (logits > -1).sum(axis=(1, 2))
        fits_its_box = self.box_ious[np.arange(len(logits)), self.proposals.box_of[self.numbers]]
        is_clear = self.proposals.quality[self.numbers] * stability * fits_its_box
        rim = np.array([_edge_share(_cropped(grid)) for grid in self.grids])
        return _odds(self.scores) * is_clear * (1 - self.border) * (1 - rim / 2) + 1e-12

    def ious_with(self, cells: np.ndarray) -> np.ndarray:
        """Returns the IoU of every mask with each of the others [N, cells], as [masks, N]."""
        overlaps = self.cells @ cells.T
        return overlaps / (self.areas[:, None] + cells.sum(axis=1) - overlaps)

    def support(self) -> np.ndarray:
        """Returns the mean vote on each mask's cells, where the best cell has 1."""
        return self.cells @ self.votes_by_cell / self.areas / self.votes_by_cell.max()

    def of_the_object(self) -> Signs:
        """Returns the signs that a mask is the photo's main object."""
        votes = self.votes * np.sqrt(self.areas)
        box_odds = _odds(self.proposals.scores)
        salience = np.sqrt(self.proposals.patches.attention / self.proposals.patches.attention.max())
        salient_cover = self.cover @ salience
        box_areas = (self.boxes[:, 2:] - self.boxes[:, :2]).prod(axis=1) * GRID**2
        return {
            "agreement": self.ious_with(self.cells) @ votes / votes.sum(),  # with the other masks
            "votes_inside": self.cells @ self.votes_by_cell / self.votes_by_cell.sum(),
            "detected": np.log((self.box_ious**2 * box_odds / box_odds.max()).max(axis=1) + 0.01),  # fits a good box
            "attention": salient_cover / (self.cover.sum(axis=1) + salience.sum() - salient_cover),
            "contrast": self.contrast,  # with the rest of the photo
            "fill": self.areas / box_areas,
            "border": self.border,
        }

    def of_another_instance(self, main: int) -> Signs:
        """Returns the signs that a mask shows more of the class, beside the ``main`` one."""
        return {
            "constant": np.ones(len(self.areas)),
            "likeness": self.looks @ self.looks[main],
            "score": np.log(_odds(self.scores) + 1e-9),
            "support": self.support(),
            "larger": np.log(self.areas / self.areas[main]).clip(min=0),
            "contrast": self.contrast,
        }

    def of_a_mistake(self, chosen: list[int], chances: np.ndarray) -> dict[str, float]:
        """Returns the signs that the union of the ``chosen`` masks is wrong, given each one's chance to be the main."""
        union = self.cells[chosen].max(axis=0, keepdims=True)
        return {
            "constant": 1.0,
            "expected_iou": float(chances @ self.ious_with(union)[:, 0]),
            "support": float(self.support()[chances.argmax()]),
        }


def _odds(scores: np.ndarray) -> np.ndarray:
    return scores / (1 - scores + 1e-6)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)


def _cropped(mask: np.ndarray) -> np.ndarray:
    left, top, right, bottom = mask_box(mask)
    return mask[top:bottom, left:right]


def _edge_share(mask: np.ndarray) -> float:
    """Returns how much of a frame just inside the array's edge the mask covers."""
    inner = mask[1:-1, 1:-1] if min(mask.shape) > 2 else mask
    return float(np.concatenate([inner[0], inner[-1], inner[:, 0], inner[:, -1]]).mean())


def weighed(signs: Mapping[str, Any], weights: Mapping[str, float]) -> Any:
    """Returns the sum of the signs, each times its weight."""
    return sum(weight * signs[name] for name, weight in weights.items())


def chances_to_be_main(masks: Masks, weights: Mapping[str, float]) -> np.ndarray:
    """Returns each mask's chance to be the best one of the main object."""
    return softmax(weighed(masks.of_the_object(), weights))


def with_other_instances(masks: Masks, main: int, weights: Mapping[str, float]) -> list[int]:
    """Returns ``main``, and then the masks elsewhere in the photo that likely show its class too."""
    chances = expit(weighed(masks.of_another_instance(main), weights))
    chosen = [main]
    for other in np.argsort(-chances, kind="stable").tolist():
        overlap = masks.cells[other] @ masks.cells[chosen].max(axis=0) / masks.areas[other]
        if chances[other] >= INSTANCE_FROM and overlap < MOST_OVERLAP:
            chosen.append(other)
    return chosen


def choose(proposals: Proposals, prompt: str, height: int, width: int) -> Candidate | None:
    """Returns the mask of every instance at this size, with its doubt; or None if all that were proposed are empty."""
    masks = Masks(proposals)
    if not len(masks.numbers):
        return None
    chances = chances_to_be_main(masks, WEIGHTS["object"])
    main = int(chances.argmax())
    chosen = with_other_instances(masks, main, WEIGHTS["instance"])
    union = np.any([proposals.mask(number, height, width) for number in masks.numbers[chosen]], axis=0)
    doubt = float(expit(weighed(masks.of_a_mistake(chosen, chances), WEIGHTS["mistake"])))
    return Candidate(union, prompt, float(masks.scores[main]), doubt) if union.any() else None
