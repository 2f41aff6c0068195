"""Annotations in COCO's JSON, which most labelling tools export."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as rle

from nbsupport.photos.listings import reading
from nbsupport.photos.mask_pixels import check_mask_size
from nbsupport.photos.reader import UnreadableImage
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.texts import read_text


class Annotation(NamedTuple):
    category_id: int
    category: str
    area: float
    outline: Any  # polygons, or run lengths; empty for a mere box


@dataclass
class CocoImage:
    file: Path
    name: str
    size: tuple[int, int] | None
    annotations: list[Annotation] = field(default_factory=list)

    def main_category(self) -> str:
        """Returns the category that covers the most of the photo, or ``""`` if it has none."""
        areas: dict[str, float] = defaultdict(float)
        for annotation in self.annotations:
            areas[annotation.category] += annotation.area
        if len(areas) > 1 and not any(areas.values()):
            raise InputError(f"{self.file} gives {self.name} several categories, and no area or bbox to choose by.")
        return max(sorted(areas), key=areas.__getitem__, default="")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except ValueError as error:
        raise InputError(f"Cannot read {path} as JSON: {error}.") from error


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and "images" in content and "annotations" in content


def coco_images(path: Path, content: Any) -> list[CocoImage]:
    """Returns the images of a file's ``content``, each with its annotations."""
    with reading(path):
        names = {str(category["id"]): str(category["name"]) for category in content.get("categories", [])}
        images = {}
        for image in content["images"]:
            size = (int(image["width"]), int(image["height"])) if image.get("width") else None
            images[str(image["id"])] = CocoImage(path, str(image["file_name"]), size)
        for note in content["annotations"]:
            category = note.get("category_id", 0)
            name = names.get(str(category), str(category))
            _, _, width, height = (note.get("bbox") or [0] * 4)[:4]
            area = float(note.get("area") or float(width) * float(height))
            annotation = Annotation(category, name, area, note.get("segmentation"))
            if image := images.get(str(note["image_id"])):
                image.annotations.append(annotation)
    return list(images.values())


def draw(image: CocoImage, outlines: list[Any], size: tuple[int, int]) -> np.ndarray:
    """Returns all that the outlines cover, as bool [H, W], for a photo whose upright (width, height) is ``size``."""
    check_mask_size(image.file, image.size or size, size)
    width, height = size
    mask = np.zeros((height, width), bool)
    try:
        for outline in outlines:
            for part in _run_lengths(image.file, outline, size):
                mask |= rle.decode(part).astype(bool)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise UnreadableImage(image.file, f"a segmentation of {image.name} is damaged ({error})") from error
    return mask


def _run_lengths(file: Path, outline: Any, size: tuple[int, int]) -> list[dict[str, Any]]:
    width, height = size
    if isinstance(outline, dict):
        check_mask_size(file, tuple(outline["size"][::-1]), size)
        if isinstance(outline["counts"], str):
            return [outline]
        if sum(outline["counts"]) != width * height:
            raise ValueError("its run lengths do not add up to the photo")
        return [rle.frPyObjects(outline, height, width)]
    polygons = [np.ravel(points).astype(float) for points in (outline if isinstance(outline[0], list) else [outline])]
    if not all((np.abs(points) < 10 * max(size)).all() for points in polygons):
        raise ValueError("a corner lies far outside the photo")
    with_area = [points.tolist() for points in polygons if len(points) >= 6]  # four numbers would be read as a box
    return rle.frPyObjects(with_area, height, width) if with_area else []
