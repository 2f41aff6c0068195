"""t-SNE maps of classes, patches and photos, and the distances that each map only hints at."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from nbsupport.measure.objects import ObjectIndex, llb_rows
from nbsupport.models import LLB
from nbsupport.models.classifier import Classifier, find_outputs
from nbsupport.models.llb_model import run_whole
from nbsupport.photos.collection import Photos
from nbsupport.photos.names import imagenet_groups
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.files import PathLike
from nbsupport.train.photo_cache import Cache, feature_rows

_PERPLEXITY = 30


class Projection(NamedTuple):
    points: np.ndarray  # [N, 2]
    note: str  # how it departs from the usual t-SNE, if it does


def project(vectors: np.ndarray) -> Projection:
    """Returns the vectors in a plane, by seeded t-SNE. Up to three distinct ones fit a plane as they are."""
    from sklearn.decomposition import PCA  # here, since scikit-learn adds seconds to every notebook's start
    from sklearn.manifold import TSNE

    distinct, place_in_distinct = np.unique(np.asarray(vectors, np.float32), axis=0, return_inverse=True)
    count = len(distinct)
    points = PCA(min(50, *distinct.shape), random_state=0).fit_transform(distinct) if count > 1 else np.zeros((1, 2))
    points = np.pad(points, [(0, 0), (0, max(2 - points.shape[1], 0))])
    note = f"no t-SNE: too few distinct points ({count}), so they are drawn as they lie"
    if count > 3:
        perplexity = min(_PERPLEXITY, (count - 1) / 3)
        method = "exact" if count < 100 else "barnes_hut"
        points = TSNE(perplexity=perplexity, method=method, max_iter=750, random_state=0).fit_transform(points)
        lowered = f"t-SNE perplexity lowered from {_PERPLEXITY} to {perplexity:.3g} for {count} distinct points"
        note = lowered if perplexity < _PERPLEXITY else ""
    return Projection(points[place_in_distinct.ravel(), :2], note)


@dataclass(frozen=True, eq=False)
class Centroids:
    """The centroids of the classes that have a photo. ``vectors`` is [classes, D], with their mean taken off."""

    classes: list[str]
    photos: np.ndarray  # per class
    vectors: np.ndarray

    @cached_property
    def distances(self) -> pd.DataFrame:
        """Cosine distances between the classes, as a share of their median, so that models can be compared."""
        from sklearn.metrics.pairwise import cosine_distances

        distances = cosine_distances(self.vectors)
        median = np.median(distances[np.triu_indices(len(distances), k=1)])
        return pd.DataFrame(distances / (median or 1), index=self.classes, columns=self.classes)

    @cached_property
    def projection(self) -> Projection:
        return project(self.vectors / np.linalg.norm(self.vectors, axis=1, keepdims=True).clip(1e-12))

    def nearest(self, name: str, count: int = 3) -> pd.Series:
        """Returns the distances from a class to its nearest neighbours."""
        return self.distances.loc[name].drop(name).nsmallest(count)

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
        distances = self.distances.to_numpy()
        penalty = distances.max() + 1
        costs = np.where(groups[:, None] == groups, distances + penalty, distances)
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


@torch.no_grad()
def patch_maps(index: ObjectIndex, labels: Sequence[int], each: int = 2) -> pd.DataFrame:
    """Returns a row per panel and patch, for ``each`` photos of some classes. A group is a class, a member a photo."""
    model = index.model
    tap = model.network.tap
    photos = index.first_photos(labels, each)
    photos["group"] = photos.groupby("label", sort=False).ngroup()
    photos["member"] = photos.groupby("label").cumcount()

    images = torch.stack([torch.tensor(np.asarray(index[row].image)).permute(2, 0, 1) for row in photos.row])
    visual = run_whole(model.network.backbone, model.normalise(images.to(model.device) / 255), [tap])
    output = model.branch(visual.tokens[tap], with_patches=True)
    stages = {
        "(a) visual, at the tap": visual.tokens[tap],
        "(b) disconnected": output.disconnected,
        "(c) visual, last layer": visual.last,
        "(d) non-visual, last layer": output.structured,
    }
    patches = model.branch.patches  # the last tokens of each photo
    spaces = {name: tokens[:, -patches:].flatten(0, 1).cpu().numpy() for name, tokens in stages.items()}
    return _panels(spaces, photos.loc[photos.index.repeat(patches)])


def pair_maps(index: ObjectIndex, pairs: pd.DataFrame, each: int = 50) -> pd.DataFrame:
    """Returns a row per panel and photo of the pairs' classes. A group is a pair, and a member one of its classes.

    A photo is ``fixed`` if only the mixture gets it right.
    """
    labels = pairs[["first", "second"]].to_numpy().ravel().tolist()
    photos = index.first_photos(list(dict.fromkeys(labels)), each)
    photos["group"], photos["member"] = np.divmod([labels.index(label) for label in photos.label], 2)
    rows = photos.row.tolist()
    photos["fixed"] = index.outcomes().fixed.to_numpy()[rows]
    return _panels({"visual": index.features(rows, visual=True), "non-visual": index.features(rows)}, photos)


def _panels(spaces: dict[str, np.ndarray], dots: pd.DataFrame) -> pd.DataFrame:
    """Returns ``dots``, which has a row per vector, once for each space, with the vectors' places in its map.

    ``separation`` is the classes' silhouette before projection: 1 is apart, 0 is mixed.
    """
    from sklearn.metrics import silhouette_score

    can_compare = 1 < dots.label.nunique() < len(dots)
    panels = []
    for name, vectors in spaces.items():
        points, note = project(vectors)
        separation = float(silhouette_score(vectors, dots.label, metric="cosine")) if can_compare else np.nan
        panels.append(dots.assign(panel=name, x=points[:, 0], y=points[:, 1], separation=separation, note=note))
    return pd.concat(panels, ignore_index=True)
