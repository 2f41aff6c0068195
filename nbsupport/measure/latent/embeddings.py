"""t-SNE maps of patches and of images, before and after the branch."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from nbsupport.measure.latent.objects import ObjectIndex
from nbsupport.models.vit_backbones import run_whole

_PERPLEXITY = 30


def _perplexity(distinct: int) -> float | None:
    """Returns t-SNE's perplexity for this many distinct points, or None if they are too few for t-SNE."""
    return min(_PERPLEXITY, (distinct - 1) / 3) if distinct > 3 else None


def projection_note(points: np.ndarray) -> str:
    """Returns how :func:`project` departs from the usual t-SNE on these points, or nothing if it does not."""
    distinct = len(np.unique(np.asarray(points, np.float32), axis=0))
    perplexity = _perplexity(distinct)
    if perplexity is None:
        return f"no t-SNE: too few distinct points ({distinct}), so they are drawn as they lie"
    if perplexity < _PERPLEXITY:
        return f"t-SNE perplexity lowered from {_PERPLEXITY} to {perplexity:.3g} for {distinct} distinct points"
    return ""


def project(points: np.ndarray) -> np.ndarray:
    """Returns the points in a plane, [N, 2], by seeded t-SNE. Up to three distinct points fit a plane as they are."""
    from sklearn.decomposition import PCA  # here, since scikit-learn adds seconds to every notebook's start
    from sklearn.manifold import TSNE

    distinct, place_in_distinct = np.unique(np.asarray(points, np.float32), axis=0, return_inverse=True)
    if len(distinct) < 2:
        return np.zeros((len(points), 2))
    reduced = PCA(min(50, *distinct.shape), random_state=0).fit_transform(distinct)
    missing_columns = max(2 - reduced.shape[1], 0)
    reduced = np.pad(reduced, [(0, 0), (0, missing_columns)])
    perplexity = _perplexity(len(distinct))
    if perplexity:
        method = "exact" if len(distinct) < 100 else "barnes_hut"
        tsne = TSNE(perplexity=perplexity, method=method, max_iter=750, random_state=0)
        reduced = tsne.fit_transform(reduced)
    return reduced[place_in_distinct.ravel(), :2]


def separation(points: np.ndarray, labels: np.ndarray) -> float:
    """Returns the classes' silhouette before projection: 1 is apart, 0 is mixed. It is NaN with nothing to compare."""
    from sklearn.metrics import silhouette_score

    if not 1 < len(set(labels)) < len(labels):
        return np.nan
    return float(silhouette_score(points, labels, metric="cosine"))


def _panels(spaces: dict[str, np.ndarray], dots: pd.DataFrame) -> pd.DataFrame:
    """Returns ``dots``, which has a row per point, once for each space, with the points' places in its map."""
    panels = []
    for name, points in spaces.items():
        x, y = project(points).T
        silhouette = separation(points, dots.label.to_numpy())
        panels.append(dots.assign(panel=name, x=x, y=y, separation=silhouette, note=projection_note(points)))
    return pd.concat(panels, ignore_index=True)


def _first_rows(index: ObjectIndex, labels: Sequence[int], per_class: int) -> list[int]:
    """Returns the index's rows of the first photos of each class."""
    rows = []
    for label in labels:
        rows += np.flatnonzero(index.labels == label)[:per_class].tolist()
    return rows


@torch.no_grad()
def patch_maps(index: ObjectIndex, labels: Sequence[int], each: int = 2) -> pd.DataFrame:
    """Returns a row per panel and patch, for ``each`` photos of some classes."""
    model = index.model
    tap = model.network.tap
    rows = _first_rows(index, labels, each)
    images = torch.stack([torch.tensor(np.asarray(index[row].image)).permute(2, 0, 1) for row in rows])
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
    dots = pd.DataFrame({"row": np.repeat(rows, patches), "label": index.labels[rows].repeat(patches)})
    return _panels(spaces, dots)


def pair_maps(index: ObjectIndex, pairs: pd.DataFrame, each: int = 50) -> pd.DataFrame:
    """Returns a row per panel and photo of the pairs' classes. It is ``fixed`` if only the mixture gets it right."""
    labels = pairs[["first", "second"]].to_numpy().ravel().tolist()  # two for each pair
    rows = _first_rows(index, list(dict.fromkeys(labels)), each)
    answers = index.predictions.iloc[rows].reset_index(names="row")
    dots = answers.assign(
        pair=[labels.index(label) // 2 for label in answers.label],
        member=[labels.index(label) % 2 for label in answers.label],
        fixed=index.outcomes().fixed.to_numpy()[rows],
    )
    spaces = {"visual": index.features(rows, visual=True), "non-visual": index.features(rows, visual=False)}
    return _panels(spaces, dots)
