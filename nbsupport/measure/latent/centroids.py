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
    """The centroids of the classes that have a photo. ``vectors`` is [classes, D], with their mean taken off."""

    classes: list[str]
    photos: np.ndarray  # per class
    vectors: np.ndarray

    @cached_property
    def distances(self) -> np.ndarray:
        """Cosine distances, as a share of their median, so that models can be compared."""
        from sklearn.metrics.pairwise import cosine_distances

        distances = cosine_distances(self.vectors)
        median = np.median(distances[np.triu_indices(len(distances), k=1)])
        return distances / (median or 1)

    def distance(self, first: str, second: str) -> float:
        """Returns the entry of :attr:`distances` for two classes."""
        return self.distances[self.classes.index(first), self.classes.index(second)]

    def nearest(self, name: str, count: int = 3) -> pd.Series:
        """Returns the :attr:`distances` from a class to the others that are nearest to it, by their names."""
        distances = pd.Series(self.distances[self.classes.index(name)], self.classes)
        return distances.drop(name).nsmallest(count)

    @cached_property
    def points(self) -> np.ndarray:
        """The classes' places in a t-SNE map, [classes, 2]."""
        return project(self._directions)

    @property
    def note(self) -> str:
        """Says how ``points`` departs from the usual t-SNE, if it does."""
        return projection_note(self._directions)

    @property
    def _directions(self) -> np.ndarray:
        return self.vectors / np.linalg.norm(self.vectors, axis=1, keepdims=True).clip(1e-12)

    def find(self, names: Sequence[str]) -> list[str]:
        """Returns the classes with these folder names or words."""
        places = find_outputs([str(name) for name in names], self.classes)
        if None in places:
            raise unknown_name("class", names[places.index(None)], self.classes)
        return [self.classes[place] for place in places if place is not None]

    def unrelated_neighbours(self, count: int | None = None) -> list[str]:
        """Returns the nearest two classes of different WordNet groups, then those nearest to them, of others if any.

        By default they are five, or a third of the classes if that is fewer. A class that WordNet does not know is
        taken as unrelated to every other.
        """
        groups = np.array([imagenet_groups().get(name, name) for name in self.classes])
        are_related = groups[:, None] == groups
        penalty = self.distances.max() + 1
        costs = np.where(are_related, self.distances + penalty, self.distances)
        np.fill_diagonal(costs, np.inf)
        chosen = [int(place) for place in np.unravel_index(costs.argmin(), costs.shape)]
        wanted = count or min(5, len(self.classes) // 3)
        while len(chosen) < min(wanted, len(self.classes)):
            chosen.append(int(costs[chosen].sum(0).argmin()))
        return [self.classes[place] for place in chosen]


def class_centroids(
    model: Classifier, photos: Photos, output_dir: PathLike, *, visual: bool = False, processes: int = 1
) -> Centroids:
    """Returns each class's mean final feature. Features are extracted once, and streamed from ``output_dir``.

    Of an LLB model they are the non-visual ones; ``visual`` gives its backbone's, from the same pass.
    """
    cache = Cache(Path(output_dir) / "cache", processes=processes)
    if isinstance(model, LLB):
        rows = llb_rows(model, photos, cache)
        features = rows["visual_features" if visual else "features"]
    else:
        rows = feature_rows(model, photos, cache)
        features = rows["features"]
    sums = np.zeros((len(photos.classes), features.shape[1]), np.float32)
    for piece in rows.pieces():
        np.add.at(sums, rows["label"][piece], features[piece])
    counts = np.bincount(rows["label"], minlength=len(sums))
    present = np.flatnonzero(counts)
    if len(present) < 2:
        raise InputError(f"A map of classes takes two at least, and {photos.root} has photos of one.")
    means = sums[present] / counts[present, None].astype(np.float32)
    return Centroids([photos.classes[label] for label in present], counts[present], means - means.mean(0))


def distance_table(centroids: Mapping[str, Centroids], classes: Sequence[str]) -> pd.DataFrame:
    """Returns the distances before projection, a row per pair of ``classes`` and a column per model. 1 is typical."""
    pairs = list(combinations(classes, 2))
    columns = {}
    for model, centroids_of_model in centroids.items():
        columns[model] = [centroids_of_model.distance(first, second) for first, second in pairs]
    return pd.DataFrame(columns, index=[f"{class_name(first)} / {class_name(second)}" for first, second in pairs])
