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
    """[N, 2] by seeded t-SNE. Up to three distinct points fit a plane as they are."""
    from sklearn.decomposition import PCA  # here, since scikit-learn adds seconds to every notebook's start
    from sklearn.manifold import TSNE

    distinct, back = np.unique(np.asarray(points, np.float32), axis=0, return_inverse=True)
    if len(distinct) < 2:
        return np.zeros((len(points), 2))
    reduced = PCA(min(50, *distinct.shape), random_state=0).fit_transform(distinct)
    reduced = np.pad(reduced, [(0, 0), (0, max(2 - reduced.shape[1], 0))])
    if perplexity := _perplexity(len(distinct)):
        method = "exact" if len(distinct) < 100 else "barnes_hut"
        tsne = TSNE(perplexity=perplexity, method=method, max_iter=750, random_state=0)
        reduced = tsne.fit_transform(reduced)
    return reduced[back.ravel(), :2]


def separation(points: np.ndarray, labels: np.ndarray) -> float:
    """The classes' silhouette before projection: 1 is apart, 0 is mixed. NaN where there is nothing to compare."""
    from sklearn.metrics import silhouette_score

    return float(silhouette_score(points, labels, metric="cosine")) if 1 < len(set(labels)) < len(labels) else np.nan


def _panels(spaces: dict[str, np.ndarray], about: pd.DataFrame) -> pd.DataFrame:
    parts = []
    for name, points in spaces.items():
        x, y = project(points).T
        apart = separation(points, about.label.to_numpy())
        parts.append(about.assign(panel=name, x=x, y=y, separation=apart, note=projection_note(points)))
    return pd.concat(parts, ignore_index=True)


def _first_rows(index: ObjectIndex, labels: Sequence[int], each: int) -> list[int]:
    return [row for label in labels for row in np.flatnonzero(index.labels == label)[:each].tolist()]


@torch.no_grad()
def patch_maps(index: ObjectIndex, labels: Sequence[int], each: int = 2) -> pd.DataFrame:
    """A row per panel and patch, for ``each`` photos of some classes."""
    model, block, rows = index.model, index.model.network.tap, _first_rows(index, labels, each)
    images = torch.stack([torch.tensor(np.asarray(index[row].image)).permute(2, 0, 1) for row in rows])
    visual = run_whole(model.network.backbone, model.normalise(images.to(model.device) / 255), [block])
    output, patches = model.branch(visual.tokens[block], with_patches=True), model.branch.patches
    spaces = {
        "(a) visual, at the tap": visual.tokens[block],
        "(b) disconnected": output.disconnected,
        "(c) visual, last layer": visual.last,
        "(d) non-visual, last layer": output.structured,
    }
    about = pd.DataFrame({"row": np.repeat(rows, patches), "label": index.labels[rows].repeat(patches)})
    return _panels({name: tokens[:, -patches:].flatten(0, 1).cpu().numpy() for name, tokens in spaces.items()}, about)


def pair_maps(index: ObjectIndex, pairs: pd.DataFrame, each: int = 50) -> pd.DataFrame:
    """A row per panel and photo of the pairs' classes. ``fixed``: the backbone is wrong, and the mixture right."""
    labels = pairs[["first", "second"]].to_numpy().ravel().tolist()
    rows = _first_rows(index, list(dict.fromkeys(labels)), each)
    answers = index.predictions.iloc[rows].reset_index(names="row")
    about = answers.assign(
        pair=[labels.index(label) // 2 for label in answers.label],
        member=[labels.index(label) % 2 for label in answers.label],
        fixed=(answers.backbone != answers.label) & (answers.mixture == answers.label),
    )
    return _panels({"visual": index._rows["visual_features"][rows], "non-visual": index._rows["features"][rows]}, about)
