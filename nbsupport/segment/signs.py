"""The signs by which the preset ``careful`` tells a photo's masks apart. ``weighing.py`` adds them up."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torchvision.ops import box_iou

from nbsupport.segment.candidates import tidy
from nbsupport.segment.patch_features import SIDE, Patches
from nbsupport.store.rows import mask_box

GRID = 4 * SIDE  # masks are compared on a square of so many cells a side, however the photo is shaped
_FEWEST_CELLS = 5

Signs = dict[str, np.ndarray]  # each has a number per mask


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
