"""Is the object really gone? What a classifier still finds in the backgrounds, and the scenes that deserve a look."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from nbsupport.models.classifier import Classifier, find_outputs
from nbsupport.plumbing.loops import Progress
from nbsupport.segment.candidates import grow
from nbsupport.segment.infills import grey
from nbsupport.segment.settings import PAPER_GROWTH
from nbsupport.store import SceneStore


@torch.no_grad()
def class_evidence(store: SceneStore, model: Classifier, max_photos: int | None = 200) -> pd.DataFrame:
    """Returns a row per scene: its class's probability on the ``original``, the ``background``, and a ``grey`` hole.

    ``top_original`` and so on say whether that class is the model's answer. For a class that the model does not know
    (``known``), its answer on the original stands in. The model sees the whole photo, stretched.
    """
    outputs = find_outputs(store.classes, model.classes)
    uncropped = model.changed(crop_fraction=1, squash=True).eval()
    growth = store.settings.get("hole_growth", PAPER_GROWTH)
    scenes = store.with_cutouts(max_photos).tolist()
    rows = []
    with Progress("Looking for what is left", len(scenes), "photos") as progress:
        for index in scenes:
            scene = store[index]
            assert scene.mask is not None and scene.background is not None
            hole = grow(scene.mask, growth)
            with_grey_hole = Image.fromarray(grey(np.asarray(scene.original), hole))
            pictures = {"original": scene.original, "background": scene.background, "grey": with_grey_hole}
            images = torch.stack([uncropped.preprocessing(picture) for picture in pictures.values()])
            probabilities = uncropped(images.to(model.device) / 255).softmax(1).cpu()

            output = outputs[scene.label]
            target = int(probabilities[0].argmax()) if output is None else output
            row: dict[str, Any] = {"key": scene.key, "known": output is not None, "hole": hole.mean()}
            for number, name in enumerate(pictures):
                row[name] = probabilities[number, target].item()
            for number, name in enumerate(pictures):
                row[f"top_{name}"] = int(probabilities[number].argmax()) == target
            rows.append(row)
            progress.update()
    return pd.DataFrame(rows, index=pd.Index(scenes, name="scene"))


def review_table(stores: Mapping[str, SceneStore], evidence: pd.DataFrame | None = None) -> pd.DataFrame:
    """Returns the ``table()`` of every scene that was cut out, with its ``split`` and ``scene``, most doubted first.

    Rejecting a scene does not move it. ``evidence`` is of the first store, and stands in where that has no
    ``class_left`` of its own.
    """
    tables = {split: store.without_rejections().table() for split, store in stores.items()}
    if evidence is not None:
        first = next(iter(tables.values()))
        first["class_left"] = first.class_left.fillna(evidence.background)
    table = pd.concat(tables, names=["split", "scene"]).reset_index()
    return table[table.ratio > 0].sort_values("doubt", ascending=False, kind="stable")
