"""Is the object really gone? What a classifier still finds in the backgrounds, and the scenes that deserve a look."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from nbsupport.models.classifier import Classifier
from nbsupport.models.matching import find_outputs
from nbsupport.plumbing.progress import Progress
from nbsupport.segment.candidates import grow
from nbsupport.segment.plain_infill import grey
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


def doubtful_scenes(store: SceneStore, evidence: pd.DataFrame | None = None) -> dict[int, str]:
    """Returns every scene that has a cut-out, with a reason to look at it. The worst by each reason take turns."""
    cut_out = store.table().query("ratio > 0")
    class_left = pd.Series(dtype=float) if evidence is None else evidence.background
    # The wording of each reason, with its values from the worst to the best.
    worst_first = {
        "class left: {:.0%}": class_left.sort_values(ascending=False, kind="stable"),
        "weak box: {:.3f}": cut_out.detection_score.dropna().sort_values(kind="stable"),
        "small mask: {:.1%}": cut_out.ratio.sort_values(kind="stable"),
        "large mask: {:.0%}": cut_out.ratio.sort_values(ascending=False, kind="stable"),
    }
    rankings = []
    for wording, values in worst_first.items():
        if len(values):
            rankings.append(pd.DataFrame({"wording": wording, "value": values, "turn": range(len(values))}))
    ranked = pd.concat(rankings).sort_values("turn", kind="stable")
    ranked = ranked[~ranked.index.duplicated() & ranked.index.isin(cut_out.index)]
    return {row.Index: row.wording.format(row.value) for row in ranked.itertuples()}
