"""One point per class: the mean of a model's final features. And the unrelated classes that lie side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from nbsupport.measure.latent.embeddings import project, projection_note
from nbsupport.measure.latent.objects import llb_rows
from nbsupport.models import LLB
from nbsupport.models.classifier import Classifier
from nbsupport.models.matching import find_outputs
from nbsupport.photos.collection import Photos
from nbsupport.photos.names import class_name, imagenet_groups
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.files import PathLike
from nbsupport.train.photo_cache import Cache, feature_rows


@dataclass(frozen=True, eq=False)
class Centroids:
    """Of the classes that have a photo. ``vectors`` is [classes, D], from the mean over all classes."""

    classes: list[str]
    photos: np.ndarray  # per class
    vectors: np.ndarray

    @cached_property
    def distances(self) -> np.ndarray:
        """Cosine distances, as a share of their median, so that models can be compared."""
        from sklearn.metrics.pairwise import cosine_distances

        distances = cosine_distances(self.vectors)
        return distances / (np.median(distances[np.triu_indices(len(distances), 1)]) or 1)

    @cached_property
    def points(self) -> np.ndarray:
        return project(self._directions)

    @property
    def note(self) -> str:
        """Says how ``points`` departs from the usual t-SNE, if it does."""
        return projection_note(self._directions)

    @property
    def _directions(self) -> np.ndarray:
        return self.vectors / np.linalg.norm(self.vectors, axis=1, keepdims=True).clip(1e-12)

    def find(self, names: Sequence[str]) -> list[str]:
        """The classes with these folder names or words."""
        places = find_outputs([str(name) for name in names], self.classes)
        if None in places:
            raise unknown_name("class", names[places.index(None)], self.classes)
        return [self.classes[place] for place in places if place is not None]

    def unrelated_neighbours(self, count: int | None = None) -> list[str]:
        """The nearest two classes of different WordNet groups, then those nearest to them, from other groups if any.

        By default five, or a third of the classes if that is fewer. A class that WordNet does not know is taken as
        unrelated to every other.
        """
        groups = pd.factorize(np.array([imagenet_groups().get(name, name) for name in self.classes]))[0]
        far = self.distances.max() + 1
        costs = self.distances + far * (groups[:, None] == groups)
        np.fill_diagonal(costs, np.inf)
        chosen = [int(place) for place in np.unravel_index(costs.argmin(), costs.shape)]
        while len(chosen) < min(count or min(5, len(self.classes) // 3), len(self.classes)):
            chosen.append(int(costs[chosen].sum(0).argmin()))
        return [self.classes[place] for place in chosen]


def class_centroids(
    model: Classifier, photos: Photos, output_dir: PathLike, *, visual: bool = False, processes: int = 1
) -> Centroids:
    """Features are extracted once, and streamed from ``output_dir``.

    Of an LLB model they are the non-visual ones; ``visual`` gives its backbone's, from the same pass.
    """
    cache = Cache(Path(output_dir) / "cache", processes=processes)
    rows = llb_rows(model, photos, cache) if isinstance(model, LLB) else feature_rows(model, photos, cache)
    features = rows["visual_features" if visual and isinstance(model, LLB) else "features"]
    sums = np.zeros((len(photos.classes), features.shape[1]), np.float32)
    for piece in rows.pieces():
        np.add.at(sums, rows["label"][piece], features[piece])
    counts = np.bincount(rows["label"], minlength=len(sums))
    if len(present := np.flatnonzero(counts)) < 2:
        raise InputError(f"A map of classes takes two at least, and {photos.root} has photos of one.")
    means = sums[present] / counts[present, None].astype(np.float32)
    return Centroids([photos.classes[label] for label in present], counts[present], means - means.mean(0))


def distance_table(centroids: Mapping[str, Centroids], classes: Sequence[str]) -> pd.DataFrame:
    """A row per pair of ``classes`` and a column per model: their distance before projection. 1 is a typical pair's."""
    pairs = list(combinations(classes, 2))
    columns = {
        name: [own.distances[own.classes.index(a), own.classes.index(b)] for a, b in pairs]
        for name, own in centroids.items()
    }
    return pd.DataFrame(columns, index=[f"{class_name(a)} / {class_name(b)}" for a, b in pairs])
