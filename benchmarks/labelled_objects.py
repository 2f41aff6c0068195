"""Four sets of photos with people's masks or boxes, each cut in two: one half to choose on, and one to report.

Their folder holds:

    coco-objects/, caltech-outlines/   photos/<class>/*.jpg and masks/<class>/*.png: 0, 1 for the object, 255 unknown
    pets-mixed-breeds/                 images/ and annotations/trimaps/, as in Oxford-IIIT Pet
    imagenette-224/test/<wnid>/        with label-tables/imagenette_test_boxes.tsv: photo, left, top, right, bottom
"""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from nbsupport import SceneStore, open_photos
from nbsupport.photos.collection import Photos
from nbsupport.segment.candidates import iou
from nbsupport.store.rows import mask_box

SETS = ("coco", "imagenet", "caltech", "pets")
HALVES = ("choose", "report")
OBJECT, UNKNOWN = 1, 255


@dataclass(frozen=True)
class Labelled:
    """A photo with its label picture, or else with a box per instance, [N, 4] as shares of its width and height."""

    path: Path
    class_name: str
    labels: Path | None = None
    boxes: np.ndarray | None = None

    @property
    def key(self) -> str:
        return f"{self.class_name}/{self.path.name}"

    def truth(self, shape: tuple[int, ...]) -> np.ndarray:
        """Returns the label picture at this height and width, with 0, ``OBJECT`` and ``UNKNOWN``."""
        assert self.labels is not None
        values = np.asarray(Image.open(self.labels).resize((shape[1], shape[0]), Image.Resampling.NEAREST))
        is_trimap = self.labels.parent.name == "trimaps"
        return np.array([0, OBJECT, 0, UNKNOWN])[values] if is_trimap else values

    def iou(self, mask: np.ndarray | None) -> float:
        """Returns a mask's IoU, which is 0 for a miss. Its box may match any one instance's, or that around all."""
        if mask is None or not mask.any():
            return 0.0
        if self.boxes is None:
            truth = self.truth(mask.shape)
            return iou(mask & (truth != UNKNOWN), truth == OBJECT)
        found = np.array(mask_box(mask)) / (mask.shape[::-1] * 2)
        around_all = np.r_[self.boxes[:, :2].min(0), self.boxes[:, 2:].max(0)]
        return max(_box_iou(found, box) for box in [*self.boxes, around_all])


def _box_iou(first: np.ndarray, second: np.ndarray) -> float:
    overlap = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0).prod()
    areas = (first[2:] - first[:2]).prod() + (second[2:] - second[:2]).prod()
    return float(overlap / (areas - overlap))


def whole_set(data: Path, name: str) -> Iterator[Labelled]:
    if name == "imagenet":
        for key, rows in pd.read_csv(data / "label-tables/imagenette_test_boxes.tsv", sep="\t").groupby("photo"):
            boxes = rows[["left", "top", "right", "bottom"]].to_numpy()
            yield Labelled(data / "imagenette-224/test" / key, key.partition("/")[0], boxes=boxes)
    elif name == "pets":
        for path in sorted((data / "pets-mixed-breeds/images").glob("*.jpg")):
            trimap = data / "pets-mixed-breeds/annotations/trimaps" / f"{path.stem}.png"
            yield Labelled(path, path.stem.rpartition("_")[0], trimap)
    else:
        root = data / {"coco": "coco-objects", "caltech": "caltech-outlines"}[name]
        for path in sorted(root.glob("photos/*/*.jpg")):
            yield Labelled(path, path.parent.name, root / "masks" / path.parent.name / f"{path.stem}.png")


def labelled_half(data: Path, name: str, half: str) -> list[Labelled]:
    """Returns every other photo of a set, in the order of their names."""
    return list(whole_set(data, name))[HALVES.index(half) :: 2]


def as_photos(labelled: Sequence[Labelled], folder: Path) -> Photos:
    """Copies the photos into a folder for each class, and opens that."""
    for photo in labelled:
        (folder / photo.class_name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photo.path, folder / photo.key)
    return open_photos(folder, None)


def ious(labelled: Sequence[Labelled], store: SceneStore) -> np.ndarray:
    """Returns the IoU of each scene of a store that was made from these photos."""
    by_key = {photo.key: photo for photo in labelled}
    return np.array([by_key[store[index].key].iou(store[index].mask) for index in range(len(store))])
