"""What are the backgrounds, and which class goes with which? Contexts are found and named without any label."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize

from nbsupport.measure.bias.remains import colour_counts, has_small_photos, patch_cover
from nbsupport.photos.collection import Photos
from nbsupport.photos.names import class_name
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import fetching, from_hub
from nbsupport.plumbing.files import PathLike
from nbsupport.segment.careful import PatchModel
from nbsupport.segment.networks import model_input
from nbsupport.store import SceneStore
from nbsupport.train.photo_cache import Cache, Tensors

PLACE_MODEL = "google/siglip-base-patch16-224"
_SIDE = 8  # patches across and down
_MOST_CONTEXTS = 6
_MOST_FITTED = 3000  # backgrounds
_FEWEST_PHOTOS = 5  # of a context
_CLEAR = 0.09  # the lowest silhouette at which the backgrounds fall into contexts
_VOTERS = 12  # backgrounds that name their context, if half of them agree
_MOST_CLASSES = 12  # in the table of class by context
_LOPSIDED = 0.3  # of a class's photos would have to change their context to match the others: then we advise more


@dataclass(frozen=True, eq=False)
class Contexts:
    """``photos`` has a row per photo: its ``split``, ``scene``, ``key``, ``path``, ``label`` and ``context``.

    The most typical photos come first. It is empty if the backgrounds fall into no clear contexts.
    """

    photos: pd.DataFrame

    def counts(self) -> pd.DataFrame:
        """Returns the number of training photos, with a row per class and a column per context."""
        training = self.photos[self.photos.split == "train"]
        return pd.crosstab(training.label, training.context)

    def typical(self, count: int) -> dict[str, list[int]]:
        """Returns the most typical training scenes of each context."""
        training = self.photos[self.photos.split == "train"]
        return {str(name): rows.scene.head(count).tolist() for name, rows in training.groupby("context")}

    def lack(self) -> pd.DataFrame:
        """Returns by how much each context is rarer in a class than in the others, for the classes where most so."""
        counts = self.counts()
        shares = counts.div(counts.sum(axis=1), axis=0)
        lack = (shares.sum() - shares) / max(len(shares) - 1, 1) - shares
        return lack.loc[lack.abs().sum(axis=1).nlargest(_MOST_CLASSES).index]

    def groups(self, split: str) -> dict[str, str]:
        """Returns the class and context of each photo of those classes, by its key."""
        rows = self.photos[(self.photos.split == split) & self.photos.label.isin(self.lack().index)]
        return dict(zip(rows.key, rows.label + ", " + rows.context, strict=True))

    def advice(self) -> str:
        """Returns which photos to collect, for up to three classes."""
        if self.photos.empty:
            return "The backgrounds fall into no clear contexts, so it cannot be told which photos to collect."
        counts = self.counts()
        sentences = []
        for label, lack in self.lack().head(3).iterrows():
            name, own = class_name(label), counts.loc[label]
            usual, rare = own.idxmax(), lack.idxmax()
            if lack[lack > 0].sum() > _LOPSIDED and usual != rare:
                sentences.append(
                    f"{own[usual] / own.sum():.0%} of the training photos of {name} are {usual}, and {own[rare]} "
                    f"{'is' if own[rare] == 1 else 'are'} {rare}: add photos of {name} {rare}."
                )
        return " ".join(sentences) or "All classes appear in these contexts about alike."


def find_contexts(
    stores: Mapping[str, SceneStore],
    photos: Mapping[str, Photos],
    data: Path,
    places: Sequence[str],
    output_dir: PathLike,
    device: str = "auto",
) -> Contexts:
    """Clusters the backgrounds of ``stores["train"]``, and puts the photos of every split into the nearest cluster.

    A cluster takes the name of one of the ``places``, such as "on grass", or else a number. Paths start at ``data``.
    """
    cache, target = Cache(Path(output_dir) / "cache"), pick_device(device)
    is_small = has_small_photos(stores["train"])
    features = {split: _background_features(store, is_small, cache, target) for split, store in stores.items()}
    clusters = _clearest_clusters(features["train"][stores["train"].with_cutouts(_MOST_FITTED)])
    if clusters is None:
        return Contexts(pd.DataFrame())

    folder = data if data.is_dir() else data.parent
    tables = []
    for split, store in stores.items():
        distances = clusters.transform(features[split])
        scenes = store.table()
        columns = {"split": split, "scene": scenes.index, "key": scenes.key, "label": scenes["class"]}
        columns |= {"path": [_path_from(folder, photos[split].root / key) for key in scenes.key]}
        tables.append(pd.DataFrame({**columns, "cluster": distances.argmin(1), "distance": distances.min(1)}))
    table = pd.concat(tables).sort_values("distance", kind="stable", ignore_index=True)

    names = {cluster: f"in context {cluster + 1}" for cluster in range(clusters.n_clusters)}
    if places and not is_small:
        names |= _place_names(stores["train"], table[table.split == "train"], list(places), cache, target)
    table["context"] = table.cluster.map(names)  # clusters with one name become one context
    return Contexts(table if table.context.nunique() > 1 else pd.DataFrame())


def _path_from(folder: Path, file: Path) -> str:
    """Returns the path as a list beside the photos would give it, or else the whole path."""
    path = os.path.relpath(file, folder)
    return os.path.abspath(file) if path.startswith("..") else path


def background_of(store: SceneStore, scene: int) -> Image.Image:
    """Returns the infilled background, or the photo itself if nothing was cut out of it."""
    return store[scene].background or store[scene].original


def _background_features(store: SceneStore, is_small: bool, cache: Cache, device: torch.device) -> np.ndarray:
    """Returns for each scene the mean of DINOv2's patches around the object or, of small photos, the colours."""

    @torch.no_grad()
    def batches(indices: range) -> Iterator[Tensors]:
        model = None if is_small else PatchModel(device, _SIDE)
        for scene in indices:
            background, mask = background_of(store, scene), store[scene].mask
            if model is None:
                features = np.sqrt(colour_counts(background))
            else:
                weights = None if mask is None else (1.001 - patch_cover(mask, _SIDE)) ** 2
                features = np.average(model([np.asarray(background)])[0].features, axis=0, weights=weights)
            yield {"index": torch.tensor([scene]), "features": torch.tensor(features[None])}

    return normalize(cache.fill(cache.identify("backgrounds", is_small, store), store, batches, None)["features"])


def _clearest_clusters(features: np.ndarray) -> KMeans | None:
    """Returns the k-means with the highest silhouette, or None if none is clear."""
    best, best_score = None, _CLEAR
    for count in range(2, min(_MOST_CONTEXTS, len(np.unique(features, axis=0)), len(features) - 1) + 1):
        clusters = KMeans(count, n_init=10, random_state=0).fit(features)
        score = silhouette_score(features, clusters.labels_)
        if score > best_score and np.bincount(clusters.labels_).min() >= _FEWEST_PHOTOS:
            best, best_score = clusters, score
    return best


def load_place_model() -> tuple[Any, Any]:
    """Returns SigLIP, which scores texts against a picture, and its tokenizer."""
    from transformers import PreTrainedTokenizerFast, SiglipModel, logging

    logging.get_logger("transformers.configuration_utils").setLevel(logging.ERROR)  # it warns of its own defaults
    with fetching(PLACE_MODEL, "Check the connection to huggingface.co, or do without names: -p places []"):
        return from_hub(SiglipModel, PLACE_MODEL), PreTrainedTokenizerFast.from_pretrained(PLACE_MODEL)


def _place_names(
    store: SceneStore, typical_first: pd.DataFrame, places: list[str], cache: Cache, device: torch.device
) -> dict[int, str]:
    """Returns the place of each cluster whose backgrounds agree on one. Those with the least infill are asked."""
    voters = {}
    for cluster, members in typical_first.groupby("cluster"):
        typical = members.scene.head(max(len(members) // 2, _VOTERS)).to_numpy()
        voters[cluster] = typical[np.argsort(store.geometry.ratio[typical], kind="stable")[:_VOTERS]].tolist()
    scenes = sorted(scene for of_cluster in voters.values() for scene in of_cluster)

    @torch.no_grad()
    def batches(indices: range) -> Iterator[Tensors]:
        model, tokenizer = load_place_model()
        texts = [f"this is a photo of something {place}." for place in places]
        words = tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt").input_ids
        pictures = [np.asarray(background_of(store, scenes[index])) for index in indices]
        pixels = torch.stack([model_input(picture, [224, 224], device, [0.5] * 3, [0.5] * 3) for picture in pictures])
        scores = model.to(device)(input_ids=words.to(device), pixel_values=pixels).logits_per_image
        yield {"index": torch.tensor(indices), "place": scores.argmax(1)}

    rows = cache.fill(cache.identify("places", [places, scenes], store), scenes, batches, None)
    vote_of = dict(zip(scenes, rows["place"].tolist(), strict=True))
    names = {}
    for cluster, of_cluster in voters.items():
        ((place, votes),) = Counter(vote_of[scene] for scene in of_cluster).most_common(1)
        if votes >= len(of_cluster) / 2:
            names[cluster] = places[place]
    return names
